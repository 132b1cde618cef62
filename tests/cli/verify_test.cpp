#include "cli/verify.h"

#include <future>

#include "checkpoint/checkpoints.h"
#include "ops/forwarding_backend.h"
#include "server/server.h"
#include "text/matchers.h"

namespace baleen {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Which weight one rank's back end packs wrongly: the `index`th of its kind, from 0.
struct Plant {
  enum Kind : uint8_t { kAttention, kExperts, kTable };

  int rank = -1;
  Kind kind = kAttention;
  int index = 0;
};

class FaultyBackend final : public ForwardingBackend {
 public:
  FaultyBackend(std::unique_ptr<Backend> inner, const Plant& plant)
      : ForwardingBackend(std::move(inner)), plant_(plant) {}

  std::unique_ptr<PackedLatent> pack_latent(const LatentShape& shape, const WeightSource& up) override {
    return inner_->pack_latent(shape, is_due(Plant::kAttention) ? damaged(up) : up);
  }
  std::unique_ptr<PackedMatrix> pack_matrix(const WeightSource& source) override {
    return inner_->pack_matrix(source.shape.rows == kVocabulary && is_due(Plant::kTable) ? damaged(source)
                                                                                         : source);
  }
  std::unique_ptr<PackedMlps> pack_mlps(std::span<const MlpSource> sources) override {
    std::vector<MlpSource> all(sources.begin(), sources.end());
    if (all.size() > 1 && is_due(Plant::kExperts)) {
      for (MlpSource& mlp : all) mlp.down = damaged(mlp.down);
    }
    return inner_->pack_mlps(all);
  }

 private:
  static constexpr int kVocabulary = 512;

  bool is_due(Plant::Kind kind) { return kind == plant_.kind && seen_++ == plant_.index; }

  // Flips the last bit of each BF16 value.
  static WeightSource damaged(const WeightSource& source) {
    return {source.shape, [source](int first, int rows, void* out) {
              source.read_rows(first, rows, out);
              for (int i = 0; i < rows * source.shape.cols; ++i) static_cast<uint16_t*>(out)[i] ^= 1;
            }};
  }

  Plant plant_;
  int seen_ = 0;
};

class Verify : public testing::Test {
 protected:
  ModelOptions options(const Layout& layout) const {
    return {.model = tiny_model_folder("v3_wide"),
            .config_overrides = R"({"moe_intermediate_size": 64, "n_routed_experts": 32})",
            .dummy_weights = true,
            .device = DeviceChoice::kCpu,
            .threads = 1,
            .engine = {.max_model_len = 256,
                       .max_num_batched_tokens = 64,
                       .kv_cache_tokens = 1024,
                       .watchdog_seconds = 60,
                       .layout = layout,
                       .low_latency_rows = 16,
                       .dual_batch = true,
                       .dual_batch_decode_rows = 4,
                       .dual_batch_prefill_rows = 32}};
  }

  // Only the layout has the fault, and not its reference.
  void run(const ModelOptions& given, const Plant& plant = {}) {
    const auto open = [&](const ModelOptions& asked, Range ranks, const Log& log) {
      Backends backends = open_backends(asked, ranks, log);
      if (asked.engine.layout == given.engine.layout && ranks.holds(plant.rank)) {
        auto& backend = backends[plant.rank - ranks.first];
        backend = std::make_unique<FaultyBackend>(std::move(backend), plant);
      }
      return backends;
    };
    verify(given, quiet_, open, [&](const Verdict& found) { verdict_ = found; });
  }

