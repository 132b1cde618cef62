#pragma once

// Programmatic dependent launch, which Queue uses for every kernel.

namespace baleen::cuda {

// Lets the next kernel's blocks start, once every block of this one has called it or ended.
__device__ __forceinline__ void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }

// Returns when the earlier kernels have ended and their writes are visible. The compiler may move a read-only
// load (__ldg, or through a `const __restrict__` pointer) above it, so those are for weights only.
__device__ __forceinline__ void wait_for_earlier_kernels() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

}  // namespace baleen::cuda
