#pragma once

// Feeds a block from global memory through its dynamic shared memory, so that later steps arrive while it
// works on one. NVIDIA's GPUs copy into a ring of stages. AMD's have no asynchronous copy and little shared
// memory, so there the next step waits in registers.

#include <cstddef>

#include "backend/cuda/target/device.cuh"
#include "backend/cuda/target/stages.h"

namespace baleen::cuda {

__device__ __forceinline__ std::byte* dynamic_shared() {
  extern __shared__ __align__(1024) std::byte portable_shared[];
  return portable_shared;
}

// The whole block calls use(step, stage) for each step in turn, and must meet before it runs another
// pipeline. It waits for the earlier kernels on the way.
//
// weights(step, copy) and rows(step, copy) say what this thread brings of a step. The first may be called
// before that wait. copy(number, offset, from, real) puts 16 bytes at an offset in the stage, or zeros if
// not `real`. Each of a thread's copies has a constant number below kCopies.
#ifdef BALEEN_HIP
template <int kCopies, class Weights, class Rows, class Use>
__device__ __forceinline__ void run_pipeline(const Stages& /*stages*/, int steps, Weights weights, Rows rows,
                                             Use use) {
  uint4 held[kCopies] = {};
  const auto for_each_copy = [&](int step, auto copy) {
    weights(step, copy);
    rows(step, copy);
  };
  const auto fetch = [&](int number, int /*offset*/, const void* from, bool real) {
    held[number] = {};
    if (real) held[number] = *static_cast<const uint4*>(from);
  };
  for_each_copy(0, fetch);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    __syncthreads();
    for_each_copy(step, [&](int number, int offset, const void* /*from*/, bool /*real*/) {
      *reinterpret_cast<uint4*>(dynamic_shared() + offset) = held[number];
    });
    __syncthreads();
    if (step + 1 < steps) for_each_copy(step + 1, fetch);
    use(step, dynamic_shared());
  }
}
#else
template <int kMost = Stages::kMost - 2>
__device__ __forceinline__ void wait_for_all_copies_but(int pending) {
  if constexpr (kMost > 0) {
    if (pending < kMost) return wait_for_all_copies_but<kMost - 1>(pending);
  }
  wait_for_copies<kMost>();
}

template <int kCopies, class Weights, class Rows, class Use>
__device__ __forceinline__ void run_pipeline(const Stages& stages, int steps, Weights weights, Rows rows,
                                             Use use) {
  const auto into = [](int stage_offset) {
    return
        [stage = dynamic_shared() + stage_offset](int /*number*/, int offset, const void* from, bool real) {
          copy_16_async(stage + offset, from, real);
        };
  };
  const int ahead = stages.count - 1;
#pragma unroll 1
  for (int step = 0; step < min(ahead, steps); ++step) weights(step, into(step * stages.bytes));
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int step = 0; step < ahead; ++step) {
    if (step < steps) rows(step, into(step * stages.bytes));
    commit_copies();
  }
  const int last = ahead * stages.bytes;
#pragma unroll 1
  for (int step = 0, current = 0, spare = last; step < steps; ++step) {
    wait_for_all_copies_but(ahead - 1);
    __syncthreads();
    if (step + ahead < steps) {
      weights(step + ahead, into(spare));
      rows(step + ahead, into(spare));
    }
    commit_copies();
    use(step, dynamic_shared() + current);
    spare = current;
    current = current == last ? 0 : current + stages.bytes;
  }
}
#endif

}  // namespace baleen::cuda
