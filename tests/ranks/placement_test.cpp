// Where experts are, and their moving, never changes a bit.

#include <gmock/gmock.h>

#include <atomic>
#include <numeric>

#include "engine/requests.h"
#include "ops/forwarding_stream.h"
#include "placement/files.h"
#include "ranks/experts.h"
#include "request/complete.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

using testing::HasSubstr;
using Mode = std::optional<ExchangeMode>;
constexpr int kRedundant = 8;
constexpr RebalanceOptions kOnlyWhenTold = {.interval_steps = 1 << 20};

// Every expert goes to the next block.
Placement rotated(Placement placement, int blocks) {
  for (int layer = 0; layer < placement.layers; ++layer)
    std::ranges::rotate(placement[layer], placement[layer].end() - placement.width / blocks);
  return placement;
}

class Placing : public BackendTest {
 protected:
  // On the fewest ranks with this slicing.
  void expect_bits_of(TinyModel model, int slices = 1, ActivationMode activations = ActivationMode::kAuto) {
    model_ = std::move(model);
    activations_ = activations;
    requests_ = make_requests(12, model_.config.vocabulary);
    EngineOptions plain = small_steps({.groups = slices, .expert_slices = slices});
    plain.activations = activations;
    expected_ = complete(Cluster(GetParam(), model_, plain).engine(), requests_);
  }

  EngineOptions options(const Layout& layout, Mode mode = {}) const {
    EngineOptions chosen = small_steps(layout);
    chosen.activations = activations_;
    chosen.exchange_mode = mode;
    chosen.dual_batch = true;
    chosen.experts.file = std::make_shared<ExpertFile>(
        ExpertFile{"a test", random_placement(model_.config, kRedundant, layout.ranks())});
    return chosen;
  }

  EngineOptions movable(const Layout& layout, Mode mode = {}) const {
    EngineOptions chosen = options(layout, mode);
    chosen.experts.rebalancing = kOnlyWhenTold;
    return chosen;
  }

  void expect_same(Engine& engine, const char* when) {
    engine.flush_prefix_cache();
    EXPECT_EQ(first_difference(complete(engine, requests_), expected_), "") << when;
  }

  // Requests keep coming until the move has ended.
  void move_under_load(Engine& engine, const Placement& target) {
    ExpertService& experts = *engine.experts();
    const int64_t rebalances = experts.stats().rebalances;
    engine.flush_prefix_cache();
    std::vector<Pending> pending = submit(engine, requests_);
    experts.move(target);
    std::vector<Update> results;
    for (Pending& each : pending) results.push_back(each.result.get());
    for (size_t i = 0; i < results.size(); ++i) EXPECT_EQ(results[i].tokens, expected_[i].tokens) << i;
    ASSERT_TRUE(eventually([&] {
      expect_same(engine, "during the move");
      return !experts.stats().moving;
    }));
    EXPECT_EQ(experts.stats().rebalances, rebalances + 1);
    for (int layer = model_.config.dense_layers; layer < target.layers; ++layer)
      EXPECT_TRUE(std::ranges::equal(experts.placement()[layer], target[layer])) << layer;
    expect_same(engine, "after the move");
  }

  void move_every_expert(const EngineOptions& chosen, bool graphs = true) {
    const Layout& layout = chosen.layout;
    SCOPED_TRACE(
        fmt::format("{} ranks, {} slices, {} nodes", layout.ranks(), layout.expert_slices, layout.nodes));
    Cluster cluster(GetParam(), model_, chosen, {.graphs = graphs});
    Engine& engine = cluster.engine();
    expect_same(engine, "before the move");
    move_under_load(engine, rotated(engine.experts()->placement(), layout.blocks()));
    move_under_load(engine, random_placement(model_.config, kRedundant, 99));
    EXPECT_EQ(count_steps(engine, [](const StepKind& kind) { return kind.graph; }) > 0, graphs);
  }

  TinyModel model_{"v3_wide", kFewExperts};
  ActivationMode activations_ = ActivationMode::kAuto;
  std::vector<Request> requests_;
  std::vector<Update> expected_;
};

