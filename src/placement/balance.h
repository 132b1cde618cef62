#pragma once

// Choosing a placement. A block's load is the sum over its slots, where an expert's count is split evenly
// among its replicas.

#include <algorithm>
#include <optional>

#include "placement/grid.h"

namespace baleen {

struct BalanceTarget {
  int blocks = 1;
  int slots = 0;  // in a layer: at least the experts, and a multiple of `blocks`
  // With more than one of each, and groups that divide by nodes, every group of consecutive experts stays
  // within one node. Otherwise all blocks are one pool. `nodes` divides `blocks`.
  int nodes = 1;
  int groups = 1;
  // Rebalancing stops once imbalance() is no more than this above what it would be from scratch.
  double tolerance = 0.01;

  bool keeps_groups() const { return nodes > 1 && groups > 1 && groups % nodes == 0; }
};

// Slot i holds expert i modulo their number.
Placement trivial_placement(int layers, int experts, int slots);

// Both give the same result for the same arguments on every machine, and throw Error for a target that cannot
// be met. The second keeps as much of `current` as it can, and leaves a layer with no load as it is. An
// expert that stays in its block stays in its slot. Groups that `current` spreads over nodes are gathered,
// even if that is less even. If all this takes more than `most_copies`, those go on balance alone, and no
// group spreads further.
Placement balance(const Counts& counts, const BalanceTarget& target);
Placement rebalance(const Counts& counts, const BalanceTarget& target, const Placement& current,
                    std::optional<int64_t> most_copies = {});

// The busiest block's load over the mean, averaged over the layers that have any. It is 1 if none has.
double imbalance(const Counts& counts, const Placement& placement, int blocks);
// No placement for the target has a lower imbalance(). Where groups stay on nodes, that is of those that give
// each node as many.
double least_imbalance(const Counts& counts, const BalanceTarget& target);
// The layers with any load in which a group that should stay within one node does not.
int layers_with_split_groups(const Counts& counts, const BalanceTarget& target, const Placement& placement);
// The slots of `to` whose expert their block does not have in `from`.
int64_t copies_between(const Placement& from, const Placement& to, int blocks);
int copies_between(std::span<const ExpertId> from, std::span<const ExpertId> to, int blocks);

// [layers][blocks]
Grid<double> block_loads(const Counts& counts, const Placement& placement, int blocks);
double peak_over_mean(std::span<const double> loads);

inline bool has_load(std::span<const int64_t> counts) {
  return std::ranges::any_of(counts, [](int64_t count) { return count > 0; });
}

// The mean of `figure(layer)` over the layers that have any load, or 1 if none has.
template <class Figure>
double mean_over_loaded(const Counts& counts, Figure figure) {
  double sum = 0;
  int layers = 0;
  for (int layer = 0; layer < counts.layers; ++layer) {
    if (!has_load(counts[layer])) continue;
    sum += figure(layer);
    ++layers;
  }
  return layers > 0 ? sum / layers : 1;
}

}  // namespace baleen
