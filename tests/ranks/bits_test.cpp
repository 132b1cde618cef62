// The promise, across ranks: with the same slicing, no layout, mode or overlap changes a bit.

#include <gtest/gtest.h>

#include <map>
#include <set>

#include "engine/requests.h"
#include "ranks/cluster.h"
#include "request/complete.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

using Mode = std::optional<ExchangeMode>;
constexpr ExchangeMode kLow = ExchangeMode::kLowLatency;
constexpr ExchangeMode kHigh = ExchangeMode::kHighThroughput;

// Of 32 groups, some then have two rows to split.
constexpr int kRequests = 40;

class RankBits : public BackendTest {
 protected:
  // Computes what is expected: eagerly, unsplit, and with every prompt whole.
  void expect_bits_of(TinyModel model, const Layout& layout = {}, int requests = kRequests,
                      ActivationMode activations = ActivationMode::kBf16) {
    model_ = std::move(model);
    activations_ = activations;
    expect_bits_of(layout, make_requests(requests, model_.config.vocabulary));
  }
  // What is expected is computed without them.
  void expect_bits_with_drafts(std::string_view name, int drafts, const Layout& layout = {}, int count = 12) {
    model_ = TinyModel(name);
    std::vector<Request> requests = make_requests(count, model_.config.vocabulary);
    make_guessable(requests);
    expect_bits_of(layout, std::move(requests));
    ask_for_drafts(model_.config, drafts);
  }
  void expect_bits_of(const Layout& layout, std::vector<Request> requests) {
    requests_ = std::move(requests);
    EngineOptions plain = options(layout);
    plain.max_num_batched_tokens = 512;
    plain.prefix_caching = plain.overlap_scheduling = plain.graphs = plain.dual_batch = false;
    expected_ = complete(Cluster(GetParam(), model_, plain, {.graphs = false}).engine(), requests_);
  }

  EngineOptions options(const Layout& layout, Mode mode = {}) const {
    EngineOptions chosen = small_steps(layout);
    chosen.activations = activations_;
    chosen.fp8_cache = fp8_cache_;
    chosen.exchange_mode = mode;
    chosen.dual_batch = true;
    return chosen;
  }

  // Returns the kinds of step that served the requests.
  std::set<StepKind> check(Engine& engine) {
    engine.flush_prefix_cache();
    std::map<StepKind, int64_t> before = engine.stats().step_kinds;
    results_ = complete(engine, requests_);
    EXPECT_EQ(first_difference(results_, expected_), "");
    EXPECT_EQ(engine.stats().used_pages, 0);
    std::set<StepKind> kinds;
    for (const auto& [kind, count] : engine.stats().step_kinds) {
      if (count > before[kind]) kinds.insert(kind);
    }
    return kinds;
  }

  // With overlap and without, and sees to it that the steps were what that says.
  void check(const Layout& layout, Mode mode) {
    SCOPED_TRACE(fmt::format("{} groups of {}, {} slices, {} nodes, {}", layout.groups, layout.group_size,
                             layout.expert_slices, layout.nodes, mode ? name_of(*mode) : "auto"));
    Cluster cluster(GetParam(), model_, options(layout, mode), {.graphs = mode != kHigh});
    for (const bool split : {true, false}) {
      SCOPED_TRACE(split ? "with overlap" : "without overlap");
      cluster.engine().restrict_steps({.split = split});
      const std::set<StepKind> kinds = check(cluster.engine());
      EXPECT_TRUE(kinds.contains({mode.value_or(kHigh), split, false}));
      EXPECT_EQ(kinds.contains({kLow, split, true}), mode != kHigh);
      for (const StepKind& kind : kinds)
        EXPECT_TRUE((!mode || kind.exchange == mode) && (split || !kind.split));
    }
  }

  void check_every_mode(const Layout& layout) {
    for (const Mode mode : {Mode(kLow), Mode(kHigh), Mode()}) check(layout, mode);
  }

  TinyModel model_{"v3_wide", kNarrow};
  ActivationMode activations_ = ActivationMode::kBf16;
  bool fp8_cache_ = false;
  std::vector<Request> requests_;
  std::vector<Update> expected_;
  std::vector<Update> results_;
};

