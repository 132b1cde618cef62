// The pure parts of choosing replicas and of rebalancing.

#include <gmock/gmock.h>

#include "engine/experts/policy.h"
#include "model/expert_bank.h"

namespace baleen::test {
namespace {

using testing::ElementsAre;

Placement placement_of(int layers, const std::vector<int>& ids) {
  Placement placement{layers, static_cast<int>(ids.size()) / layers};
  for (const int id : ids) placement.cells.push_back(ExpertId{id});
  return placement;
}

TEST(LoadWindow, HoldsTheFewestLatestSamplesThatCoverIt) {
  LoadWindow window(250);
  std::vector<int64_t> sums;
  for (const int64_t count : {1, 10, 100, 1000, 10'000}) {
    window.add({1, 1, {count}}, 100);
    sums.push_back(window.sum().cells[0]);
  }
  EXPECT_THAT(sums, ElementsAre(1, 11, 111, 1110, 11'100));
}

TEST(Rebalancing, IsWorthItOnlyForMoreThanChanceAndItsCopies) {
  const Placement from = placement_of(1, {0, 1, 2, 3});
  const Placement to = placement_of(1, {0, 2, 1, 3});
  const auto worth = [&](int64_t hot, int64_t cold) {
    return worth_moving({1, 4, {hot, hot, cold, cold}}, from, to, 2);
  };
  EXPECT_TRUE(worth(3000, 2000));
  EXPECT_FALSE(worth(3, 2)) << "the same gain, from ten picks";
  EXPECT_FALSE(worth(1'030'000, 970'000)) << "3% does not pay for half of the slots";
  EXPECT_TRUE(worth(1'040'000, 960'000));
  EXPECT_FALSE(worth(0, 0));
}

TEST(Rebalancing, TakesAsManyLayersAtATimeAsStagingHolds) {
  ExpertPlan plan{
      .layers = {1, 5}, .experts = 4, .target = {.blocks = 2, .slots = 4}, .rebalancing = RebalanceOptions{}};
  const Placement from = trivial_placement(6, 4, 4);
  const Placement to =
      placement_of(6, {3, 2, 1, 0, 0, 2, 1, 3, 0, 1, 2, 3, 2, 1, 0, 3, 0, 3, 2, 1, 2, 3, 0, 1});
  const auto layers = [&] {
    std::vector<std::vector<int>> all;
    for (const Chunk& chunk : cut_into_chunks(from, to, plan)) all.push_back(chunk.layers);
    return all;
  };
  EXPECT_THAT(layers(), ElementsAre(ElementsAre(1, 3), ElementsAre(4), ElementsAre(5)));
  plan.rebalancing = RebalanceOptions{.layers_per_chunk = 1};
  EXPECT_EQ(layers().size(), 4U);
}

// Three nodes of three ranks, with two slots each.
TEST(StaticChoice, TakesItsOwnReplicaThenItsNodesAndOtherwiseEvensOut) {
  const std::vector<SlotId> replicas = {SlotId{0}, SlotId{3}, SlotId{8}};
  std::vector<int> chosen;
  for (int rank = 0; rank < 9; ++rank)
    chosen.push_back(static_cast<int>(fixed_replica(replicas, {.groups = 9, .nodes = 3}, 2, rank)));
  EXPECT_THAT(chosen, ElementsAre(0, 3, 0, 8, 8, 8, 3, 0, 3));
}

}  // namespace
}  // namespace baleen::test
