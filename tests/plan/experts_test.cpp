// The first placement, and what is refused.

#include <set>

#include "checkpoint/checkpoints.h"
#include "checkpoint/failure.h"
#include "placement/files.h"
#include "plan/expert_plan.h"

namespace baleen {
namespace {

// A dense layer, two with 16 experts in 4 groups, and a draft layer.
Placement place(const ExpertOptions& options, const Layout& layout = {.groups = 4}) {
  const ModelConfig config =
      tiny_config("v3_int8", R"({"num_hidden_layers": 3, "num_nextn_predict_layers": 1})");
  return first_placement(options, plan_experts(options, config, layout));
}

std::vector<int> ids_of(const Placement& placement, int layer) {
  std::vector<int> ids;
  for (const ExpertId id : placement[layer]) ids.push_back(static_cast<int>(id));
  return ids;
}

ExpertOptions from(ExpertFile file, std::optional<int> redundant = {}) {
  file.origin = "loads.json";
  return {.redundant = redundant, .file = std::make_shared<ExpertFile>(std::move(file))};
}

TEST(FirstPlacement, FollowsItsStrategy) {
  using Ids = std::vector<int>;
  EXPECT_EQ(ids_of(place({}, {.groups = 3}), 1),
            (Ids{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, -1, 11, 12, 13, 14, 15, -1}));
  EXPECT_EQ(ids_of(place({.redundant = 4, .first = FirstPlacement::kRoundRobin}), 2),
            (Ids{0, 4, 8, 12, 1, 1, 5, 9, 13, 2, 2, 6, 10, 14, 3, 3, 7, 11, 15, 4}));
  EXPECT_EQ(place({.redundant = 4, .first = FirstPlacement::kTrivial}), trivial_placement(3, 16, 20));
}

TEST(FirstPlacement, KeepsGroupsOnNodesByDefault) {
  const std::vector<int> ids = ids_of(place({.redundant = 4}, {.groups = 4, .nodes = 2}), 1);
  std::set<std::pair<int, int>> groups_and_nodes;
  for (int slot = 0; slot < 20; ++slot) groups_and_nodes.emplace(ids[slot] / 4, slot / 10);
  EXPECT_EQ(groups_and_nodes.size(), 4U);
}

TEST(FirstPlacement, TakesAFileWithOrWithoutARowForTheDraftLayer) {
  for (const int rows : {3, 4}) {
    Placement placement = trivial_placement(rows, 16, 24);
    std::ranges::fill(placement[0], ExpertId::kNone);
    EXPECT_EQ(place(from({.placement = placement})), trivial_placement(3, 16, 24));

    auto counts = Counts::filled(rows, 16);
    counts[2][9] = 1000;
    const Placement balanced = place(from({.counts = counts}, 4));
    EXPECT_GE(std::ranges::count(balanced[2], ExpertId{9}), 4);
    check_placement(balanced, 1, 16, 20, "the result");
  }
}

TEST(FirstPlacement, RefusesWhatDoesNotSuitTheModel) {
  const auto expect_refusal = [](const ExpertOptions& options, const std::vector<std::string>& parts) {
    expect_error([&] { place(options); }, parts);
  };
  expect_refusal({.redundant = 6}, {"do not divide among 4", "--ep-num-redundant-experts 4 or 8"});
  expect_refusal({.redundant = -4}, {"--ep-num-redundant-experts"});
  expect_refusal(from({.placement = trivial_placement(2, 16, 16)}), {"loads.json has 2 rows", "3 layers"});
  expect_refusal(from({.placement = trivial_placement(5, 16, 16)}), {"loads.json has 5 rows"});
  expect_refusal(from({.placement = trivial_placement(3, 16, 18)}), {"2 redundant ones in loads.json"});
  expect_refusal(from({.placement = trivial_placement(3, 16, 20)}, 8), {"20 slots"});
  expect_refusal(from({.placement = trivial_placement(3, 17, 20)}), {"layer 1, slot 16"});
  expect_refusal(from({.counts = Counts::filled(3, 8)}), {"counts for 8 experts"});
  expect_refusal({.rebalancing = {{.interval_steps = 0}}}, {"--eplb-rebalance-num-iterations"});
  expect_refusal({.recorder = RecorderMode::kStat, .recorder_steps = 0}, {"buffer-size"});
  expect_error([] { plan_experts({.recorder = RecorderMode::kStat}, tiny_config("llama"), {}); },
               {"with experts"});
}

TEST(Recorder, KeepsNoMoreStepsThanADumpCanHold) {
  const ModelConfig config = load_config("bench/deepseek-v3");
  const auto steps = [&](RecorderMode mode, int asked) {
    return plan_experts({.redundant = 32, .recorder = mode, .recorder_steps = asked}, config, {.groups = 32})
        .recorder_steps;
  };
  EXPECT_EQ(steps(RecorderMode::kStat, 1000), 1000);
  EXPECT_EQ(steps(RecorderMode::kStat, 100'000), 9039);
  EXPECT_EQ(steps(RecorderMode::kStat, ExpertOptions::kAllSteps), 0);
  EXPECT_EQ(steps(RecorderMode::kPerPass, ExpertOptions::kAllSteps), 251);
}

TEST(FirstPlacement, HasNothingToDoWhereOneBlockHoldsEveryExpert) {
  const ExpertOptions options{.redundant = 5, .rebalancing = RebalanceOptions{}};
  const ExpertPlan plan =
      plan_experts(options, tiny_config("v3_int8"), {.group_size = 2, .expert_slices = 2});
  EXPECT_EQ(plan.target.slots, 16);
  EXPECT_FALSE(plan.counts());
  EXPECT_THAT(describe_experts(options, plan), testing::HasSubstr("no effect"));
}

}  // namespace
}  // namespace baleen