TEST_P(RankBits, TwoAndEightExpertRanks) {
  expect_bits_of(TinyModel("v3_wide", kNarrow));
  check_every_mode({.groups = 2});
  check_every_mode({.groups = 8});
}

TEST_P(RankBits, SixteenAndThirtyTwoExpertRanks) {
  expect_bits_of(TinyModel("v3_wide", kNarrow));
  check_every_mode({.groups = 16});
  check_every_mode({.groups = 32});
}

TEST_P(RankBits, TwoNodesOfFour) {
  expect_bits_of(TinyModel("v3_wide", kNarrow));
  check_every_mode({.groups = 8, .nodes = 2});
}

TEST_P(RankBits, AttentionApartFromExperts) {
  expect_bits_of(TinyModel("v3_wide", kNarrow), {}, 16);
  check_every_mode({.groups = 1, .nodes = 2, .ffn_ranks = 1, .ffn_nodes = 1});
  check_every_mode({.groups = 4, .nodes = 2, .ffn_ranks = 2, .ffn_nodes = 1});
  check_every_mode({.groups = 3, .nodes = 3, .ffn_ranks = 4, .ffn_nodes = 2});
  check_every_mode({.groups = 4, .nodes = 3, .ffn_ranks = 3, .ffn_nodes = 1});
}

TEST_P(RankBits, SlicedAttentionApartFromSlicedExperts) {
  expect_bits_of(TinyModel("v2_lite"), {.group_size = 2, .expert_slices = 2}, 12);
  check_every_mode({.group_size = 2, .expert_slices = 2, .nodes = 2, .ffn_ranks = 4, .ffn_nodes = 1});
  check_every_mode(
      {.groups = 2, .group_size = 2, .expert_slices = 2, .nodes = 4, .ffn_ranks = 2, .ffn_nodes = 2});
}

TEST_P(RankBits, FourNodesOfEight) {
  expect_bits_of(TinyModel("v3_wide", kNarrow));
  check_every_mode({.groups = 32, .nodes = 4});
}

TEST_P(RankBits, Fp8Dispatch) {
  expect_bits_of(TinyModel("v3_wide_fp8", R"({"num_attention_heads": 1, "moe_intermediate_size": 128})"), {},
                 16, ActivationMode::kFp8);
  check({.groups = 8, .nodes = 2}, {});
}

// The experts' 96 channels are cut into 64 and 32.
TEST_P(RankBits, QuantizedExpertsWholeAndSlicedWithAnFp8Cache) {
  fp8_cache_ = true;
  for (const auto& [model, activations] : {std::pair{"v3_int8", ActivationMode::kAuto},
                                           {"v3_int4", ActivationMode::kBf16},
                                           {"v3_mxfp4", ActivationMode::kFp8}}) {
    SCOPED_TRACE(model);
    expect_bits_of(TinyModel(model), {}, 8, activations);
    check({.groups = 4, .nodes = 2}, {});
    expect_bits_of(TinyModel(model), {.group_size = 2, .expert_slices = 2}, 8, activations);
    check({.groups = 2, .group_size = 2, .expert_slices = 2}, {});
  }
}

TEST_P(RankBits, SlicedLayoutsEqualTheFewestRanksWithTheirSlicing) {
  const std::pair<Layout, Layout> pairs[] = {
      {{.group_size = 2}, {.groups = 4, .group_size = 2, .nodes = 2}},
      {{.group_size = 2, .expert_slices = 2}, {.groups = 2, .group_size = 2, .expert_slices = 2}},
      {{.group_size = 4, .expert_slices = 4}, {.group_size = 4, .expert_slices = 4, .nodes = 2}},
      {{.groups = 2, .expert_slices = 2}, {.groups = 4, .expert_slices = 2, .nodes = 4}}};
  for (const auto& [fewest, layout] : pairs) {
    expect_bits_of(TinyModel("v3_wide", R"({"num_attention_heads": 4, "moe_intermediate_size": 128})"),
                   fewest, 12);
    check(layout, {});
  }
}

