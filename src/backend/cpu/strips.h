#pragma once

// The order in which weights are kept, which is the order in which a product reads them.
//
// A weight is cut into half strips of 32 rows, the last padded with zeros. A half is cut along its length
// into blocks, and a block into panels, which are two vectors' worth of rows. A panel is a series of steps,
// each holding a few adjacent columns of all its rows. Each of these parts is contiguous.
//
// A product reads the two halves of a strip side by side, since most cores draw more from memory with
// two streams than with one. The last strip may have only one.

#include <algorithm>
#include <cstddef>

#include "core/matrix.h"

namespace baleen::cpu {

inline constexpr int kStripRows = 64;
inline constexpr int kHalfStrip = kStripRows / 2;
inline constexpr int kMaxBlockDepth = 256;  // of a product that sums in F32

// Int8 codes are kept with this added, because the instructions multiply an unsigned byte by a signed one.
inline constexpr int kInt8Offset = 128;

constexpr int step_columns(DType dtype) { return dtype == DType::kInt8 || bits_of(dtype) == 4 ? 4 : 2; }

// The part of the order that depends on the instruction set.
struct PanelOrder {
  int rows = 0;
  bool dot = false;          // BF16, FP8 and 4-bit weights are multiplied two columns at a time
  bool word_lookup = false;  // 4-bit codes index a table of 16-bit words, and not two tables of bytes

  // Where in a step the element of this row and column is.
  constexpr int slot(DType dtype, int row, int column) const {
    const int paired = 2 * row + column % 2;
    // Interleaving takes the lower 8 of every 16 bytes to the first vector, and the upper 8 to the second.
    const int interleaved = paired % rows / 8 * 16 + paired / rows * 8 + paired % 8;
    switch (dtype) {
      case DType::kBf16:
        return paired;
      case DType::kInt8:
        return 4 * row + column;
      case DType::kInt4:
      case DType::kMxfp4:
        return word_lookup ? paired % rows * 4 + column / 2 * 2 + paired / rows
                           : 2 * interleaved + column / 2;
      default:
        return dtype == DType::kFp8 && dot ? interleaved : column * rows + row;
    }
  }
};

struct StripMatrix {
  WeightShape shape;
  std::byte* data = nullptr;
  std::byte* scales = nullptr;  // in their stored type: [halves, shape.scale_cols(), scale_rows_in_half()]

  int halves() const { return ceil_div(shape.rows, kHalfStrip); }
  int strips() const { return ceil_div(shape.rows, kStripRows); }
  size_t half_bytes() const { return kHalfStrip * shape.row_bytes(); }
  int scale_rows_in_half() const { return shape.dtype == DType::kFp8 ? 1 : kHalfStrip; }
  size_t half_scale_bytes() const { return shape.scale_size() * scale_rows_in_half() * shape.scale_cols(); }

  int block_depth() const {
    if (shape.dtype == DType::kInt8)
      return 2 * kMaxBlockDepth;  // its inputs are half as wide as F32, or less
    return shape.dtype == DType::kFp8 ? kFp8Block : kMaxBlockDepth;
  }
  // Of the block that starts at this column.
  int depth_at(int first_col) const { return std::min(block_depth(), shape.cols - first_col); }

  // The panel that starts at this element.
  std::byte* panel(int row, int col) const {
    return data + row / kHalfStrip * half_bytes() +
           stored_bytes(shape.dtype, kHalfStrip * col + row % kHalfStrip * depth_at(col));
  }
  // The scale of this row in a column of the grid of scales.
  std::byte* scale(int row, int scale_col) const {
    const int index = shape.dtype == DType::kFp8 ? scale_col : scale_col * kHalfStrip + row % kHalfStrip;
    return scales + row / kHalfStrip * half_scale_bytes() + index * shape.scale_size();
  }

  // `first` is the first row of a strip.
  StripMatrix slice_rows(int first, int count) const {
    return {{shape.dtype, count, shape.cols}, panel(first, 0), scale(first, 0)};
  }
};

}  // namespace baleen::cpu
