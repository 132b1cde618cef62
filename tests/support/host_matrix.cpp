#include "support/host_matrix.h"

#include <algorithm>
#include <cmath>

#include "ops/dense.h"

namespace baleen::test {

HostMatrix::HostMatrix(int row_count, int col_count, float value)
    : rows(row_count), cols(col_count), values(static_cast<size_t>(row_count) * col_count, value) {}

void HostMatrix::fill_row(int index, float value) { std::fill_n(row(index), cols, value); }

void HostMatrix::append_rows(const HostMatrix& lower) {
  rows += lower.rows;
  cols = lower.cols;
  values.insert(values.end(), lower.values.begin(), lower.values.end());
}

HostMatrix HostMatrix::slice_rows(int first, int count) const {
  HostMatrix slice(count, cols);
  std::copy(row(first), row(first + count), slice.values.begin());
  return slice;
}

HostMatrix HostMatrix::slice_cols(int first, int count) const {
  HostMatrix slice(rows, count);
  for (int r = 0; r < rows; ++r) std::copy_n(row(r) + first, count, slice.row(r));
  return slice;
}

HostMatrix HostMatrix::rounded_to(DType dtype) const {
  std::vector<std::byte> stored(values.size() * size_of(dtype));
  narrow(dtype, values.data(), stored.data(), values.size());
  HostMatrix rounded(rows, cols);
  widen(dtype, stored.data(), rounded.values.data(), values.size());
  return rounded;
}

HostMatrix side_by_side(const HostMatrix& left, const HostMatrix& right) {
  HostMatrix both(left.rows, left.cols + right.cols);
  for (int r = 0; r < left.rows; ++r) {
    std::copy_n(right.row(r), right.cols, std::copy_n(left.row(r), left.cols, both.row(r)));
  }
  return both;
}

Quantized quantize(const HostMatrix& values) {
  Quantized out{HostMatrix(values.rows, values.cols),
                HostMatrix(values.rows, ceil_div(values.cols, kFp8Block))};
  for (int r = 0; r < values.rows; ++r) {
    for (int first = 0; first < values.cols; first += kFp8Block) {
      const int end = std::min(first + kFp8Block, values.cols);
      float range = kSmallestFp8Range;
      for (int c = first; c < end; ++c) range = std::max(range, std::abs(values.at(r, c)));
      const float scale = range / kFp8Max;
      out.scales.at(r, first / kFp8Block) = scale;
      for (int c = first; c < end; ++c) out.codes.at(r, c) = from_fp8(to_fp8(values.at(r, c) / scale));
    }
  }
  return out;
}

}  // namespace baleen::test
