#pragma once

// How weights lie in device memory.
//
// A weight is cut into panels of 64 rows, and a panel into tiles of 128 bytes a row. A tile is stored as
// wgmma reads it from shared memory (swizzled(), in ptx/copy.cuh), a panel's tiles follow one another, and so
// do the panels. So a block streams one contiguous range with plain bulk copies. Rows and columns are padded
// with zeros to whole tiles. FP8 scales keep their stored order.

#include <cstddef>

#include "ops/backend.h"

namespace baleen::cuda {

inline constexpr int kPanelRows = 64;
inline constexpr int kTileRowBytes = 128;
inline constexpr int kTileBytes = kPanelRows * kTileRowBytes;

// How much of K a product takes at a time. Columns are padded to a multiple of it.
constexpr int step_columns(DType weights) { return weights == DType::kFp8 ? kFp8Block : 64; }

// One or several weights of one shape, as a kernel sees them.
//
// A gated weight is a gate and an up matrix of `shape` together. Their rows alternate in eights, so that one
// thread of a product holds both factors of an output channel, and a panel yields 32 channels.
struct TiledWeights {
  WeightShape shape;
  const std::byte* tiles = nullptr;  // [count, panels, tiles_per_panel, kTileBytes]
  const float* scales = nullptr;     // [count, gated ? 2 : 1, scale_rows, scale_cols], FP8 only
  int count = 1;
  int panels = 0;
  int tiles_per_panel = 0;
  bool gated = false;

  constexpr int halves() const { return gated ? 2 : 1; }
  constexpr int channels_per_panel() const { return gated ? kPanelRows / 2 : kPanelRows; }

  // Panels are numbered through all the weights.
  constexpr const std::byte* tile(int panel, int index) const {
    return tiles + (static_cast<size_t>(panel) * tiles_per_panel + index) * kTileBytes;
  }

  // The scales of a panel's even (`half` 0) or odd (1) eights of rows, one for each tile.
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
};

}  // namespace baleen::cuda
