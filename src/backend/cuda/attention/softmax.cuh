#pragma once

#include <cmath>

#include "backend/cuda/attention/slabs.cuh"

namespace baleen::cuda::attention {

// Hides the columns after `last[half]`.
template <int kCount>
__device__ __forceinline__ void mask_scores(float (&scores)[kCount], const int (&last)[2]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (column_of_sum(i) > last[half_of_sum(i)]) scores[i] = -INFINITY;
  }
}

// The online softmax of the two rows of scores that a thread shares with three others. A row must see a key
// in its first tile. A later tile that is hidden from it altogether changes none of its bits.
struct RunningSoftmax {
  float largest[2] = {-INFINITY, -INFINITY};  // scaled score
  float lane_total[2] = {0, 0};               // of this thread's columns

  // Turns a tile of scores into weights. Sums over earlier tiles are to be multiplied by `rescale`.
  template <int kCount>
  __device__ __forceinline__ void weigh(float (&scores)[kCount], float scale, float (&rescale)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float best = -INFINITY;
#pragma unroll
      for (int i = 2 * half; i < kCount; i += 4) best = fmaxf(best, fmaxf(scores[i], scores[i + 1]));
      best = fmaxf(best, __shfl_xor_sync(kAllLanes, best, 1));
      best = fmaxf(best, __shfl_xor_sync(kAllLanes, best, 2));
      best = fmaxf(best * scale, largest[half]);
      rescale[half] = power_of_two(largest[half] - best);
      largest[half] = best;
      lane_total[half] *= rescale[half];
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      scores[i] = power_of_two(fmaf(scores[i], scale, -largest[half_of_sum(i)]));
      lane_total[half_of_sum(i)] += scores[i];
    }
  }

  __device__ __forceinline__ float total(int half) const {
    const float pair = lane_total[half] + __shfl_xor_sync(kAllLanes, lane_total[half], 1);
    return pair + __shfl_xor_sync(kAllLanes, pair, 2);
  }
};

}  // namespace baleen::cuda::attention
