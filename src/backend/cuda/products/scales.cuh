#pragma once

// FP8 scales, read from global memory by the threads that apply them.

#include "backend/cuda/products/product.h"
#include "backend/cuda/ptx/convert.cuh"

namespace baleen::cuda {

// Walks along kCount rows of scales, one scale a step. Runs of kSpan lanes want the same rows, so
// each loads one step of every kSpan for all of them, at least a step before it is needed. `rows(i)` is the
// address of row i.
template <int kCount, int kSpan>
class ScaleStream {
 public:
  template <class Rows>
  __device__ __forceinline__ void start(int steps, Rows rows) {
    fetch(0, steps, rows);
  }

  // Called by whole warps, for each step in turn.
  template <class Rows>
  __device__ __forceinline__ void take(int step, int steps, Rows rows, float (&scales)[kCount]) {
    const int place = step & (kSpan - 1);
#pragma unroll
    for (int i = 0; i < kCount; ++i) scales[i] = __shfl_sync(0xFFFFFFFF, held_[i], place, kSpan);
    if (place == kSpan - 1) fetch(step + 1, steps, rows);
  }

 private:
  template <class Rows>
  __device__ __forceinline__ void fetch(int first, int steps, Rows rows) {
    const int step = first + static_cast<int>(threadIdx.x % kSpan);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      held_[i] = rows(i)[min(step, steps - 1)];
      if (kSpan > 4) asm volatile("prefetch.global.L1 [%0];" ::"l"(rows(i) + min(step + kSpan, steps - 1)));
    }
  }

  float held_[kCount];
};

// Of a panel's even and odd eights of rows.
using WeightScales = ScaleStream<2, kWarp>;

__device__ __forceinline__ auto weight_scale_rows(const Product& product, const RowTile& tile, int panel) {
  return [&product, weight = tile.weight, panel](int half) {
    return product.weights.panel_scales(weight, panel, half);
  };
}

// Rows past the input's end repeat its last.
__device__ __forceinline__ const float* input_scale_row(const Product& product, const RowTile& tile,
                                                        int row) {
  return row_of<float>(product.scales, min(tile.first + row, product.scales.rows - 1));
}

}  // namespace baleen::cuda
