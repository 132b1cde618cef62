#pragma once

// The order in which weights are kept, which is the order in which a product reads them.
//
// A weight is cut into strips of 64 rows, the last padded with zeros, and a strip into two halves. A half is
// cut along its length into blocks, and a block into panels, which are two vectors' worth of rows. A panel is
// a series of steps, each holding two adjacent columns of all its rows. Each of these parts is contiguous.
//
// A product reads both halves of a strip side by side, since a core draws a quarter more from memory with two
// streams than with one.

#include <algorithm>
#include <cstddef>

#include "core/matrix.h"

namespace baleen::cpu {

inline constexpr int kStripRows = 64;
inline constexpr int kHalfStrip = kStripRows / 2;
inline constexpr int kMaxBlockDepth = 256;

// The part of the order that depends on the instruction set.
struct PanelOrder {
  int rows = 0;
  bool dot = false;  // BF16 and FP8 weights are multiplied two columns at a time

  // Where in a step the element of this row and column (0 or 1) is.
  constexpr int slot(DType dtype, int row, int column) const {
    const int paired = 2 * row + column;
    if (dtype == DType::kBf16) return paired;
    if (dtype != DType::kFp8 || !dot) return column * rows + row;
    // Widening takes the lower 8 of every 16 bytes to the first vector, and the upper 8 to the second.
    return paired % rows / 8 * 16 + paired / rows * 8 + paired % 8;
  }
};

struct StripMatrix {
  WeightShape shape;
  std::byte* data = nullptr;
  float* scales = nullptr;  // FP8 only: [strips, blocks, 2 halves]

  int strips() const { return ceil_div(shape.rows, kStripRows); }
  size_t strip_bytes() const { return kStripRows * shape.row_bytes(); }
  int block_depth() const { return shape.scaled() ? kFp8Block : kMaxBlockDepth; }

  // Of the block that starts at this column.
  int depth_at(int first_col) const { return std::min(block_depth(), shape.cols - first_col); }
  std::byte* block(int strip, int half, int first_col) const {
    return data + strip * strip_bytes() + size_of(shape.dtype) * kHalfStrip * (half * shape.cols + first_col);
  }
  float* block_scales(int strip, int first_col) const {
    return scales + 2 * (static_cast<size_t>(strip) * shape.scale_cols() + first_col / kFp8Block);
  }

  // `first` is the first row of a strip.
  StripMatrix slice_rows(int first, int count) const {
    return {{shape.dtype, count, shape.cols},
            block(first / kStripRows, 0, 0),
            block_scales(first / kStripRows, 0)};
  }
};

}  // namespace baleen::cpu
