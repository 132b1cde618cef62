#pragma once

// The arithmetic of latent decoding for many heads, which its two kernels share. An item has 64 heads, as the
// rows of its products. A tile of keys passes through three warpgroups:
//
//   the scorer multiplies queries with keys, and leaves the softmax weights in the slab after the values;
//   two mixers multiply weights with latents, each for half of the channels.

#include "backend/cuda/attention/decode_items.cuh"
#include "backend/cuda/attention/softmax.cuh"

namespace baleen::cuda::attention {

inline constexpr int kWideHeads = kProductRows;
inline constexpr int kValueSlabs = LatentShape::kLatent / kSlabWidth;
inline constexpr int kMixers = 2;
inline constexpr int kScorerBarrier = 1;

using WideScores = float[kDecodeKeys / 2];
using HeadFactors = float[kWideHeads];

// 64 rows in shared memory, in swizzled pieces of 8 rows by a slab, which are so far apart.
template <int kEightsBytes, int kSlabBytes>
struct WideTile {
  std::byte* bytes;

  __device__ __forceinline__ std::byte* chunk(int slab, int row, int index) const {
    return bytes + slab * kSlabBytes + row / 8 * kEightsBytes + swizzled(row % 8, index);
  }
  // Channels from `first` on, and 16 rows from `first` on with the channels of several slabs.
  __device__ __forceinline__ uint64_t by_rows(int slab, int first) const {
    return advance(describe(bytes, 16, kEightsBytes), slab * kSlabBytes + first * sizeof(Bf16));
  }
  __device__ __forceinline__ uint64_t transposed(int slab, int first) const {
    return advance(describe(bytes, kSlabBytes, kEightsBytes), slab * kSlabBytes + first / 8 * kEightsBytes);
  }
};

// The scorer's part of one item.
class WideScorer {
 public:
  __device__ __forceinline__ WideScorer(const DecodeWork& work, const Item& item)
      : work_(work), first_slot_(item.slot(work.partials, 0)), heads_(item.heads) {}

  // `keys` is how many the item has left, with this tile's. `inverse_totals` are written with its last.
  template <class Tile>
  __device__ __forceinline__ void weigh(WideScores& scores, int keys, const Tile& tile, HeadFactors& rescale,
                                        HeadFactors& inverse_totals) {
    if (keys < kDecodeKeys) mask_scores(scores, {keys - 1, keys - 1});
    float factors[2];
    softmax_.weigh(scores, work_.scale, factors);

    // The other warps may still be reading the keys that the weights replace.
    sync_threads(kScorerBarrier, kWarpgroup);
#pragma unroll
    for (int i = 0; i < kDecodeKeys / 2; i += 8) {
      store_matrices(
          tile.chunk(kValueSlabs, 16 * warp_of_group() + lane_index() % 16, i / 4 + lane_index() / 16),
          Chunk::of(scores + i).pairs);
    }
    const bool writes = lane_index() % 4 == 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = row_of_half(half);
      if (writes) rescale[head] = factors[half];
      if (keys > kDecodeKeys) continue;
      const float total = softmax_.total(half);
      if (!writes || head >= heads_) continue;
      inverse_totals[head] = __fdividef(1, total);
      work_.partials.log_totals[first_slot_ + work_.partials.slot(0, head, 0)] =
          softmax_.largest[half] + __log2f(total);
    }
    fence_async_proxy();
  }

 private:
  const DecodeWork& work_;
  int first_slot_;
  int heads_;
  RunningSoftmax softmax_;
};

// A mixer's part of one item.
class WideMixer {
  // One instruction cannot name more registers than the block was launched with.
  static constexpr int kParts = 2;
  static constexpr int kPartWidth = LatentShape::kLatent / kMixers / kParts;

 public:
  __device__ __forceinline__ explicit WideMixer(int mixer) : mixer_(mixer) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) clear(sums_[part]);
  }

  template <class Tile>
  __device__ __forceinline__ void add(const Tile& tile, const HeadFactors& rescale) {
    const float factors[2] = {rescale[row_of_half(0)], rescale[row_of_half(1)]};
    // Most tiles bring no new largest score.
    if (__any_sync(kAllLanes, factors[0] != 1 || factors[1] != 1)) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) scale_rows(sums_[part], factors);
    }
#pragma unroll
    for (int part = 0; part < kParts; ++part) pin(sums_[part]);
    wgmma_fence();
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
#pragma unroll
      for (int k = 0; k < kDecodeKeys; k += kProductDepth) {
        wgmma_bf16<gmma::Major::MN>(sums_[part], tile.by_rows(kValueSlabs, k),
                                    tile.transposed((mixer_ * kParts + part) * (kPartWidth / kSlabWidth), k),
                                    true);
      }
    }
    wgmma_commit();
    wgmma_wait<0>();
#pragma unroll
    for (int part = 0; part < kParts; ++part) pin(sums_[part]);
  }

  __device__ __forceinline__ void store(const Partials& partials, const Item& item,
                                        const float (&inverse_totals)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = row_of_half(half);
      Bf16* mean = partials.mean(item.slot(partials, head));
#pragma unroll
      for (int part = 0; part < kParts; ++part)
        store_row(head < item.heads ? mean + (mixer_ * kParts + part) * kPartWidth : nullptr, sums_[part],
                  half, inverse_totals[half]);
    }
  }

 private:
  int mixer_;
  float sums_[kParts][kPartWidth / 2];
};

}  // namespace baleen::cuda::attention
