#pragma once

// From a panel of strips in device memory to a stage. There every strip has room for all its bands, and what
// lies in place of missing ones reaches only sums that are dropped.

#include "backend/cuda/products/weights.h"
#include "backend/cuda/ptx/copy.cuh"

namespace baleen::cuda {

// Some neighbouring panels of one weight, `stage_strips` strips at a time.
template <DType kDType>
class StripLoads {
  static constexpr int kStripBytes = strip_bytes(kDType);

 public:
  __device__ __forceinline__ StripLoads(const TiledWeights& weights, int weight, int first_panel, int panels,
                                        int stage_strips)
      : from_(weights.tiles + weights.first_band(weight, first_panel) * band_bytes(kDType)),
        strips_(weights.strips_per_panel()),
        stage_strips_(stage_strips),
        bands_(max(0, min(weights.bands - first_panel * kPanelBands, panels * kPanelBands))) {}

  // Both take the stage's first strip. The panels land end to end.
  __device__ __forceinline__ int bytes(int first) const {
    return strips(first) * bands_ * band_bytes(kDType);
  }
  __device__ __forceinline__ void load(int first, std::byte* to, Barrier& full, Reuse reuse) const {
    const std::byte* panel = from_;
#pragma unroll 1
    for (int i = 0; i < bands_ / kPanelBands;
         ++i, panel += strips_ * kStripBytes, to += stage_strips_ * kStripBytes)
      load_bulk(to, panel + first * kStripBytes, strips(first) * kStripBytes, full, reuse);
    const int short_bytes = bands_ % kPanelBands * band_bytes(kDType);
    if (short_bytes == 0) return;
#pragma unroll 1
    for (int i = 0; i < strips(first); ++i)
      load_bulk(to + i * kStripBytes, panel + (first + i) * short_bytes, short_bytes, full, reuse);
  }

 private:
  __device__ __forceinline__ int strips(int first) const { return min(stage_strips_, strips_ - first); }

  const std::byte* from_;
  int strips_;  // of a panel
  int stage_strips_;
  int bands_;  // in all the panels
};

}  // namespace baleen::cuda
