#include "placement/balance.h"

#include <gmock/gmock.h>

#include <set>

#include "checkpoint/failure.h"
#include "core/arithmetic.h"
#include "placement/files.h"

namespace baleen {
namespace {

constexpr double kRounding = 1e-8;

class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(mix64(seed)) {}
  int below(int limit) { return static_cast<int>(mix64(state_++) % limit); }

 private:
  uint64_t state_;
};

Placement placement_of(int layers, const std::vector<int>& ids) {
  Placement placement{layers, static_cast<int>(ids.size()) / layers};
  for (const int id : ids) placement.cells.push_back(ExpertId(id));
  return placement;
}

// A few experts are several times as busy as the rest, as in real traffic.
Counts skewed_counts(int layers, int experts, Dice& dice) {
  Counts counts = Counts::filled(layers, experts);
  for (int64_t& count : counts.cells) {
    count = 200 + dice.below(1000);
    if (dice.below(16) == 0) count *= 2 + dice.below(4);
  }
  return counts;
}

// A few experts become twice as busy.
Counts drifted(Counts counts, Dice& dice) {
  for (int64_t& count : counts.cells) count *= dice.below(64) == 0 ? 2 : 1;
  return counts;
}

// Any shape, with counts that may be absent, tied or all on one expert, and any placement to start from.
struct Case {
  explicit Case(uint64_t seed) {
    Dice dice(seed);
    target.nodes = 1 + dice.below(4);
    target.blocks = target.nodes * (1 + dice.below(5));
    target.groups = dice.below(2) == 0 ? target.nodes * (1 + dice.below(3)) : 1 + dice.below(6);
    const int experts = target.groups * (1 + dice.below(6));
    target.slots = round_up(experts, target.blocks) + target.blocks * dice.below(3);
    counts = skewed_counts(4, experts, dice);
    std::ranges::fill(counts[0], 0);
    for (int64_t& count : counts[1]) count = dice.below(3);
    if (dice.below(2) == 0) counts[2][dice.below(experts)] = int64_t{1} << 40;

    const int start = dice.below(3);
    current = start == 0 ? balance(skewed_counts(4, experts, dice), target)
                         : trivial_placement(4, experts, target.slots);
    for (int layer = 0; start == 1 && layer < current.layers; ++layer) {
      for (int slot = 0; slot < target.slots; ++slot)
        std::swap(current[layer][slot], current[layer][dice.below(slot + 1)]);
    }
  }

  int block_size() const { return target.slots / target.blocks; }
  double imbalance_of(const Placement& placement) const {
    return imbalance(counts, placement, target.blocks);
  }
  int64_t copies_to(const Placement& placement) const {
    return copies_between(current, placement, target.blocks);
  }
  std::span<const ExpertId> block_of(const Placement& placement, int layer, int slot) const {
    return placement[layer].subspan(slot - slot % block_size(), block_size());
  }

  void expect_groups_on_nodes(const Placement& placement) const {
    for (int layer = 0; target.keeps_groups() && layer < counts.layers; ++layer) {
      std::set<std::pair<int, int>> homes;
      for (int slot = 0; slot < target.slots; ++slot) {
        homes.emplace(static_cast<int>(placement[layer][slot]) / (counts.width / target.groups),
                      slot / (target.slots / target.nodes));
      }
      EXPECT_TRUE(!has_load(counts[layer]) || std::ssize(homes) == target.groups) << "layer " << layer;
    }
  }

  void expect_kept_in_their_slots(const Placement& placement) const {
    check_placement(placement, 0, counts.width, target.slots, "the result");
    EXPECT_TRUE(std::ranges::equal(placement[0], current[0]));
    for (int layer = 0; layer < counts.layers; ++layer) {
      for (int slot = 0; slot < target.slots; ++slot) {
        const ExpertId old = current[layer][slot];
        if (std::ranges::count(block_of(placement, layer, slot), old) >=
            std::ranges::count(block_of(current, layer, slot), old)) {
          EXPECT_EQ(placement[layer][slot], old) << "layer " << layer << ", slot " << slot;
        }
      }
    }
  }

