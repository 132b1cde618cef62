#include "core/matrix.h"

#include <algorithm>

#include "core/error.h"

namespace baleen {
namespace {

std::function<void(float*)> slice_scales(const WeightSource& whole, int first_row, int first_col,
                                         const WeightShape& part) {
  return [read = whole.read_scales, shape = whole.shape, first_row, first_col, part](float* out) {
    std::vector<float> all(shape.scale_count());
    read(all.data());
    for (int r = 0; r < part.scale_rows(); ++r) {
      out = std::copy_n(&all[(first_row / kFp8Block + r) * shape.scale_cols() + first_col / kFp8Block],
                        part.scale_cols(), out);
    }
  };
}

}  // namespace

bool can_stack(const WeightShape& upper, const WeightShape& lower) {
  return upper.dtype == lower.dtype && upper.cols == lower.cols &&
         (!upper.scaled() || upper.rows % kFp8Block == 0);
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
          [upper, lower](float* out) {
            upper.read_scales(out);
            lower.read_scales(out + upper.shape.scale_count());
          },
  };
}

WeightSource slice_rows(const WeightSource& whole, int first, int rows) {
  const bool keeps_blocks = first % kFp8Block == 0 || first % kFp8Block + rows <= kFp8Block;
  require(first >= 0 && first + rows <= whole.shape.rows && (!whole.shape.scaled() || keeps_blocks),
          "cannot cut rows {} to {} from a {} weight of {} rows", first, first + rows,
          name_of(whole.shape.dtype), whole.shape.rows);
  if (rows == whole.shape.rows) return whole;
  const WeightShape shape{whole.shape.dtype, rows, whole.shape.cols};
  WeightSource part{
      .shape = shape,
      .read_rows = [read = whole.read_rows, first](int first_row, int count,
                                                   void* out) { read(first + first_row, count, out); },
      .read_scales = slice_scales(whole, first, 0, shape),
  };
  if (whole.read_cols) {
    part.read_cols = [read = whole.read_cols, first](int first_row, int count, int first_col, int cols,
                                                     void* out) {
      read(first + first_row, count, first_col, cols, out);
    };
  }
  return part;
}

WeightSource slice_cols(const WeightSource& whole, int first, int cols) {
  require(first >= 0 && first + cols <= whole.shape.cols && (!whole.shape.scaled() || first % kFp8Block == 0),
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
              std::copy_n(row.data() + first * size_of(shape.dtype), shape.row_bytes(),
                          static_cast<std::byte*>(out) + r * shape.row_bytes());
            }
          },
      .read_scales = slice_scales(whole, 0, first, shape),
  };
}

std::vector<float> read_as_floats(const WeightSource& source) {
  const WeightShape& shape = source.shape;
  std::vector<float> values(static_cast<size_t>(shape.rows) * shape.cols);
  std::vector<std::byte> stored(shape.rows * shape.row_bytes());
  source.read_rows(0, shape.rows, stored.data());
  widen(shape.dtype, stored.data(), values.data(), values.size());
  if (!shape.scaled()) return values;

  std::vector<float> scales(shape.scale_count());
  source.read_scales(scales.data());
  float* value = values.data();
  for (int r = 0; r < shape.rows; ++r) {
    for (int c = 0; c < shape.cols; ++c)
      *value++ *= scales[r / kFp8Block * shape.scale_cols() + c / kFp8Block];
  }
  return values;
}

}  // namespace baleen
