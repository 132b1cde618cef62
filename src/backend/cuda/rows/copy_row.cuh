#pragma once

#include "backend/cuda/runtime/queue.h"
#include "backend/cuda/target/device.cuh"
#include "core/matrix.h"

namespace baleen::cuda {

// By one warp, each of whose threads has kInFlight loads in flight. The views count in units.
template <class Unit, int kInFlight>
__device__ __forceinline__ void copy_row(const Matrix& input, int from_row, const Matrix& out, int to_row) {
  const Unit* from = row_of<Unit>(input, from_row);
  Unit* to = row_of<Unit>(out, to_row);
#pragma unroll 1
  for (int first = threadIdx.x % kWarp; first < out.cols; first += kInFlight * kWarp) {
    Unit units[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      units[i] = first + i * kWarp < out.cols ? from[first + i * kWarp] : Unit{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kWarp < out.cols) to[first + i * kWarp] = units[i];
    }
  }
}

}  // namespace baleen::cuda
