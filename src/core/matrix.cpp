#include "core/matrix.h"

#include <algorithm>

#include "core/error.h"

namespace baleen {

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
  require(first >= 0 && first + rows <= whole.shape.rows && (!whole.shape.scaled() || first % kFp8Block == 0),
          "cannot cut rows {} to {} from a {} weight of {} rows", first, first + rows,
          name_of(whole.shape.dtype), whole.shape.rows);
  const WeightShape shape{whole.shape.dtype, rows, whole.shape.cols};
  return {
      .shape = shape,
      .read_rows = [whole, first](int first_row, int count,
                                  void* out) { whole.read_rows(first + first_row, count, out); },
      .read_scales =
          [whole, first, shape](float* out) {
            std::vector<float> all(whole.shape.scale_count());
            whole.read_scales(all.data());
            std::copy_n(all.begin() + first / kFp8Block * shape.scale_cols(), shape.scale_count(), out);
          },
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
