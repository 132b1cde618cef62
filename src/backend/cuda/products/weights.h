#pragma once

// How weights lie in device memory.
//
// A weight is cut into panels of 64 rows. A panel's parts follow one another along K, and so do the panels.
// So a block streams one contiguous range with plain bulk copies.
//
// For floating-point types of 8 bits or more, the parts are tiles of 128 bytes a row, stored as wgmma reads
// them from shared memory (swizzled(), in ptx/copy.cuh). Zeros fill up the last panel and the last step.
//
// For the others they are strips of 32 columns, and a strip is a band of 16 rows for each warp. The strips of
// the last panel have only the bands that it needs. A band is
//   int8    [2, 2, 8] chunks of 16 bytes: by eights of rows, then by columns, as wgmma reads them unswizzled
//   4 bits  [32, 2] words (nibbles.cuh), and then [8, 2] scales. A lane finds its two rows of wgmma's A at
//           words [lane] and scales [lane / 4].
//
// The scales of FP8 and int8 come after all the panels, in their stored order. So do the biases of MXFP4.

#include <algorithm>
#include <cstddef>

#include "ops/backend.h"

namespace baleen::cuda {

inline constexpr int kPanelRows = 64;
inline constexpr int kTileRowBytes = 128;
inline constexpr int kTileBytes = kPanelRows * kTileRowBytes;

inline constexpr int kStripColumns = kNibbleGroup;
inline constexpr int kBandRows = 16;
inline constexpr int kPanelBands = kPanelRows / kBandRows;

constexpr bool in_strips(DType weights) { return is_quantized(weights) && weights != DType::kFp8; }
constexpr bool has_nibbles(DType weights) { return bits_of(weights) == 4; }
constexpr int band_code_bytes(DType weights) {
  return static_cast<int>(stored_bytes(weights, size_t{kBandRows} * kStripColumns));
}
constexpr int band_bytes(DType weights) {
  return band_code_bytes(weights) +
         (has_nibbles(weights) ? kBandRows * static_cast<int>(WeightShape{weights}.scale_size()) : 0);
}
constexpr int strip_bytes(DType weights) { return kPanelBands * band_bytes(weights); }

// How much of K a product takes at a time.
constexpr int step_columns(DType weights) { return bits_of(weights) == 8 ? kFp8Block : 64; }

// One or several weights of one shape, as a kernel sees them.
//
// A gated weight is a gate and an up matrix of `shape` together. Their rows alternate in eights, so that one
// thread of a product holds both factors of an output channel, and a panel yields 32 channels.
struct TiledWeights {
  WeightShape shape;
  const std::byte* tiles = nullptr;  // [count, panels] of tiles or of strips
  const float* scales = nullptr;     // [count, halves(), scale_rows, scale_cols], for 8 bits; or biases
  int count = 1;
  int panels = 0;
  int tiles_per_panel = 0;  // zero for strips
  int bands = 0;            // down one weight; zero for tiles
  bool gated = false;
  bool biased = false;

  constexpr int halves() const { return gated ? 2 : 1; }
  // Of one weight, after the panels.
  size_t trailing_bytes() const {
    const size_t each = biased                                        ? shape.rows
                        : shape.scaled() && !has_nibbles(shape.dtype) ? shape.scale_count()
                                                                      : 0;
    return halves() * each * sizeof(float);
  }
  constexpr int channels_per_panel() const { return gated ? kPanelRows / 2 : kPanelRows; }

  // Here panels are numbered through all the weights.
  constexpr const std::byte* tile(int panel, int index) const {
    return tiles + (static_cast<size_t>(panel) * tiles_per_panel + index) * kTileBytes;
  }

  constexpr int strips_per_panel() const { return shape.cols / kStripColumns; }
  // Of each strip of a panel; none for a panel past the end.
  constexpr int bands_in(int panel) const {
    return std::max(0, std::min(bands - panel * kPanelBands, +kPanelBands));
  }
  // Where a panel of strips begins, counted in bands.
  constexpr size_t first_band(int weight, int panel) const {
    return (static_cast<size_t>(weight) * bands + panel * kPanelBands) * strips_per_panel();
  }

  // The int8 scales, or the biases, of the matrix that has a weight's even (`half` 0) or odd (1) eights of
  // rows.
  constexpr const float* row_scales(int weight, int half) const {
    return scales + static_cast<size_t>(gated ? 2 * weight + half : weight) * shape.rows;
  }
  // The FP8 scales of a panel's even or odd eights of rows, one for each tile.
  constexpr const float* panel_scales(int weight, int panel, int half) const {
    const int matrix = gated ? 2 * weight + half : weight;
    const int row = matrix * ceil_div(shape.rows, kFp8Block) + panel * channels_per_panel() / kFp8Block;
    return scales + static_cast<size_t>(row) * tiles_per_panel;
  }
};

struct DeviceMatrix : PackedMatrix {
  TiledWeights weights;
  Buffer storage;
};

struct DeviceMlps : PackedMlps {
  TiledWeights gate_up;
  TiledWeights down;
  Buffer gate_up_storage;
  Buffer down_storage;

  std::vector<std::span<std::byte>> parts_of(int index) const override;
};

}  // namespace baleen::cuda