  const Log quiet_{{.level = LogLevel::kOff}};
  Verdict verdict_;
};

TEST(ReferenceLayout, KeepsTheSlicingOnTheFewestRanksAndNodes) {
  EXPECT_EQ(reference_layout({32, 1, 1, 4}), (Layout{1, 1, 1, 1}));
  EXPECT_EQ(reference_layout({4, 2, 1, 2}), (Layout{1, 2, 1, 1}));
  EXPECT_EQ(reference_layout({6, 2, 3, 1}), (Layout{3, 2, 3, 1}));
  EXPECT_EQ(reference_layout({2, 16, 1, 4}), (Layout{1, 16, 1, 2}));
  EXPECT_EQ(reference_layout({4, 1, 4, 2}), (Layout{4, 1, 4, 2}));
  EXPECT_EQ(reference_layout({6, 2, 3, 3}), (Layout{3, 2, 3, 3}));
}

TEST_F(Verify, ReachesEveryGroupAndKindOfStep) {
  run(options({.groups = 2, .group_size = 2, .expert_slices = 2}));
  EXPECT_TRUE(verdict_.same());
  EXPECT_EQ(verdict_.reference.layout().ranks(), 2);
  EXPECT_THAT(verdict_.unreached, IsEmpty());
  // Both members have each token but an answer's last, after each of three layers.
  EXPECT_EQ(verdict_.rows, (verdict_.tokens - verdict_.requests) * 2 * 3);
}

TEST_F(Verify, SaysWhatItCouldNotReach) {
  ModelOptions given = options({.groups = 2});
  given.engine.dual_batch_decode_rows = given.engine.dual_batch_prefill_rows = 1000;
  run(given);
  EXPECT_THAT(verdict_.unreached, ElementsAre("split low-latency steps", "split high-throughput steps"));
}

TEST_F(Verify, NamesTheLayerAndRankOfAFault) {
  for (const auto& [rank, layer] : {std::pair(3, 0), std::pair(2, 2)}) {
    EXPECT_THAT([&] { run(options({.groups = 4}), {.rank = rank, .index = layer}); },
                FailsWith(fmt::format("after layer {} on rank {},", layer, rank)));
    EXPECT_THAT(verdict_.first_layer.value().ranks, ElementsAre(rank));
    EXPECT_THAT(to_json(verdict_), HasSubstr(R"("same": false)"));
    EXPECT_THAT(to_table(verdict_), HasSubstr("DIFFERENT"));
  }
}

TEST_F(Verify, FindsWrongExpertsInTheirLayer) {
  EXPECT_THAT([&] { run(options({.groups = 2}), {.rank = 1, .kind = Plant::kExperts, .index = 1}); },
              FailsWith("after layer 2 on rank 0"));
  EXPECT_THAT(verdict_.first_layer.value().ranks, ElementsAre(0, 1));
}

TEST_F(Verify, FindsAFaultAfterTheLastLayer) {
  EXPECT_THAT([&] { run(options({.groups = 2}), {.rank = 1, .kind = Plant::kTable, .index = 1}); },
              FailsWith("on rank 1, after the last layer"));
}

TEST_F(Verify, EveryNodeHearsOfAFault) {
  const uint16_t port = Server({.port = 0, .handle_signals = false}, quiet_).port();
  const auto node = [&](int index) {
    ModelOptions given = options({.groups = 4, .nodes = 2});
    given.node = {.index = index, .port = port, .meeting_seconds = 60};
    EXPECT_THAT([&] { run(given, {.rank = 3, .index = 1}); }, FailsWith("after layer 1 on rank 3,"));
  };
  const auto second = std::async(std::launch::async, node, 1);
  node(0);
}

TEST(Judge, ATokenThatOnlyTheReferenceDraftedIsNoFault) {
  const Trial trial{{Request{.prompt = {7}, .max_tokens = 2}}};
  const TrialRun drafted{.answers = {Update{.tokens = {{.token = 1}, {.token = 2}}}}, .rows = {RowDigest{}}};
  TrialRun plain = drafted;
  plain.rows.push_back({.position = 1});
  const StepPlan steps{.drafts = 1};
  EXPECT_TRUE(judge(steps, steps, trial, {plain, plain, drafted}).same());
  EXPECT_THAT([&] { judge({}, {}, trial, {plain, plain, drafted}); }, FailsWith("no trace"));
}

TEST(Judge, AFaultThatTracingHidesIsStillADifference) {
  const Trial trial{{Request{.prompt = {7}, .max_tokens = 1}}};
  const TrialRun right{.answers = {Update{.tokens = {{.token = 1, .logprob = 0.0F}}}}, .rows = {RowDigest{}}};
  TrialRun wrong = right;
  wrong.answers[0].tokens[0].logprob = -0.0F;
  EXPECT_TRUE(judge({}, {}, trial, {right, right, right}).same());
  const Verdict verdict = judge({}, {}, trial, {.served = wrong, .traced = right, .reference = right});
  EXPECT_FALSE(verdict.same());
  EXPECT_THAT(summary(verdict), HasSubstr("only in steps that are not traced"));
}

}  // namespace
}  // namespace baleen
