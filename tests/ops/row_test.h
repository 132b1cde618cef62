#pragma once

#include <functional>

#include "support/backends.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/workbench.h"

namespace baleen::test {

// More than any back end's largest tile, and a multiple of none.
inline constexpr int kManyRows = 301;

// A weight with these values, before scaling, and this grid of scales.
WeightSource weight_of(DType dtype, const HostMatrix& values, const HostMatrix& scales = {});
// Ones where the column is the row plus `shift`.
HostMatrix diagonal(int rows, int cols, int shift = 0);

// A fixture for operations that treat each row by itself.
class RowTest : public BackendTest {
 protected:
  // Runs the operation on `count` rows of its input from `first`, and gives one row of results for each.
  using Run = std::function<HostMatrix(int first, int count)>;
  // Packs what the operation needs on this back end.
  using Prepare = std::function<Run(Backend&)>;

  // Checks that all the rows together are close to the reference's, and that they have the same bits in
  // smaller batches of many sizes and on other threads. Returns them.
  HostMatrix check_rows(int rows, const Tolerance& tolerance, const Prepare& prepare);
};

}  // namespace baleen::test
