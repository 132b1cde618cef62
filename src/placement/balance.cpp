#include "placement/balance.h"

#include <limits>

#include "core/error.h"
#include "placement/files.h"
#include "placement/groups.h"
#include "placement/offers.h"

namespace baleen {
namespace {

// A search stops this near to its aim.
constexpr double kNear = 0.001 * kEvenLoad;
// From scratch no aim is known to be within reach, so each step aims this far below the peak.
constexpr double kStride = 0.01 * kEvenLoad;
constexpr int kPolishingSteps = 48;
constexpr int kMostExchanges = 2;
constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

double peak_of(const Layer& layer) { return layer.loads()[layer.busiest()]; }

void check_counts(const Counts& counts) {
  for (int layer = 0; layer < counts.layers; ++layer) {
    const auto least = std::ranges::min_element(counts[layer]);
    require(*least >= 0, "layer {}, expert {} has a count of {}", layer, least - counts[layer].begin(),
            *least);
  }
}

// The same blocks, in which each expert that `current` has there too is in its old slot.
void settle(const Shape& shape, std::span<const ExpertId> current, std::span<ExpertId> row) {
  for (int slot = 0; slot < shape.slots; ++slot) {
    if (row[slot] == current[slot]) continue;
    const int first = slot - slot % shape.block_size();
    for (int other = first; other < first + shape.block_size(); ++other) {
      if (row[other] != current[slot] || row[other] == current[other]) continue;
      std::swap(row[slot], row[other]);
      break;
    }
  }
}

// Packing puts what is heaviest first. Taking turns keeps one rank from being the busiest in every layer.
void rotate(const Shape& shape, int turn, std::span<ExpertId> row) {
  std::ranges::rotate(row, row.begin() + turn % shape.pools * shape.pool_slots());
  for (int first = 0; first < shape.slots; first += shape.pool_slots()) {
    const auto pool = row.subspan(first, shape.pool_slots());
    std::ranges::rotate(pool, pool.begin() + turn / shape.pools % shape.pool_blocks() * shape.block_size());
  }
}

class LayerBalancer {
 public:
  LayerBalancer(const Shape& shape, std::span<const int64_t> counts)
      : shape_(shape), weights_(weights_of(counts, shape.blocks)), groups_(shape, weights_) {}

  Offer from_scratch() const {
    Layer layer(shape_, weights_, Row(shape_.slots, ExpertId::kNone), reach_of(shape_, groups_.best()));
    pack(layer);
    const double floor = groups_.floor(groups_.best());
    for (int step = 0; step < kPolishingSteps && peak_of(layer) > floor + kNear; ++step) {
      if (!relieve(layer, std::max(floor, peak_of(layer) - kStride))) break;
    }
    return {layer.copies(), peak_of(layer), layer.row()};
  }

  Layer as_it_is(std::span<const ExpertId> current) const {
    return {shape_, weights_, current, reach_of(shape_, current)};
  }

  // Every offer keeps each group in one pool.
  Offers gathered(std::span<const ExpertId> current, const Offer& fresh) const {
    Offers offers;
    const auto try_homes = [&](const Homes& homes) {
      Layer layer(shape_, weights_, current, reach_of(shape_, homes));
      pack(layer);
      descend(layer, std::max(fresh.peak, groups_.floor(homes)), offers);
    };
    // Moving a group costs so much that it is tried only where its pool is what holds the layer back.
    const auto held_back = [&](const Homes& homes) { return groups_.floor(homes) > fresh.peak + kNear; };
    Homes homes = homes_in(reach_of(shape_, current)).value_or(nearest_homes(shape_, current));
    try_homes(homes);
    for (int i = 0; i < kMostExchanges && held_back(homes) && groups_.exchange(homes); ++i) try_homes(homes);
    const Homes best = renumbered(shape_, groups_.best(), current);
    if (held_back(homes)) try_homes(best);

    // The last resort, which puts every goal within reach.
    if (offers.all().back().peak > fresh.peak) {
      Row row(shape_.slots);
      for (int group = 0; group < shape_.groups; ++group) {
        const int size = shape_.pool_slots();
        std::copy_n(&fresh.row[groups_.best()[group] * size], size, &row[best[group] * size]);
      }
      row = aligned(shape_, row, current);
      offers.add({copies_between(current, row, shape_.blocks), fresh.peak, std::move(row)});
    }
    return offers;
  }

