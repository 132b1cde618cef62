#include "ops/row_test.h"

namespace baleen::test {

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
