#pragma once

// Set while compiling for a GPU that has no FP8, no BF16 multiplication and no dependent launch.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
#define BALEEN_AMPERE
#endif
