#pragma once

// From a panel of strips in device memory to a stage. There every strip has room for all its bands, and what
// lies in place of missing ones reaches only sums that are dropped.

#include "backend/cuda/products/weights.h"
#include "backend/cuda/ptx/copy.cuh"

namespace baleen::cuda {

// Some neighbouring panels of one weight, kStrips strips at a step.
template <DType kDType, int kStrips>
class StripLoads {
  static constexpr int kStripBytes = strip_bytes(kDType);

 public:
  __device__ __forceinline__ StripLoads(const TiledWeights& weights, int weight, int first_panel, int panels)
      : from_(weights.tiles + weights.first_band(weight, first_panel) * band_bytes(kDType)),
        strips_(weights.strips_per_panel()),
        bands_(max(0, min(weights.bands - first_panel * kPanelBands, panels * kPanelBands))) {}

  __device__ __forceinline__ int bytes(int step) const { return strips(step) * bands_ * band_bytes(kDType); }

  // The panels land end to end.
  __device__ __forceinline__ void load(int step, std::byte* to, Barrier& full, Reuse reuse) const {
    const std::byte* panel = from_;
#pragma unroll 1
    for (int i = 0; i < bands_ / kPanelBands;
         ++i, panel += strips_ * kStripBytes, to += kStrips * kStripBytes)
      load_bulk(to, panel + step * kStrips * kStripBytes, strips(step) * kStripBytes, full, reuse);
    const int short_bytes = bands_ % kPanelBands * band_bytes(kDType);
    if (short_bytes == 0) return;
#pragma unroll 1
    for (int i = 0; i < strips(step); ++i)
      load_bulk(to + i * kStripBytes, panel + (step * kStrips + i) * short_bytes, short_bytes, full, reuse);
  }

 private:
  __device__ __forceinline__ int strips(int step) const { return min(kStrips, strips_ - step * kStrips); }

  const std::byte* from_;
  int strips_;  // of a panel
  int bands_;   // in all the panels
};

}  // namespace baleen::cuda