TEST_P(RankBits, ADenseModelsGroupsExchangeOnlyWithinThemselves) {
  expect_bits_of(
      TinyModel("llama", R"({"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64})"),
      {.group_size = 2}, 12);
  Cluster cluster(GetParam(), model_, options({.groups = 2, .group_size = 2, .nodes = 2}));
  EXPECT_EQ(check(cluster.engine()), (std::set<StepKind>{{}, {.graph = true}}));
  EXPECT_EQ(cluster.engine().traffic().share_bytes, 0);
}

TEST_P(RankBits, OneRequestBesideSevenIdleGroups) {
  expect_bits_of(TinyModel("v3_wide", kNarrow), {}, 1);
  EngineOptions unsplit = options({.groups = 8});
  unsplit.dual_batch = false;
  Cluster cluster(GetParam(), model_, unsplit);
  EXPECT_TRUE(check(cluster.engine()).contains({kLow, false, true}));
  const ServiceStats stats = cluster.engine().stats();
  EXPECT_EQ(stats.steps, stats.groups[0].steps);
}

TEST_P(RankBits, DraftsUnderOverlapAndGraphs) {
  expect_bits_with_drafts("v3", 3);
  check_every_mode({.groups = 2});
  check({.groups = 2, .nodes = 2, .ffn_ranks = 2, .ffn_nodes = 1}, {});
  expect_bits_with_drafts("v3", 2, {.group_size = 2});
  check({.groups = 2, .group_size = 2, .nodes = 2}, {});
}

TEST_P(RankBits, DraftsBesideSevenIdleGroups) {
  expect_bits_with_drafts("v3", 3, {}, 1);
  Cluster cluster(GetParam(), model_, options({.groups = 8}));
  check(cluster.engine());
  EXPECT_GT(cluster.engine().stats().drafts.tokens, 0);
}

TEST_P(RankBits, V32WithAttentionApartFromExperts) {
  expect_bits_of(TinyModel("v32"), {}, 12, ActivationMode::kFp8);
  check_every_mode({.groups = 2, .nodes = 2, .ffn_ranks = 2, .ffn_nodes = 1});
  expect_bits_with_drafts("v32", 1, {.group_size = 2});
  check({.groups = 2, .group_size = 2}, {});
}

// Tokens must reach the layers that look their experts up, in every layout.
TEST_P(RankBits, V4) {
  expect_bits_of(TinyModel("v4"), {}, 12);
  check_every_mode({.groups = 4, .nodes = 2});
  expect_bits_with_drafts("v4", 3, {.group_size = 2});
  check({.groups = 2, .group_size = 2}, {});
  check({.group_size = 2, .nodes = 2, .ffn_ranks = 2, .ffn_nodes = 1}, {});
}

TEST_P(RankBits, GptOss) {
  expect_bits_of(TinyModel("gpt_oss"), {}, 12);
  check_every_mode({.groups = 2, .nodes = 2, .ffn_ranks = 2, .ffn_nodes = 1});
  expect_bits_of(TinyModel("gpt_oss"), {.group_size = 2, .expert_slices = 2}, 12);
  check({.groups = 2, .group_size = 2, .expert_slices = 2}, {});
}

TEST_P(RankBits, APromptShorterThanItsGroup) {
  model_ = TinyModel("v3_wide", R"({"moe_intermediate_size": 32})");
  expect_bits_of({.group_size = 4},
                 {{.prompt = {7, 8}, .max_tokens = 3, .logprobs = 1, .prompt_logprobs = 1}});
  for (const ExchangeMode mode : {kLow, kHigh}) {
    EngineOptions eager_to_split = options({.groups = 2, .group_size = 4}, mode);
    eager_to_split.dual_batch_prefill_rows = 2;
    EXPECT_TRUE(check(Cluster(GetParam(), model_, eager_to_split).engine()).contains({mode, true, false}));
  }
}

