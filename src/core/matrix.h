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

// A weight as it is stored: [out, in]. FP8 comes with F32 scales, [scale_rows, scale_cols], which are
// multiplied in. Element (r, c) takes scale (r / 128, c / 128); the last block may be partial in either
// direction.
struct WeightShape {
  DType dtype = DType::kBf16;
  int rows = 0;
  int cols = 0;

  bool scaled() const { return dtype == DType::kFp8; }
  int scale_rows() const { return scaled() ? ceil_div(rows, kFp8Block) : 0; }
  int scale_cols() const { return scaled() ? ceil_div(cols, kFp8Block) : 0; }
  size_t scale_count() const { return static_cast<size_t>(scale_rows()) * scale_cols(); }
  size_t row_bytes() const { return cols * size_of(dtype); }
  size_t bytes() const { return rows * row_bytes() + scale_count() * sizeof(float); }
  bool operator==(const WeightShape&) const = default;
};

// A weight that is read a few rows at a time, so that loading never holds a second copy of it. The functions
// write host memory, may be called from several threads at once, and throw Error.
struct WeightSource {
  WeightShape shape;
  std::function<void(int first_row, int rows, void* out)> read_rows;
  std::function<void(float* out)> read_scales;  // FP8 only
  // The same as `read_rows` for some of the columns, where the source can leave the others unread; or empty.
  std::function<void(int first_row, int rows, int first_col, int cols, void* out)> read_cols;
};

// Whether `lower` can follow `upper` in one weight: same type and width, and no FP8 block shared between
// them.
bool can_stack(const WeightShape& upper, const WeightShape& lower);
WeightSource stack(const WeightSource& upper, const WeightSource& lower);
// Some consecutive rows of a weight. In FP8 they must begin a block, or lie within one.
WeightSource slice_rows(const WeightSource& whole, int first, int rows);
// Some consecutive columns. In FP8 they must begin a block.
WeightSource slice_cols(const WeightSource& whole, int first, int cols);

// The whole weight in F32 with its scales applied, for small tensors and for tests.
std::vector<float> read_as_floats(const WeightSource& source);

}  // namespace baleen
