#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "placement/balance.h"
#include "placement/groups.h"

namespace baleen {
namespace {

// Some block has the largest share of any slot, and its other slots are no lighter than the lightest can be.
double bound_by_shares(const Shape& shape, std::vector<double> weights) {
  std::ranges::sort(weights);
  const int spare = shape.slots - shape.experts;
  const int most_replicas = shape.pool_slots() - shape.experts / shape.pools + 1;
  std::vector<int> replicas(weights.size(), 1);
  std::vector<double> shares = weights;
  for (int i = 0; i < spare; ++i) {
    const auto expert = std::ranges::max_element(shares) - shares.begin();
    if (replicas[expert] == most_replicas) break;
    shares[expert] = weights[expert] / ++replicas[expert];
  }
  double load = std::ranges::max(shares);
  // Any i + 1 slots hold at least i + 1 - spare different experts.
  for (int i = 0; i < shape.block_size() - 1; ++i) load += weights[std::max(0, i - spare)] / most_replicas;
  return load;
}

}  // namespace

Grid<double> block_loads(const Counts& counts, const Placement& placement, int blocks) {
  require(counts.layers == placement.layers && blocks > 0 && placement.width % blocks == 0,
          "a placement of {} layers of {} slots does not suit {} layers on {} blocks", placement.layers,
          placement.width, counts.layers, blocks);
  auto loads = Grid<double>::filled(counts.layers, blocks);
  for (int layer = 0; layer < counts.layers; ++layer) {
    if (!has_load(counts[layer])) continue;
    std::vector<int> replicas(counts.width);
    for (const ExpertId id : placement[layer]) ++replicas.at(static_cast<size_t>(id));
    for (int slot = 0; slot < placement.width; ++slot) {
      const auto expert = static_cast<size_t>(placement[layer][slot]);
      const int block = slot / (placement.width / blocks);
      loads[layer][block] += static_cast<double>(counts[layer][expert]) / replicas[expert];
    }
  }
  return loads;
}

double peak_over_mean(std::span<const double> loads) {
  const double total = std::accumulate(loads.begin(), loads.end(), 0.0);
  return total > 0 ? std::ranges::max(loads) * static_cast<double>(loads.size()) / total : 1;
}

double imbalance(const Counts& counts, const Placement& placement, int blocks) {
  const Grid<double> loads = block_loads(counts, placement, blocks);
  return mean_over_loaded(counts, [&](int layer) { return peak_over_mean(loads[layer]); });
}

double least_imbalance(const Counts& counts, const BalanceTarget& target) {
  const Shape shape(target, counts.width);
  return mean_over_loaded(counts, [&](int layer) {
    const std::vector<double> weights = weights_of(counts[layer], shape.blocks);
    return std::max({kEvenLoad, Groups(shape, weights).bound(), bound_by_shares(shape, weights)}) / kEvenLoad;
  });
}

int layers_with_split_groups(const Counts& counts, const BalanceTarget& target, const Placement& placement) {
  const Shape shape(target, counts.width);
  int layers = 0;
  for (int layer = 0; layer < counts.layers; ++layer)
    layers += has_load(counts[layer]) && !homes_in(reach_of(shape, placement[layer]));
  return layers;
}

int copies_between(std::span<const ExpertId> from, std::span<const ExpertId> to, int blocks) {
  const size_t size = to.size() / blocks;
  int copies = 0;
  for (size_t slot = 0; slot < to.size(); ++slot) {
    const auto had = from.subspan(slot - slot % size, size);
    copies += from[slot] != to[slot] && std::ranges::find(had, to[slot]) == had.end();
  }
  return copies;
}

int64_t copies_between(const Placement& from, const Placement& to, int blocks) {
  require(from.layers == to.layers && from.width == to.width && blocks > 0 && to.width % blocks == 0,
          "placements of {} by {} and {} by {} on {} blocks cannot be compared", from.layers, from.width,
          to.layers, to.width, blocks);
  int64_t copies = 0;
  for (int layer = 0; layer < to.layers; ++layer) copies += copies_between(from[layer], to[layer], blocks);
  return copies;
}

}  // namespace baleen
