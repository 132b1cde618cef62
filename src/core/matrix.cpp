#include "core/matrix.h"

#include <algorithm>

#include "core/error.h"

namespace baleen {
namespace {

// The scales of the part of `whole` that begins at this element.
auto slice_scales(const WeightSource& whole, int row, int col) {
  return
      [read = whole.read_scales, top = row / whole.shape.block_rows(), left = col / whole.shape.block_cols()](
          int first_row, int rows, int first_col, int cols, float* out) {
        read(top + first_row, rows, left + first_col, cols, out);
      };
}

std::vector<float> rows_as_floats(const WeightSource& source, int first, int rows) {
  const WeightShape& shape = source.shape;
  std::vector<float> values(static_cast<size_t>(rows) * shape.cols);
  std::vector<std::byte> stored(rows * shape.row_bytes());
  source.read_rows(first, rows, stored.data());
  widen(shape.dtype, stored.data(), values.data(), values.size());
  if (!shape.scaled() || rows == 0) return values;

  const int top = first / shape.block_rows();
  const int scale_rows = ceil_div(first + rows, shape.block_rows()) - top;
  const size_t scale_cols = shape.scale_cols();
  std::vector<float> scales(scale_rows * scale_cols);
  source.read_scales(top, scale_rows, 0, shape.scale_cols(), scales.data());
  float* value = values.data();
  for (int r = first; r < first + rows; ++r) {
    const float* scale = &scales[(r / shape.block_rows() - top) * scale_cols];
    for (int c = 0; c < shape.cols; c += shape.block_cols(), ++scale) {
      const int count = std::min(shape.block_cols(), shape.cols - c);
      value = std::transform(value, value + count, value, [&](float code) { return code * *scale; });
    }
  }
  return values;
}

}  // namespace

bool can_stack(const WeightShape& upper, const WeightShape& lower) {
  return upper.dtype == lower.dtype && upper.cols == lower.cols && upper.rows % upper.block_rows() == 0;
}

WeightSource stack(const WeightSource& upper, const WeightSource& lower) {
  require(can_stack(upper.shape, lower.shape), "cannot stack {} [{}, {}] on {} [{}, {}]",
          name_of(upper.shape.dtype), upper.shape.rows, upper.shape.cols, name_of(lower.shape.dtype),
          lower.shape.rows, lower.shape.cols);
  return {
      .shape = {upper.shape.dtype, upper.shape.rows + lower.shape.rows, upper.shape.cols},
      .read_rows =
          [upper, lower](int first_row, int rows, void* out) {
            const int above = std::clamp(upper.shape.rows - first_row, 0, rows);
            if (above > 0) upper.read_rows(first_row, above, out);
            if (above < rows) {
              lower.read_rows(first_row + above - upper.shape.rows, rows - above,
                              static_cast<std::byte*>(out) + above * upper.shape.row_bytes());
            }
          },
      .read_scales =
          [upper, lower](int first_row, int rows, int first_col, int cols, float* out) {
            const int above = std::clamp(upper.shape.scale_rows() - first_row, 0, rows);
            if (above > 0) upper.read_scales(first_row, above, first_col, cols, out);
            if (above < rows) {
              lower.read_scales(first_row + above - upper.shape.scale_rows(), rows - above, first_col, cols,
                                out + static_cast<size_t>(above) * cols);
            }
          },
  };
}

WeightSource slice_rows(const WeightSource& whole, int first, int rows) {
  const int block = whole.shape.block_rows();
  const bool keeps_blocks = first % block == 0 || first % block + rows <= block;
  require(first >= 0 && first + rows <= whole.shape.rows && keeps_blocks,
          "cannot cut rows {} to {} from a {} weight of {} rows", first, first + rows,
          name_of(whole.shape.dtype), whole.shape.rows);
  if (rows == whole.shape.rows) return whole;
  const WeightShape shape{whole.shape.dtype, rows, whole.shape.cols};
  WeightSource part{
      .shape = shape,
      .read_rows = [read = whole.read_rows, first](int first_row, int count,
                                                   void* out) { read(first + first_row, count, out); },
      .read_scales = slice_scales(whole, first, 0),
  };
  if (whole.read_cols) {
    part.read_cols = [read = whole.read_cols, first](int first_row, int count, int first_col, int cols,
                                                     void* out) {
      read(first + first_row, count, first_col, cols, out);
    };
  }
  return part;
}

WeightSource alternate_rows(const WeightSource& whole, int first) {
  require(whole.shape.block_rows() == 1, "cannot take every other row of a {} weight",
          name_of(whole.shape.dtype));
  return {
      .shape = {whole.shape.dtype, whole.shape.rows / 2, whole.shape.cols},
      .read_rows =
          [whole, first](int first_row, int rows, void* out) {
            const size_t bytes = whole.shape.row_bytes();
            std::vector<std::byte> both(2 * bytes * rows);
            whole.read_rows(2 * first_row, 2 * rows, both.data());
            for (int r = 0; r < rows; ++r)
              std::copy_n(&both[(2 * r + first) * bytes], bytes, static_cast<std::byte*>(out) + r * bytes);
          },
      .read_scales =
          [whole, first](int first_row, int rows, int first_col, int cols, float* out) {
            const size_t width = cols;
            std::vector<float> both(2 * width * rows);
            whole.read_scales(2 * first_row, 2 * rows, first_col, cols, both.data());
            for (int r = 0; r < rows; ++r)
              std::copy_n(&both[(2 * r + first) * width], width, out + r * width);
          },
  };
}

WeightSource slice_cols(const WeightSource& whole, int first, int cols) {
  const bool keeps_blocks =
      !whole.shape.scaled() || whole.shape.dtype == DType::kInt8 || first % whole.shape.block_cols() == 0;
  require(first >= 0 && first + cols <= whole.shape.cols && keeps_blocks,
          "cannot cut columns {} to {} from a {} weight of {} columns", first, first + cols,
          name_of(whole.shape.dtype), whole.shape.cols);
  if (cols == whole.shape.cols) return whole;
  const WeightShape shape{whole.shape.dtype, whole.shape.rows, cols};
  return {
      .shape = shape,
      .read_rows =
          [whole, first, shape](int first_row, int rows, void* out) {
            if (whole.read_cols) return whole.read_cols(first_row, rows, first, shape.cols, out);
            std::vector<std::byte> row(whole.shape.row_bytes());
            for (int r = 0; r < rows; ++r) {
              whole.read_rows(first_row + r, 1, row.data());
              std::copy_n(row.data() + stored_bytes(shape.dtype, first), shape.row_bytes(),
                          static_cast<std::byte*>(out) + r * shape.row_bytes());
            }
          },
      .read_scales = slice_scales(whole, 0, first),
  };
}

WeightSource widened_to_bf16(const WeightSource& source) {
  return {.shape = {DType::kBf16, source.shape.rows, source.shape.cols},
          .read_rows = [source](int first_row, int rows, void* out) {
            const std::vector<float> values = rows_as_floats(source, first_row, rows);
            narrow(DType::kBf16, values.data(), out, values.size());
          }};
}

std::vector<float> read_all_scales(const WeightSource& source) {
  const WeightShape& shape = source.shape;
  std::vector<float> scales(shape.scale_count());
  if (!scales.empty()) source.read_scales(0, shape.scale_rows(), 0, shape.scale_cols(), scales.data());
  return scales;
}

std::vector<float> read_as_floats(const WeightSource& source) {
  return rows_as_floats(source, 0, source.shape.rows);
}

}  // namespace baleen
