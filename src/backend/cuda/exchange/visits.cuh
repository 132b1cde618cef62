#pragma once

#include "ops/exchange.h"

namespace baleen::cuda {

// The first visit whose picks begin at `pick` or later. A step's only round needs no search.
__device__ __forceinline__ int visit_from(const ExpertPort& port, const VisitTotals& totals, int pick) {
  int low = pick >= totals.picks ? totals.visits : 0;
  int high = min(pick, totals.visits);  // every visit has a pick
  while (low < high) {
    const int middle = (low + high) / 2;
    if (port.visits[middle].first_pick < pick) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

__device__ __forceinline__ Range visits_of(const ExpertPort& port, const Round& round) {
  const VisitTotals totals = *port.totals;
  const int first = visit_from(port, totals, round.first_pick);
  return {first, visit_from(port, totals, round.first_pick + round.picks) - first};
}

}  // namespace baleen::cuda