  BalanceTarget target;
  Counts counts;
  Placement current;
};

constexpr int kCases = 1000;

TEST(Balance, MeasuresLoadAndCopies) {
  const Counts counts{3, 3, {0, 0, 0, 6, 2, 4, 1, 1, 2}};
  const Placement placement = placement_of(3, {0, 0, 0, 0, 0, 1, 2, 0, 0, 1, 2, 2});
  EXPECT_THAT(block_loads(counts, placement, 2).cells, testing::ElementsAre(0, 0, 5, 7, 2, 2));
  EXPECT_DOUBLE_EQ(imbalance(counts, placement, 2), (7.0 / 6 + 1) / 2);
  EXPECT_EQ(imbalance(Counts::filled(3, 3), placement, 2), 1);
  EXPECT_EQ(copies_between(placement_of(1, {0, 1, 2, 0}), placement_of(1, {1, 0, 2, 1}), 2), 1);
  EXPECT_EQ(trivial_placement(2, 3, 4), placement_of(2, {0, 1, 2, 0, 0, 1, 2, 0}));
}

TEST(Balance, FromScratchHoldsEveryRule) {
  for (int seed = 0; seed < kCases; ++seed) {
    SCOPED_TRACE(seed);
    const Case c(seed);
    const Placement placement = balance(c.counts, c.target);
    check_placement(placement, 0, c.counts.width, c.target.slots, "the result");
    c.expect_groups_on_nodes(placement);
    EXPECT_EQ(layers_with_split_groups(c.counts, c.target, placement), 0);
    EXPECT_GE(c.imbalance_of(placement), least_imbalance(c.counts, c.target) - kRounding);
    EXPECT_EQ(rebalance(c.counts, c.target, placement), placement);

    const int within_reach = c.counts.width / (c.target.keeps_groups() ? c.target.nodes : 1);
    for (int layer = 0; layer < placement.layers; ++layer) {
      for (int slot = 0; slot < placement.width; ++slot) {
        ASSERT_LE(std::ranges::count(c.block_of(placement, layer, slot), placement[layer][slot]),
                  ceil_div(c.block_size(), within_reach));
      }
    }
  }
}

TEST(Balance, FromAnyPlacementComesNearToScratch) {
  for (int seed = 0; seed < kCases; ++seed) {
    SCOPED_TRACE(seed);
    const Case c(seed);
    const Placement placement = rebalance(c.counts, c.target, c.current);
    c.expect_kept_in_their_slots(placement);
    c.expect_groups_on_nodes(placement);
    EXPECT_LE(c.imbalance_of(placement),
              c.imbalance_of(balance(c.counts, c.target)) + c.target.tolerance + kRounding);
    EXPECT_EQ(rebalance(c.counts, c.target, placement), placement);
  }
}

TEST(Balance, ABudgetIsAHardLimit) {
  for (int seed = 0; seed < kCases; ++seed) {
    SCOPED_TRACE(seed);
    const Case c(seed);
    const int64_t needed = c.copies_to(rebalance(c.counts, c.target, c.current));
    for (const int64_t budget : {int64_t{0}, int64_t{3}, needed / 2, needed}) {
      const Placement placement = rebalance(c.counts, c.target, c.current, budget);
      c.expect_kept_in_their_slots(placement);
      EXPECT_LE(c.copies_to(placement), budget);
      const int split = layers_with_split_groups(c.counts, c.target, placement);
      const int split_before = layers_with_split_groups(c.counts, c.target, c.current);
      EXPECT_LE(split, budget == needed ? 0 : split_before);
      if (budget < needed || split_before == 0) {
        EXPECT_LE(c.imbalance_of(placement), c.imbalance_of(c.current) + kRounding);
      }
    }
  }
}

TEST(Balance, SpendsABudgetWhereItGainsMost) {
  const Counts counts{3, 4, {6, 6, 4, 4, 9, 9, 1, 1, 7, 7, 3, 3}};
  const Placement current = trivial_placement(3, 4, 4);
  const auto peaks = [&](int budget) {
    const auto loads = block_loads(counts, rebalance(counts, {2, 4}, current, budget), 2);
    return std::vector{std::ranges::max(loads[0]), std::ranges::max(loads[1]), std::ranges::max(loads[2])};
  };
  EXPECT_THAT(peaks(1), testing::ElementsAre(12, 18, 14));
  EXPECT_THAT(peaks(2), testing::ElementsAre(12, 10, 14));
  EXPECT_THAT(peaks(5), testing::ElementsAre(12, 10, 10));
}

TEST(Balance, HandsASpareSlotOverWithOneCopy) {
  const Counts counts{1, 5, {2, 2, 12, 4, 0}};
  const Placement current = placement_of(1, {0, 1, 4, 2, 3, 4});
  EXPECT_EQ(rebalance(counts, {2, 6}, current), placement_of(1, {0, 1, 2, 2, 3, 4}));
}

// Of all the rows there are.
double best_possible(const Counts& counts, const BalanceTarget& target) {
  double best = target.blocks;
  Placement row = Placement::filled(1, target.slots, ExpertId(0));
  for (int slot = 0; slot < target.slots;) {
    if (std::ssize(std::set(row.cells.begin(), row.cells.end())) == counts.width &&
        layers_with_split_groups(counts, target, row) == 0)
      best = std::min(best, imbalance(counts, row, target.blocks));
    for (slot = 0; slot < target.slots; ++slot) {
      row.cells[slot] = ExpertId((static_cast<int>(row.cells[slot]) + 1) % counts.width);
      if (row.cells[slot] != ExpertId(0)) break;
    }
  }
  return best;
}

TEST(Balance, NoPlacementBeatsTheBound) {
  Dice dice(1);
  int tight = 0;
  for (const BalanceTarget target :
       {BalanceTarget{2, 4}, {3, 6}, {2, 6}, {6, 6}, {6, 6, 2, 2}, {2, 6, 2, 2}}) {
    for (int round = 0; round < 4; ++round) {
      Counts counts = skewed_counts(1, 4, dice);
      counts[0][0] *= 1 + 2 * round;
      const double best = best_possible(counts, target);
      const double bound = least_imbalance(counts, target);
      EXPECT_LE(bound, best + kRounding);
      tight += bound > 1.05 && bound > best - kRounding;
    }
  }
  EXPECT_GE(tight, 12);
}

TEST(Balance, FollowsDriftWithFewCopies) {
  for (const BalanceTarget target : {BalanceTarget{32, 288, 4, 8}, {144, 288, 18, 8}, {16, 272}}) {
    SCOPED_TRACE(target.blocks);
    Dice dice(2);
    const Counts first = skewed_counts(8, 256, dice);
    const Counts next = drifted(first, dice);
    const Placement current = balance(first, target);
    const Placement fresh = balance(next, target);
    const Placement moved = rebalance(next, target, current);
    const double reference = imbalance(next, fresh, target.blocks);
    EXPECT_GT(imbalance(next, current, target.blocks), reference + 0.02);
    EXPECT_LE(imbalance(next, moved, target.blocks), reference + target.tolerance);
    // With two slots in a block, most changes need a chain of swaps.
    const int saving = target.slots == 2 * target.blocks ? 5 : 10;
    EXPECT_LE(saving * copies_between(current, moved, target.blocks),
              copies_between(current, fresh, target.blocks));
    if (target.blocks < 144) {
      EXPECT_LE(reference, least_imbalance(next, target) + 0.005);
    }
  }
}

// Nodes compute placements apart, so no compiler, library or processor may change this. A change to the
// balancer does, and then the number is replaced.
TEST(Balance, IsTheSameOnEveryMachine) {
  uint64_t digest = 0;
  for (int seed = 0; seed < 100; ++seed) {
    const Case c(seed);
    for (const Placement& placement :
         {balance(c.counts, c.target), rebalance(c.counts, c.target, c.current, 20)}) {
      for (const ExpertId id : placement.cells) digest = mix64(digest ^ static_cast<uint64_t>(id));
    }
  }
  EXPECT_EQ(digest, 10522466898968929563U);
}

TEST(Balance, RefusesWhatCannotBeMet) {
  const Counts counts = Counts::filled(1, 6, 1);
  expect_error([&] { balance(counts, {2, 4}); }, {"6 experts cannot go in 4 slots"});
  expect_error([&] { balance(counts, {4, 6}); }, {"6 slots do not divide among 4"});
  expect_error([&] { balance(counts, {3, 6, 2}); }, {"3 ranks do not divide among 2"});
  expect_error([&] { balance(counts, {2, 6, 2, 4}); }, {"6 experts do not divide into 4"});
  expect_error([&] { balance({1, 2, {1, -1}}, {2, 2}); }, {"layer 0, expert 1"});
  expect_error([&] { rebalance(counts, {2, 6}, trivial_placement(2, 6, 6)); }, {"2 layers"});
  expect_error([&] { rebalance(counts, {2, 6}, trivial_placement(1, 5, 6)); }, {"no slot for expert 5"});
}

}  // namespace
}  // namespace baleen
