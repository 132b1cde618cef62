#pragma once

// Programmatic dependent launch, which Queue uses for every kernel where the GPU has it.

#include "backend/cuda/ptx/generation.cuh"

namespace baleen::cuda {

// Lets the next kernel's blocks start, once every block of this one has called it or ended.
__device__ __forceinline__ void let_next_kernel_start() {
#ifndef BALEEN_AMPERE
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns when the earlier kernels have ended and their writes are visible. The compiler may move a read-only
// load (__ldg, or through a `const __restrict__` pointer) above it, so those are for weights only.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#ifndef BALEEN_AMPERE
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace baleen::cuda
