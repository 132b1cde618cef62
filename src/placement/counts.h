#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "placement/balance.h"

namespace baleen {

// The two have one shape.
inline void add(Counts& total, const Counts& more) {
  std::ranges::transform(total.cells, more.cells, total.cells.begin(), std::plus());
}

// Of [layers][ranks]: a rank's mean load over the busiest's, averaged over the layers that have any.
inline double balancedness(const Counts& rows) {
  return mean_over_loaded(rows, [&](int layer) {
    return 1 / peak_over_mean(std::vector<double>(rows[layer].begin(), rows[layer].end()));
  });
}

}  // namespace baleen
