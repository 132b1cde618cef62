#pragma once

#include <algorithm>
#include <vector>

#include "core/layout.h"

namespace baleen {

// A pool for the caches that keep only a request's latest tokens. Its pages divide those of the main pool.
struct Window {
  int length = 0;  // a row reads this many positions, the last of which is its own
  int page_size = 0;
  int page_count = 0;

  // The pages of earlier tokens that the row at this position reads. Later rows read none before them.
  constexpr Range pages_before(int position) const {
    const int first = std::max(0, position - length + 1) / page_size;
    return {first, ceil_div(position, page_size) - first};
  }
};

// Some of a request's pages in the main pool, and then in each window's.
using PoolPages = std::vector<std::vector<PageId>>;

}  // namespace baleen