// Group 0 has the first and the third, in one step of 101 + 5 rows that is cut at 53. The third's own rows
// are in the second lane, and they read prefix pages that each lane writes a part of.
TEST_P(RankBits, ACutInsideALongPromptAtAnOddOffset) {
  Request first = make_requests(1, model_.config.vocabulary)[0];
  first.prompt.resize(101);
  Request third = first;
  third.prompt.back() = 2;
  expect_bits_of({}, {first, {.prompt = {5}, .logprobs = 0}, third});
  Cluster cluster(GetParam(), model_, options({.groups = 2}));
  check(cluster.engine());
  EXPECT_EQ(results_[2].cached_tokens, 96);
  EXPECT_EQ(count_steps(cluster.engine(), [](const StepKind& kind) { return kind == StepKind{kHigh, true}; }),
            1);
}

TEST_P(RankBits, PreemptionAndPrefixHitsUnderOverlap) {
  expect_bits_of(TinyModel("v3_wide", R"({"num_attention_heads": 2, "moe_intermediate_size": 32})"),
                 {.group_size = 2}, 24);
  EngineOptions tight = options({.groups = 2, .group_size = 2, .nodes = 2});
  tight.max_num_seqs = 12;
  tight.page_size = 2;
  tight.kv_cache_tokens = 300;
  Cluster cluster(GetParam(), model_, tight);
  EXPECT_TRUE(check(cluster.engine()).contains({kLow, true, true}));
  EXPECT_GT(cluster.engine().stats().preemptions, 1);

  cluster.start(model_, options(tight.layout));
  check(cluster.engine());
  results_ = complete(cluster.engine(), requests_);
  EXPECT_EQ(first_difference(results_, expected_), "");
  EXPECT_EQ(results_[0].cached_tokens, 256);
}

TEST_P(RankBits, ADispatchLimitBelowThePromptBoundsTheStepsAndDropsNothing) {
  expect_bits_of(TinyModel("v3_wide", kNarrow), {}, 1);
  EngineOptions limited = options({.groups = 2}, kLow);
  limited.low_latency_rows = 7;
  Cluster cluster(GetParam(), model_, limited);
  check(cluster.engine());
  EXPECT_EQ(count_steps(cluster.engine(), [](const StepKind& kind) { return !kind.graph; }),
            ceil_div(std::ssize(requests_[0].prompt), 7));
}

TEST_P(RankBits, EveryRankOfEveryNodeTracesEveryRow) {
  model_ = TinyModel("v3_wide", R"({"num_attention_heads": 2, "moe_intermediate_size": 32})");
  const std::vector<Request> requests = make_requests(3, model_.config.vocabulary);
  // By request, position, layer and member.
  using Trace = std::map<std::tuple<RequestId, int, int, int>, uint64_t>;
  std::set<int> ranks;
  const auto trace = [&](const Layout& layout) {
    Trace rows;
    Cluster cluster(GetParam(), model_, options(layout));
    cluster.engine().observe_layers([&](std::span<const RowDigest> digests) {
      for (const auto& [request, position, layer, rank, digest] : digests) {
        rows[{request, position, layer, layout.member_of(rank)}] = digest;
        ranks.insert(rank);
      }
    });
    complete(cluster.engine(), requests);
    return rows;
  };
  const Trace fewest = trace({.group_size = 2});
  EXPECT_TRUE(trace({.groups = 2, .group_size = 2, .nodes = 4}) == fewest);
  EXPECT_EQ(ranks.size(), 4U);

  size_t positions = 0;
  for (const Request& request : requests) positions += request.prompt.size() + request.max_tokens - 1;
  std::set<uint64_t> distinct;
  for (const auto& [row, digest] : fewest) distinct.insert(digest);
  EXPECT_EQ(fewest.size(), positions * model_.config.layers * 2);
  EXPECT_EQ(distinct.size(), fewest.size() / 2) << "members agree, and nothing else does";
}

BALEEN_ON_TUNED_BACKENDS(RankBits);

// What a GPU does with more than 8 ranks, on any machine.
using TurnBits = RankBits;

TEST_P(TurnBits, SixteenRanksOnOneStreamInOneNodeAndTwo) {
  expect_bits_of(TinyModel("v3_wide", kNarrow));
  check({.groups = 16}, {});
  check({.groups = 16, .nodes = 2}, {});
}

BALEEN_ON_BACKENDS(TurnBits, std::vector<std::string>{"turns"});

}  // namespace
}  // namespace baleen::test
