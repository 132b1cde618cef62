#pragma once

#include "backend/cuda/attention/decode.h"
#include "backend/cuda/attention/packet.cuh"
#include "backend/cuda/rows/octet.cuh"

namespace baleen::cuda::attention {

// A split's share of the softmax. Each lane stands for one split.
__device__ __forceinline__ float share_of_split(float log_total) {
  static_assert(kMaxSplits == kWarp);
  const float weight = power_of_two(log_total - max_over_lanes(log_total));
  return __fdividef(weight, sum_over_lanes(weight));
}

// The base-2 logarithm of all the weights of one row and head, or minus infinity. By a warp.
__device__ __forceinline__ float log_total_of_splits(const Partials& partials, int row, int head,
                                                     int splits) {
  if (splits == 0) return -INFINITY;
  const float own =
      lane_index() < splits ? partials.log_totals[partials.slot(row, head, lane_index())] : -INFINITY;
  const float largest = max_over_lanes(own);
  return largest + __log2f(sum_over_lanes(power_of_two(own - largest)));
}

// A warp merges the splits of one row and head, in order. Each lane gets `kPerLane` consecutive channels,
// which are zero if there are no splits.
template <int kAtOnce = 8, int kPerLane>
__device__ __forceinline__ void merge_splits(const Partials& partials, int row, int head, int splits,
                                             float (&merged)[kPerLane], int first_channel = 0) {
  const int slot = partials.slot(row, head, 0);
  const float log_total = lane_index() < splits ? partials.log_totals[slot + lane_index()] : -INFINITY;
  clear(merged);
  for (int first = 0; first < splits; first += kAtOnce) {
    Packet<kPerLane> means[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i >= splits) break;
      means[i] =
          Packet<kPerLane>::at(partials.mean(slot + first + i) + first_channel + lane_index() * kPerLane);
    }
    // Here and not before the loop, so that the first means need not wait for the totals to arrive.
    const float share = share_of_split(log_total);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i >= splits) break;
      const float factor = __shfl_sync(kAllLanes, share, first + i);
#pragma unroll
      for (int c = 0; c < kPerLane; ++c) merged[c] = fmaf(means[i][c], factor, merged[c]);
    }
  }
}

}  // namespace baleen::cuda::attention
