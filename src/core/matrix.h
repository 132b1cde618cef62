#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "core/arithmetic.h"
#include "core/dtype.h"

namespace baleen {

// A row-major view of memory that someone else owns, on the host or on a device.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::kF32;
  int rows = 0;
  int cols = 0;
  int stride = 0;  // elements from one row to the next

  bool present() const { return data != nullptr; }
  template <class T = void>
  T* row(int64_t index) const {
    return static_cast<T*>(
        static_cast<void*>(static_cast<std::byte*>(data) + index * stride * size_of(dtype)));
  }
  // Slices of an absent view are absent.
  Matrix slice_rows(int first, int count) const {
    return present() ? Matrix{row(first), dtype, count, cols, stride} : Matrix{};
  }
  Matrix slice_cols(int first, int count) const {
    return present() ? Matrix{row<std::byte>(0) + first * size_of(dtype), dtype, rows, count, stride}
                     : Matrix{};
  }
};

// The largest scale of a 4-bit weight. No trained weight comes near it, and it leaves kernels room in the
// exponent.
inline constexpr float kLargestNibbleScale = 0x1p32F;
// The most inputs of an int8 weight, whose sums must fit 32 bits.
inline constexpr int kMostInt8Columns = 1 << 17;

// A weight as it is stored: [out, in]. A quantized one comes with scales, [scale_rows, scale_cols], which are
// multiplied in. Element (r, c) takes scale (r / block_rows, c / block_cols), and the last block may be
// partial in either direction.
//
//           block         a scale is
//   FP8     128 x 128     F32
//   int8    a whole row   F32
//   int4    1 x 32        BF16, of either sign
//   MXFP4   1 x 32        e8m0
struct WeightShape {
  DType dtype = DType::kBf16;
  int rows = 0;
  int cols = 0;

  constexpr bool scaled() const { return is_quantized(dtype); }
  constexpr int block_rows() const { return dtype == DType::kFp8 ? kFp8Block : 1; }
  constexpr int block_cols() const {
    return dtype == DType::kInt8 ? kMostInt8Columns : dtype == DType::kFp8 ? kFp8Block : kNibbleGroup;
  }
  constexpr int scale_rows() const { return scaled() ? ceil_div(rows, block_rows()) : 0; }
  constexpr int scale_cols() const { return scaled() ? ceil_div(cols, block_cols()) : 0; }
  constexpr size_t scale_count() const { return static_cast<size_t>(scale_rows()) * scale_cols(); }
  constexpr size_t scale_size() const { return dtype == DType::kMxfp4 ? 1 : dtype == DType::kInt4 ? 2 : 4; }
  constexpr size_t row_bytes() const { return stored_bytes(dtype, cols); }
  constexpr size_t bytes() const { return rows * row_bytes() + scale_count() * scale_size(); }
  bool operator==(const WeightShape&) const = default;
};

// A weight that is read a few rows at a time, so that loading never holds a second copy of it. The functions
// write host memory, may be called from several threads at once, and throw Error.
struct WeightSource {
  WeightShape shape;
  std::function<void(int first_row, int rows, void* out)> read_rows;
  // A rectangle of the grid of scales, if there is one. They come as F32, and narrow to their own type
  // exactly.
  std::function<void(int first_row, int rows, int first_col, int cols, float* out)> read_scales;
  // The same as `read_rows` for some of the columns, where the source can leave the others unread; or empty.
  std::function<void(int first_row, int rows, int first_col, int cols, void* out)> read_cols;
};

// Whether `lower` can follow `upper` in one weight: same type and width, and no block shared between them.
bool can_stack(const WeightShape& upper, const WeightShape& lower);
WeightSource stack(const WeightSource& upper, const WeightSource& lower);
// Some consecutive rows of a weight. They must begin a block, or lie within one.
WeightSource slice_rows(const WeightSource& whole, int first, int rows);
// Rows `first`, `first` + 2 and so on, of a weight whose rows have scales of their own.
WeightSource alternate_rows(const WeightSource& whole, int first);
// Some consecutive columns. They must begin a block, unless that is a whole row.
WeightSource slice_cols(const WeightSource& whole, int first, int cols);
// The weight with its scales applied, and rounded to BF16.
WeightSource widened_to_bf16(const WeightSource& source);

// Empty for a weight that has none.
std::vector<float> read_all_scales(const WeightSource& source);
// The whole weight in F32 with its scales applied, for small tensors and for tests.
std::vector<float> read_as_floats(const WeightSource& source);

}  // namespace baleen
