#pragma once

#include "backend/cuda/kernel_set.h"
#include "backend/cuda/runtime/memory.h"

namespace baleen::cuda {

// Takes about a tenth of a second, and up to 4 GiB of free memory.
Ceilings measure_ceilings(DeviceMemory& memory, const KernelSet& kernels);

// KernelSet::exercise on Hopper.
double exercise_wgmma(Queue& queue, bool fp8, uint32_t* sink);

}  // namespace baleen::cuda