  // Adds `current`, and offers that take no group to a pool that has nothing of it.
  void add_in_place(std::span<const ExpertId> current, const Offer& fresh, Offers& offers) const {
    Layer layer = as_it_is(current);
    descend(layer, fresh.peak, offers);
  }

 private:
  void descend(Layer& layer, double aim, Offers& offers) const {
    const auto note = [&] {
      if (offers.would_take(layer.copies(), peak_of(layer)))
        offers.add({layer.copies(), peak_of(layer), layer.row()});
    };
    note();
    for (int step = 0; step < shape_.slots && peak_of(layer) > aim + kNear; ++step) {
      if (!relieve(layer, aim) && !relieve_widely(layer, aim)) break;
      note();
    }
  }

  Shape shape_;
  std::vector<double> weights_;
  Groups groups_;
};

}  // namespace

Placement trivial_placement(int layers, int experts, int slots) {
  Placement placement = Placement::filled(layers, slots);
  for (size_t i = 0; i < placement.cells.size(); ++i) placement.cells[i] = ExpertId(i % slots % experts);
  return placement;
}

Placement balance(const Counts& counts, const BalanceTarget& target) {
  const Shape shape(target, counts.width);
  check_counts(counts);
  Placement placement = Placement::filled(counts.layers, shape.slots);
  for (int layer = 0; layer < counts.layers; ++layer) {
    std::ranges::copy(LayerBalancer(shape, counts[layer]).from_scratch().row, placement[layer].begin());
    rotate(shape, layer, placement[layer]);
  }
  return placement;
}

Placement rebalance(const Counts& counts, const BalanceTarget& target, const Placement& current,
                    std::optional<int64_t> most_copies) {
  const Shape shape(target, counts.width);
  check_counts(counts);
  const int64_t budget = most_copies.value_or(kNoLimit);
  require(budget >= 0, "a budget of {} copies is negative", budget);
  check_placement(current, counts, shape.slots, "the current placement");

  struct Work {
    int layer;
    LayerBalancer balancer;
    Offer fresh;
    bool split;  // some group spans pools
  };
  std::vector<Work> work;
  double goal = 0;
  double now = 0;
  for (int layer = 0; layer < counts.layers; ++layer) {
    if (!has_load(counts[layer])) continue;
    const LayerBalancer balancer(shape, counts[layer]);
    work.push_back({layer, balancer, balancer.from_scratch(), !homes_in(reach_of(shape, current[layer]))});
    goal += work.back().fresh.peak + target.tolerance * kEvenLoad;
    now += peak_of(balancer.as_it_is(current[layer]));
  }
  if (now <= goal && std::ranges::none_of(work, &Work::split)) return current;

  std::vector<Offers> offers;
  for (const Work& each : work) offers.push_back(each.balancer.gathered(current[each.layer], each.fresh));
  std::vector<const Offer*> chosen = choose(offers, goal, kNoLimit);
  int64_t needed = 0;
  for (const Offer* offer : chosen) needed += offer->copies;
  if (needed > budget) {
    // Gathering groups first would leave a larger budget with a worse balance than a smaller one.
    for (size_t i = 0; i < work.size(); ++i) {
      if (work[i].split) work[i].balancer.add_in_place(current[work[i].layer], work[i].fresh, offers[i]);
    }
    chosen = choose(offers, goal, budget);
  }

  Placement placement = current;
  for (size_t i = 0; i < work.size(); ++i) {
    const int layer = work[i].layer;
    std::ranges::copy(chosen[i]->row, placement[layer].begin());
    settle(shape, current[layer], placement[layer]);
  }
  return placement;
}

}  // namespace baleen