TEST_P(Placing, ReplicasChangeNoBitWithEitherChoiceInAnyMode) {
  expect_bits_of(TinyModel("v3_wide", kFewExperts));
  for (const ReplicaChoice choice : {ReplicaChoice::kDynamic, ReplicaChoice::kStatic}) {
    for (const ExchangeMode mode : {ExchangeMode::kLowLatency, ExchangeMode::kHighThroughput}) {
      EngineOptions chosen = options({.groups = 8, .nodes = 2}, mode);
      chosen.experts.choice = choice;
      expect_same(Cluster(GetParam(), model_, chosen).engine(), name_of(mode));
    }
  }
}

TEST_P(Placing, NoFirstPlacementChangesABit) {
  expect_bits_of(TinyModel("v3_wide", kFewExperts));
  for (const auto& [first, groups, redundant] : {std::tuple{FirstPlacement::kLinear, 4, 4},
                                                 {FirstPlacement::kTrivial, 3, 7},
                                                 {FirstPlacement::kRoundRobin, 4, 4},
                                                 {FirstPlacement::kRoundRobin, 3, 0}}) {
    EngineOptions chosen = small_steps({.groups = groups});
    chosen.experts = {.redundant = redundant, .first = first};
    expect_same(Cluster(GetParam(), model_, chosen).engine(), "");
  }
}

TEST_P(Placing, MovingEveryExpertUnderLoadChangesNoBit) {
  expect_bits_of(TinyModel("v3_wide", kFewExperts));
  move_every_expert(movable({.groups = 4}));
  move_every_expert(movable({.groups = 4, .nodes = 2}, ExchangeMode::kHighThroughput), false);
  EngineOptions fixed = movable({.groups = 8, .nodes = 4}, ExchangeMode::kLowLatency);
  fixed.experts.choice = ReplicaChoice::kStatic;
  move_every_expert(fixed);
}

// Slices of 64 and 32 channels, each with scales of its own.
TEST_P(Placing, ScalesMoveWithTheirSlicesInEveryFormat) {
  for (const std::string_view name : {"v3_int8", "v3_int4", "v3_mxfp4", "gpt_oss"}) {
    SCOPED_TRACE(name);
    expect_bits_of(TinyModel(name), 2);
    move_every_expert(movable({.groups = 4, .expert_slices = 2, .nodes = 2}));
  }
  expect_bits_of(TinyModel("v3_fp8"), 1, ActivationMode::kFp8);
  move_every_expert(movable({.groups = 4, .nodes = 2}));
  expect_bits_of(TinyModel("granite"));
  move_every_expert(movable({.groups = 2}));
}

TEST_P(Placing, LookedUpExpertsMoveWhileADraftLayerRuns) {
  expect_bits_of(TinyModel("v4"));
  ask_for_drafts(model_.config, 2);
  move_every_expert(movable({.groups = 4, .nodes = 2}));
}

TEST_P(Placing, AnIdleServerFinishesAMoveAndCountsItsBytes) {
  expect_bits_of(TinyModel("v3_wide", kFewExperts));
  EngineOptions chosen = small_steps({.groups = 4, .nodes = 2});
  chosen.experts.rebalancing = kOnlyWhenTold;
  Cluster cluster(GetParam(), model_, chosen);
  ExpertService& experts = *cluster.engine().experts();
  experts.move(rotated(experts.placement(), 4));
  ASSERT_TRUE(eventually([&] { return !experts.stats().moving; }));
  EXPECT_EQ(cluster.engine().stats().steps, 0);
  EXPECT_EQ(experts.stats().moved_experts, 3 * 32);
  EXPECT_EQ(experts.stats().moved_bytes, 3 * 32 * (3 * 64 * 64 * 2));
  expect_same(cluster.engine(), "");

  Placement lacking = experts.placement();
  lacking[2][5] = lacking[2][6];
  EXPECT_THAT([&] { experts.move(lacking); }, testing::ThrowsMessage<Error>(HasSubstr("layer 2")));
  // Stopping does not wait for a move.
  experts.move(rotated(experts.placement(), 4));
}

