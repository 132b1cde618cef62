#include "placement/balance.h"

#include <numeric>

#include "core/error.h"

namespace baleen {
namespace {

// Heaviest first, each into the lightest bin that has room.
std::vector<std::vector<int>> pack(std::vector<int> items, const std::vector<double>& weights, int bins) {
  std::ranges::stable_sort(items, std::greater(), [&](int item) { return weights[item]; });
  std::vector<std::vector<int>> packed(bins);
  std::vector<double> loads(bins);
  for (const int item : items) {
    int best = -1;
    for (int bin = 0; bin < bins; ++bin) {
      if (packed[bin].size() < items.size() / bins && (best < 0 || loads[bin] < loads[best])) best = bin;
    }
    packed[best].push_back(item);
    loads[best] += weights[item];
  }
  return packed;
}

void balance_layer(std::span<const int64_t> counts, const BalanceTarget& target, std::span<ExpertId> row) {
  const int experts = static_cast<int>(counts.size());
  const bool grouped = target.groups % target.nodes == 0 && experts % target.groups == 0;
  const int pools = grouped ? target.nodes : 1;
  std::vector<int> groups(grouped ? target.groups : 1);
  std::iota(groups.begin(), groups.end(), 0);
  const int size = experts / static_cast<int>(groups.size());
  std::vector<double> shares(counts.begin(), counts.end());
  std::vector<double> group_loads(groups.size());
  for (int expert = 0; expert < experts; ++expert) group_loads[expert / size] += shares[expert];
  auto slot = row.begin();
  for (const std::vector<int>& own : pack(groups, group_loads, pools)) {
    std::vector<int> items;
    for (const int group : own) {
      for (int i = 0; i < size; ++i) items.push_back(group * size + i);
    }
    while (std::ssize(items) < target.slots / pools) {
      const int expert = std::ranges::max(items, {}, [&](int item) { return shares[item]; });
      items.push_back(expert);
      shares[expert] = static_cast<double>(counts[expert]) / std::ranges::count(items, expert);
    }
    for (const std::vector<int>& block : pack(items, shares, target.blocks / pools)) {
      for (const int expert : block) *slot++ = ExpertId(expert);
    }
  }
}

}  // namespace

Placement trivial_placement(int layers, int experts, int slots) {
  Placement placement = Placement::filled(layers, slots);
  for (size_t i = 0; i < placement.cells.size(); ++i) placement.cells[i] = ExpertId(i % slots % experts);
  return placement;
}

Placement balance(const Counts& counts, const BalanceTarget& target) {
  require(
      target.slots >= counts.width && target.slots % target.blocks == 0 && target.blocks % target.nodes == 0,
      "{} experts cannot go in {} slots on {} blocks of {} nodes", counts.width, target.slots, target.blocks,
      target.nodes);
  Placement placement = Placement::filled(counts.layers, target.slots);
  for (int layer = 0; layer < counts.layers; ++layer) balance_layer(counts[layer], target, placement[layer]);
  return placement;
}

Placement rebalance(const Counts& counts, const BalanceTarget& target, const Placement& current,
                    std::optional<int64_t> most_copies) {
  const Placement fresh = balance(counts, target);
  const Grid<double> before = block_loads(counts, current, target.blocks);
  const Grid<double> after = block_loads(counts, fresh, target.blocks);
  Placement placement = current;
  for (int layer = 0; layer < counts.layers; ++layer) {
    const int copies = copies_between(current[layer], fresh[layer], target.blocks);
    if (peak_over_mean(after[layer]) >= peak_over_mean(before[layer]) ||
        copies > most_copies.value_or(copies))
      continue;
    if (most_copies) *most_copies -= copies;
    std::ranges::copy(fresh[layer], placement[layer].begin());
  }
  return placement;
}

}  // namespace baleen
