#pragma once

// What a kernel may use that runs on every GPU: CUDA's language, with warps of 32 lanes, and the functions
// that amd/device.cuh has in common with these headers.

#ifdef BALEEN_HIP
#include "backend/cuda/amd/device.cuh"
#else
#include "backend/cuda/ptx/arithmetic.cuh"
#include "backend/cuda/ptx/convert.cuh"
#include "backend/cuda/ptx/copy.cuh"
#include "backend/cuda/ptx/dependency.cuh"
#include "backend/cuda/ptx/system.cuh"
#endif