// One token over and over makes the same picks.
TEST_P(Placing, SkewedLoadIsBalancedOnceAndThenLeftAlone) {
  EngineOptions chosen = small_steps({.groups = 8});
  chosen.experts = {.redundant = 32, .keep_groups_on_nodes = false, .rebalancing = {{.interval_steps = 4}}};
  chosen.prefix_caching = false;
  Cluster cluster(GetParam(), model_, chosen);
  ExpertService& experts = *cluster.engine().experts();
  const std::vector<Request> requests(8, {.prompt = std::vector<TokenId>(128, 7),
                                          .sampling = {.temperature = 0},
                                          .max_tokens = 1,
                                          .logprobs = 0});
  std::vector<Update> expected;
  const auto busiest_share = [&] {
    const Counts before = experts.stats().rows;
    const std::vector<Update> results = complete(cluster.engine(), requests);
    if (expected.empty()) expected = results;
    EXPECT_EQ(first_difference(results, expected), "");
    Counts rows;
    const auto total = [](const Counts& counts) {
      return std::reduce(counts.cells.begin(), counts.cells.end());
    };
    EXPECT_TRUE(eventually(
        [&] { return total(rows = experts.stats().rows) % (8 * 128 * 8 * 3) == 0 && rows != before; }));
    std::ranges::transform(rows.cells, before.cells, rows.cells.begin(), std::minus());
    int64_t most = 0;
    for (int layer = 1; layer < 4; ++layer) most += std::ranges::max(rows[layer]);
    return 8.0 * static_cast<double>(most) / static_cast<double>(total(rows));
  };
  EXPECT_GT(busiest_share(), 1.4);
  ASSERT_TRUE(eventually([&] { return busiest_share() > 0 && experts.stats().skipped >= 3; }));
  EXPECT_EQ(experts.stats().rebalances, 1);
  EXPECT_LT(busiest_share(), 1.2);
}

// Clears a byte of the first weights that reach the rank's staging memory.
class DamagingStream final : public ForwardingStream {
 public:
  DamagingStream(std::unique_ptr<Stream> inner, std::atomic<bool>& armed)
      : ForwardingStream(std::move(inner)), armed_(armed) {}

  void copy(void* to, const void* from, size_t bytes) override {
    inner_->copy(to, from, bytes);
    damage(to, bytes);
  }
  void upload(void* to, const void* from, size_t bytes) override {
    inner_->upload(to, from, bytes);
    damage(to, bytes);
  }

 private:
  void damage(void* to, size_t bytes) {
    if (armed_.exchange(false)) inner_->fill(static_cast<std::byte*>(to) + bytes - 1, std::byte{0}, 1);
  }

  std::atomic<bool>& armed_;
};

TEST_P(Placing, WeightsThatArriveDamagedStopTheServerBeforeTheyAreUsed) {
  for (const int nodes : {1, 2}) {
    std::atomic<bool> armed = false;
    EngineOptions chosen = small_steps({.groups = 2, .nodes = nodes});
    chosen.experts.rebalancing = kOnlyWhenTold;
    Cluster cluster(GetParam(), model_, chosen,
                    {.wrap_stream = [&](int rank, std::unique_ptr<Stream> stream) -> std::unique_ptr<Stream> {
                      if (rank == 0) return stream;
                      return std::make_unique<DamagingStream>(std::move(stream), armed);
                    }});
    ExpertService& experts = *cluster.engine().experts();
    const Placement before = experts.placement();
    armed = true;
    experts.move(rotated(before, 2));
    ASSERT_TRUE(eventually([&] { return cluster.engine().stats().failure.has_value(); }));
    EXPECT_THAT(cluster.engine().stats().failure.value_or(""),
                HasSubstr("rank 1 got damaged weights from rank 0 for expert 0 in layer 1"));
    EXPECT_EQ(experts.placement(), before);
  }
}

TEST_P(Placing, NodesWithDifferentPlacementsDoNotStart) {
  Cluster cluster(GetParam(), 2, {.vary = [](int node, EngineOptions& own) {
                    if (node == 1) own.experts.first = FirstPlacement::kRoundRobin;
                  }});
  EXPECT_THAT(cluster.try_start(model_, small_steps({.groups = 2, .nodes = 2})),
              testing::Each(HasSubstr("nodes 0 and 1 differ in where they place experts")));
}

BALEEN_ON_TUNED_BACKENDS(Placing);

// What a GPU does with more than 8 ranks.
using PlacingInTurns = Placing;
TEST_P(PlacingInTurns, MovingEveryExpertChangesNoBit) {
  expect_bits_of(TinyModel("v3_wide", kFewExperts));
  move_every_expert(movable({.groups = 10, .nodes = 2}));
}
BALEEN_ON_BACKENDS(PlacingInTurns, ([] {
                     std::vector<std::string> names = tuned_backends();
                     std::ranges::replace(names, std::string("cpu"), std::string("turns"));
                     return names;
                   }()));

}  // namespace
}  // namespace baleen::test
