#include "plan/plan.h"

#include <gmock/gmock.h>

#include "checkpoint/checkpoints.h"
#include "core/error.h"
#include "core/units.h"
#include "exchange/exchange.h"
#include "plan/allowances.h"

namespace baleen {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;

// For 256 requests of 163,840 tokens.
constexpr size_t kPageTableBytes = 10 * kMiB;

// 30 GiB of weights and 1 GiB of workspace, with a KiB of cache a token, on a device with 79 of its 80 GiB
// free.
struct Planning : testing::Test {
  Plan plan() const { return plan_memory(options, device, memory, steps(), footprint, node); }
  StepPlan steps() const { return plan_steps(options, config, device, node); }
  std::string refusal() const {
    try {
      return plan().fits() ? "accepted" : plan().shortfall;
    } catch (const Error& error) {
      return error.what();
    }
  }
  // There the staged copies of the page tables are part of the workspace too.
  void use_host() {
    device = {.host_memory = true};
    footprint.workspace_bytes = kGiB - (1 + Plan::kStagedSteps) * kPageTableBytes;
  }

  EngineOptions options;
  ModelConfig config = tiny_config("llama", R"({"max_position_embeddings": 163840})");
  DeviceTraits device{.name = "a card", .graphs = true, .fast_fp8 = true};
  MemoryUse memory{80 * kGiB, 79 * kGiB};
  NodeTraits node;
  Footprint footprint{.weights = {{30 * kGiB}}, .workspace_bytes = kGiB - kPageTableBytes, .pool = {{1024}}};
};

TEST_F(Planning, TheTwoSharesCountDifferentThings) {
  options.memory_utilization = 0.5;
  EXPECT_EQ(plan().total_bytes(), 40 * kGiB);
  options = {.static_fraction = 0.5};
  EXPECT_EQ(plan().cache_bytes(), 10 * kGiB);
  options = {.memory_utilization = 1.0};
  EXPECT_EQ(plan().total_bytes(), 79 * kGiB + kContextBytes);
}

TEST_F(Planning, TheHostGetsAModestPool) {
  use_host();
  EXPECT_EQ(plan().cache_bytes(), 2 * kGiB);
  memory.free_bytes = 32 * kGiB;
  EXPECT_EQ(plan().cache_bytes(), kGiB / 2);
  options = {.max_model_len = 100, .max_num_seqs = 2};
  EXPECT_EQ(plan().cache_tokens(), 2 * 112);
}

TEST_F(Planning, AShareOfTheHostLeavesAMargin) {
  use_host();
  memory.free_bytes = 51 * kGiB;
  options.memory_utilization = 0.9;
  EXPECT_EQ(plan().cache_bytes(), 18 * kGiB);
}

TEST_F(Planning, TheContextShrinksToThePoolUnlessItWasAskedFor) {
  options.kv_cache_tokens = 1000;
  EXPECT_EQ(plan().max_model_len, 992);
  options.max_model_len = 1000;
  EXPECT_THAT(refusal(), EndsWith("too small for a context of 1000 tokens: it holds 992"));
}

TEST_F(Planning, WhatDoesNotFitIsItemised) {
  options = {.max_model_len = 163840, .kv_cache_bytes = 49 * kGiB};
  EXPECT_THAT(refusal(), HasSubstr("the KV cache does not fit on a card"));
  memory.free_bytes = 20 * kGiB - kContextBytes;
  EXPECT_THAT(refusal(), AllOf(HasSubstr("the model does not fit"), EndsWith("20.00 GiB is free")));
  EXPECT_THAT(describe_memory(plan()),
              HasSubstr("weights 30.00 GiB, KV cache 49.00 GiB (51380224 tokens), workspace 1.00 GiB"));
}

TEST_F(Planning, AutoTakesTheLongestContextThatFits) {
  footprint.pool = {{kMiB}};
  const int longest = plan().max_model_len;
  EXPECT_THAT(describe_context(options, plan()), HasSubstr("the longest that fits, of the model's 163840"));
  options.max_model_len = longest;
  EXPECT_EQ(refusal(), "accepted");
  options.max_model_len = longest + 1;
  EXPECT_THAT(refusal(), HasSubstr(fmt::format("a context of {} tokens does not fit", longest + 1)));
}

TEST_F(Planning, RefusalsNameTheFlag) {
  const std::pair<EngineOptions, const char*> cases[] = {
      {{.activations = ActivationMode::kFp8}, "--activation-dtype fp8 needs FP8 weights"},
      {{.max_model_len = 163841}, "--max-model-len must be from 1 to 163840"},
      {{.max_num_seqs = 0}, "--max-num-seqs"},
      {{.max_num_batched_tokens = -5}, "--max-num-batched-tokens"},
      {{.page_size = 257}, "--block-size"},
      {{.kv_cache_bytes = kGiB, .kv_cache_tokens = 1000}, "--max-total-tokens"},
      {{.memory_utilization = 1.5}, "--gpu-memory-utilization"},
      {{.memory_utilization = 0.1}, "is allowed by --gpu-memory-utilization 0.1"},
      {{.prefix_caching = false, .reuse_generated_kv = true}, "--reuse-generated-kv"},
      {{.graph_sizes = {0}}, "--cudagraph-capture-sizes"},
  };
  for (const auto& [given, expected] : cases) {
    options = given;
    EXPECT_THAT(refusal(), HasSubstr(expected));
  }
}

TEST_F(Planning, GraphsCoverEveryBatchThatCanRun) {
  options.max_num_seqs = 27;
  EXPECT_THAT(plan().steps.graph_sizes, ElementsAre(1, 2, 4, 8, 16, 24, 27));
  options.graph_sizes = {64, 8, 32};
  EXPECT_THAT(plan().steps.graph_sizes, ElementsAre(8, 27));
  options.graphs = false;
  EXPECT_THAT(plan().steps.graph_sizes, ElementsAre());
}

TEST_F(Planning, Fp8ActivationsAreChosenOnlyWhereTheyAreFaster) {
  EXPECT_FALSE(plan().steps.fp8_activations());
  config.formats.dtypes.fill(DType::kFp8);
  EXPECT_TRUE(plan().steps.fp8_activations());
  device.fast_fp8 = false;
  EXPECT_FALSE(plan().steps.fp8_activations());
}

// V3 on 8 ranks, each with its own requests and whole experts.
struct PlanningRanks : Planning {
  PlanningRanks() {
    config = load_config("bench/deepseek-v3");
    options.layout = {.groups = 8};
  }
  std::string refusal_of(const Layout& layout) {
    options.layout = layout;
    return refusal();
  }
  std::string exchange_line() const { return describe_exchange(options, steps()); }
};

TEST_F(PlanningRanks, ARefusedLayoutComesWithOnesThatWork) {
  EXPECT_EQ(refusal_of({.group_size = 3}), "tp=3 does not divide 128 attention heads; use 2, 4 or 8");
  EXPECT_EQ(refusal_of({.groups = 8, .nodes = 3}), "--nnodes=3 does not divide 8 ranks; use 2, 4 or 8");
  EXPECT_THAT(refusal_of({.groups = 3, .group_size = 4, .nodes = 2}),
              AllOf(HasSubstr("--nnodes=2 puts 6 ranks on a node"), EndsWith("use 3, 6 or 12")));
  EXPECT_THAT(refusal_of({.groups = 32, .expert_slices = 32}),
              AllOf(HasSubstr("ep=1 slices each expert over 32 ranks"), HasSubstr("only 16 pieces of 128"),
                    EndsWith("use 2, 4 or 8, or --enable-expert-parallel")));
  EXPECT_THAT(refusal_of({.groups = 8, .expert_slices = 3}), HasSubstr("does not divide 8 ranks"));
  EXPECT_THAT(refusal_of({.groups = 129, .group_size = 2}), HasSubstr("from 1 to 256 ranks"));
  EXPECT_THAT(refusal_of({.groups = 1 << 16, .group_size = 1 << 16}), HasSubstr("from 1 to 256 ranks"));
  EXPECT_THAT(refusal_of({.groups = 0}), HasSubstr("dp=0"));
  EXPECT_THAT(refusal_of({.nodes = 0}), HasSubstr("--nnodes"));
  EXPECT_EQ(refusal_of({.groups = 144, .nodes = 18}), "accepted");
  EXPECT_EQ(refusal_of({.groups = 2, .group_size = 16, .nodes = 4}), "accepted");

  config.layers = 256;
  EXPECT_THAT(refusal_of({.groups = 2}), HasSubstr("may have 255 layers"));
  EXPECT_EQ(refusal_of({}), "accepted");
}

TEST_F(PlanningRanks, ASmallModelSetsItsOwnLimits) {
  config = tiny_config("granite");
  EXPECT_EQ(refusal_of({.groups = 32}), "ep=32 is more than the 16 experts; use 16");
  EXPECT_THAT(refusal_of({.groups = 64}), EndsWith("use another number of ranks"));
  config = tiny_config("llama_f16",
                       R"({"num_attention_heads": 12, "num_key_value_heads": 4, "vocab_size": 4096})");
  EXPECT_EQ(refusal_of({.group_size = 6}),
            "tp=6 neither divides 4 KV heads nor is a multiple of them; use 2, 4 or 12");
  config = tiny_config("llama");
  config.formats.dtypes.fill(DType::kFp8);
  EXPECT_THAT(refusal_of({.group_size = 3}), EndsWith("cuts the FP8 blocks of 128; use 1"));
}

TEST_F(PlanningRanks, AutoCapturesWhatLowLatencyHolds) {
  EXPECT_EQ(steps().exchange.low_latency_rows, 128);
  EXPECT_EQ(steps().exchange.high_throughput_rows, 8192);
  EXPECT_EQ(steps().max_running, 256);
  EXPECT_EQ(steps().graph_sizes.back(), 128);
  EXPECT_THAT(exchange_line(), HasSubstr("auto: low-latency for steps of up to 128 tokens a rank"));

  options.layout = {.groups = 2, .group_size = 4};
  options.max_num_batched_tokens = 509;
  EXPECT_EQ(steps().exchange.high_throughput_rows, 0);
  EXPECT_EQ(steps().graph_sizes.back(), 256);
  EXPECT_THAT(exchange_line(), HasSubstr("because no step has more than 128 tokens"));
  options.max_num_batched_tokens = 513;
  EXPECT_EQ(steps().exchange.high_throughput_rows, 129);
}

TEST_F(PlanningRanks, LowLatencyBoundsTheStep) {
  options = {.max_num_batched_tokens = 32768,
             .layout = {.groups = 4, .group_size = 2},
             .exchange_mode = ExchangeMode::kLowLatency,
             .low_latency_rows = 32};
  EXPECT_EQ(steps().limits.rows, 64);
  EXPECT_EQ(steps().max_running, 64);
  EXPECT_EQ(steps().exchange.logit_rows, 64);
  EXPECT_EQ(steps().exchange.high_throughput_rows, 0);
  EXPECT_THAT(exchange_line(), HasSubstr("low-latency as asked"));
  options.low_latency_rows = 0;
  EXPECT_THAT(refusal(), HasSubstr("SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"));
}

TEST_F(PlanningRanks, HighThroughputHasNoGraphs) {
  options.exchange_mode = ExchangeMode::kHighThroughput;
  EXPECT_EQ(steps().exchange.low_latency_rows, 0);
  EXPECT_THAT(steps().graph_sizes, ElementsAre());
  options.graph_sizes = {8};
  EXPECT_THAT(refusal(), AllOf(HasSubstr("--cudagraph-capture-sizes"), HasSubstr("high-throughput")));
}

TEST_F(PlanningRanks, ExchangeOptionsChangeNothingWhereNoRowIsDispatched) {
  options.dual_batch = true;
  options.low_latency_rows = 1;
  EXPECT_EQ(steps().exchange.lanes, 2);
  const auto expect_plain = [&](const char* reason) {
    for (const ExchangeMode mode : {ExchangeMode::kLowLatency, ExchangeMode::kHighThroughput}) {
      options.exchange_mode = mode;
      EXPECT_EQ(steps().exchange.lanes, 1);
      EXPECT_EQ(steps().limits.rows, 8192);
      EXPECT_EQ(steps().graph_sizes.back(), 256);
      EXPECT_THAT(exchange_line(), EndsWith(reason));
    }
  };
  options.layout = {};
  expect_plain("there is one rank");
  config = tiny_config("llama");
  options.layout = {.group_size = 3, .expert_slices = 3};
  expect_plain("the model has no experts");
  EXPECT_EQ(steps().layout().expert_slices, 1);
}

TEST_F(PlanningRanks, TheDefaultStepKeepsTheExchangeToAFewGiB) {
  for (const Layout& layout : std::vector<Layout>{{.groups = 8},
                                                  {.groups = 16, .nodes = 2},
                                                  {.groups = 32, .nodes = 4},
                                                  {.groups = 144, .nodes = 18},
                                                  {.groups = 4, .group_size = 8, .nodes = 4},
                                                  {.groups = 16, .expert_slices = 16, .nodes = 2},
                                                  {.groups = 32, .expert_slices = 4, .nodes = 4}}) {
    options.layout = layout;
    const Exchange::Bytes bytes = Exchange::measure(steps().exchange);
    EXPECT_LT(bytes.device + bytes.host, 4 * kGiB) << describe_layout(steps());
    EXPECT_GE(steps().limits.rows, 512) << describe_layout(steps());
  }
  options.max_num_batched_tokens = 8192;
  EXPECT_EQ(steps().limits.rows, 8192);
}

TEST_F(PlanningRanks, AGroupThatSpansNodesTakesShortSteps) {
  options.layout = {.group_size = 16, .expert_slices = 16};
  EXPECT_EQ(steps().limits.rows, 8192);
  options.layout.nodes = 2;
  EXPECT_EQ(steps().limits.rows, 1024);
}

TEST_F(PlanningRanks, DeviceLinksJoinOnlyProcessesWithGpus) {
  EXPECT_FALSE(steps().exchange.device_links);
  options.layout.nodes = 2;
  EXPECT_TRUE(steps().exchange.device_links);
  node.own_process = false;
  EXPECT_FALSE(steps().exchange.device_links);
  node = {};
  device = {.host_memory = true};
  EXPECT_FALSE(steps().exchange.device_links);
}

TEST_F(PlanningRanks, OnlyALoneCpuRankGoesUnwatched) {
  device = {.host_memory = true};
  EXPECT_EQ(steps().watchdog_seconds, 300);
  EXPECT_EQ(steps().exchange.timeout_seconds, 300);
  options.layout = {};
  EXPECT_EQ(steps().watchdog_seconds, std::nullopt);
}

TEST_F(PlanningRanks, ExchangeMemoryComesOutOfThePool) {
  options.layout.nodes = 2;
  options.memory_utilization = 0.5;
  footprint.exchange_bytes = 2 * kGiB;
  footprint.exchange_host_bytes = 3 * kGiB;
  EXPECT_EQ(plan().cache_bytes(), 7 * kGiB - plan().driver_bytes);
  EXPECT_THAT(describe_memory(plan()),
              AllOf(HasSubstr("exchange 2.00 GiB"), HasSubstr("3.00 GiB of host memory")));
  use_host();
  memory = {320 * kGiB, 320 * kGiB};
  EXPECT_EQ(plan().cache_bytes(), 4 * kGiB);
  EXPECT_THAT(describe_memory(plan()), HasSubstr("exchange 5.00 GiB"));
}

TEST_F(PlanningRanks, RanksDivideWhatTheyShare) {
  footprint = {.weights = {{kGiB}}, .pool = {{1024}}};
  options.layout = {.groups = 32, .nodes = 4};
  options.exchange_mode = ExchangeMode::kLowLatency;
  node.ranks_per_device = 32;
  memory = {80 * kGiB / 32, 79 * kGiB / 32};
  EXPECT_GT(plan().cache_bytes(), kGiB);

  node = {};
  device = {.host_memory = true};
  memory = {16 * kGiB, 16 * kGiB};
  EXPECT_EQ(plan().cache_bytes(), 2 * kGiB / 8);
  node.own_process = false;
  EXPECT_THAT(refusal(), HasSubstr("512.00 MiB is free for each of its 32 ranks"));
}

TEST_F(PlanningRanks, TheLogSaysWhereTheExpertsAre) {
  options.layout = {.groups = 2, .group_size = 8, .nodes = 2};
  EXPECT_EQ(describe_layout(steps()),
            "16 ranks on 2 nodes: 2 attention groups of 8 ranks, 16 whole experts on each rank");
  options.layout = {.groups = 6, .expert_slices = 2};
  EXPECT_THAT(describe_layout(steps()), EndsWith("up to 86 experts sliced over each 2 ranks"));
}

}  // namespace
}  // namespace baleen
