#include "ops/row_test.h"

#include <algorithm>

namespace baleen::test {

WeightSource weight_of(DType dtype, const HostMatrix& values, const HostMatrix& scales) {
  return {.shape = {dtype, values.rows, values.cols},
          .read_rows =
              [=](int first_row, int rows, void* out) {
                narrow(dtype, values.row(first_row), out, static_cast<size_t>(rows) * values.cols);
              },
          .read_scales =
              [=](int first_row, int rows, int first_col, int cols, float* out) {
                std::ranges::copy(scales.slice_rows(first_row, rows).slice_cols(first_col, cols).values, out);
              }};
}

HostMatrix diagonal(int rows, int cols, int shift) {
  HostMatrix matrix(rows, cols);
  for (int r = 0; r < std::min(rows, cols - shift); ++r) matrix.at(r, r + shift) = 1.0F;
  return matrix;
}

HostMatrix RowTest::check_rows(int rows, const Tolerance& tolerance, const Prepare& prepare) {
  const Run run = prepare(backend());
  HostMatrix whole = run(0, rows);
  EXPECT_TRUE(close(whole, prepare(reference())(0, rows), tolerance)) << "against the reference";

  const Run run_twin = prepare(twin());
  EXPECT_TRUE(same_bits(run_twin(0, rows), whole)) << "run again, on other threads";

  Random random(rows);
  for (const int count : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17, 32, 33, 64, 65, 128, 131, 256}) {
    if (count >= rows) break;
    const int first = random.below(rows - count + 1);
    const testing::AssertionResult same = same_bits(run(first, count), whole.slice_rows(first, count));
    EXPECT_TRUE(same) << count << " rows from row " << first << ", against the same among " << rows;
    if (!same) break;
  }
  return whole;
}

}  // namespace baleen::test
