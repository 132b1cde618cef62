#pragma once

#include "backend/cuda/portable/slabs.cuh"

namespace baleen::cuda::portable {

// The online softmax of a wave's 16 rows, with their weighted sums of 16 * kFragments channels. A row must
// see a key in its first tile. A later tile that is hidden from it altogether changes none of its bits.
template <int kFragments>
struct Mixture {
  Sums<> sums[kFragments] = {};
  float largest[kOwnRows];          // scaled score
  float lane_total[kOwnRows] = {};  // of this lane's columns

  __device__ __forceinline__ Mixture() {
#pragma unroll
    for (float& value : largest) value = -INFINITY;
  }

  // Takes in a tile of keys. values(fragment, run) gives 32 of its values, transposed and kAsSummed.
  template <int kCount, class Values>
  __device__ __forceinline__ void add(Sums<> (&scores)[kCount], float scale, Values values) {
#pragma unroll
    for (int own = 0; own < kOwnRows; ++own) weigh(scores, scale, own);
#pragma unroll
    for (int run = 0; run < kCount / 2; ++run) {
      const Fragment weights = make_fragment([&](int own, int word) {
        const float* pair = scores[2 * run + word / 2].at[own] + word % 2 * 2;
        return pack_bf16(pair[0], pair[1]);
      });
#pragma unroll
      for (int fragment = 0; fragment < kFragments; ++fragment)
        multiply_add_bf16(sums[fragment], weights, values(fragment, run));
    }
  }

  __device__ __forceinline__ void store(Bf16* channels, int own, float total) const {
    const float inverse = reciprocal(total);
#pragma unroll
    for (int fragment = 0; fragment < kFragments; ++fragment)
      store_sums(channels + fragment * kFragmentRows, sums[fragment], own, inverse);
  }

 private:
  template <int kCount>
  __device__ __forceinline__ void weigh(Sums<> (&scores)[kCount], float scale, int own) {
    float best = -INFINITY;
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) best = fmaxf(best, scores[i / 4].at[own][i % 4]);
    best = fmaxf(best, from_other_quarter(best, 1));
    best = fmaxf(best, from_other_quarter(best, 2));
    best = fmaxf(best * scale, largest[own]);
    const float rescale = power_of_two(largest[own] - best);
    largest[own] = best;
    lane_total[own] *= rescale;
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) {
      float& score = scores[i / 4].at[own][i % 4];
      score = power_of_two(fmaf(score, scale, -best));
      lane_total[own] += score;
    }
#pragma unroll
    for (int i = 0; i < 4 * kFragments; ++i) sums[i / 4].at[own][i % 4] *= rescale;
  }
};

// Hides the columns after last(own).
template <int kCount, class Last>
__device__ __forceinline__ void hide_after(Sums<> (&scores)[kCount], Last last) {
#pragma unroll
  for (int fragment = 0; fragment < kCount; ++fragment) {
    for_each_own([&](int own, int i) {
      if (fragment * kFragmentRows + own_column(i) > last(own)) scores[fragment].at[own][i] = -INFINITY;
    });
  }
}

}  // namespace baleen::cuda::portable
