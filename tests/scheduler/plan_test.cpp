#include "plan/plan.h"

#include <gmock/gmock.h>

#include "core/error.h"
#include "core/units.h"

namespace baleen {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// 30 GiB of weights and 1 GiB of workspace, with a KiB of cache a token, on a device with 79 of its 80 GiB
// free.
struct Planning : testing::Test {
  Plan plan() const {
    return plan_memory(options, device, memory, plan_steps(options, config, device),
                       {.weights_bytes = 30 * kGiB, .workspace_bytes = kGiB, .cache_bytes_per_token = 1024});
  }
  std::string refusal() const {
    try {
      plan();
    } catch (const Error& error) {
      return error.what();
    }
    return "accepted";
  }

  EngineOptions options;
  ModelConfig config{.max_positions = 163840};
  DeviceTraits device{.name = "a card", .graphs = true, .fast_fp8 = true};
  MemoryUse memory{80 * kGiB, 79 * kGiB};
};

TEST_F(Planning, TheTwoSharesCountDifferentThings) {
  options.memory_utilization = 0.5;
  EXPECT_EQ(plan().total_bytes(), 40 * kGiB);
  options = {.static_fraction = 0.5};
  EXPECT_EQ(plan().cache_bytes(), 10 * kGiB);
  options = {.memory_utilization = 1.0};
  EXPECT_EQ(plan().total_bytes(), 79 * kGiB);
}

TEST_F(Planning, TheHostGetsAModestPool) {
  device = {.host_memory = true};
  EXPECT_EQ(plan().cache_bytes(), 2 * kGiB);
  memory.free_bytes = 32 * kGiB;
  EXPECT_EQ(plan().cache_bytes(), kGiB / 2);
  options = {.max_model_len = 100, .max_num_seqs = 2};
  EXPECT_EQ(plan().cache_tokens(), 2 * 112);
}

TEST_F(Planning, AShareOfTheHostLeavesAMargin) {
  device = {.host_memory = true};
  memory.free_bytes = 51 * kGiB;
  options.memory_utilization = 0.9;
  EXPECT_EQ(plan().cache_bytes(), 18 * kGiB);
}

TEST_F(Planning, TheContextShrinksToThePoolUnlessItWasAskedFor) {
  options.kv_cache_tokens = 1000;
  EXPECT_EQ(plan().max_model_len, 992);
  options.max_model_len = 1000;
  EXPECT_THAT(refusal(),
              AllOf(HasSubstr("--max-model-len 992"), HasSubstr("--kv-cache-memory-bytes 1032192")));
}

TEST_F(Planning, WhatDoesNotFitIsItemised) {
  options.kv_cache_bytes = 48 * kGiB;
  EXPECT_THAT(refusal(), HasSubstr("--kv-cache-memory-bytes " + std::to_string(47 * kGiB) + " would fit"));
  memory.free_bytes = 20 * kGiB;
  EXPECT_THAT(refusal(),
              AllOf(HasSubstr("20.00 GiB free"), HasSubstr("weights 30.00 GiB, workspace 1.00 GiB")));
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
      {{.memory_utilization = 0.1}, "the KV pool is too small"},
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
  EXPECT_FALSE(plan().steps.fp8_activations);
  config.block_fp8 = true;
  EXPECT_TRUE(plan().steps.fp8_activations);
  device.fast_fp8 = false;
  EXPECT_FALSE(plan().steps.fp8_activations);
}

}  // namespace
}  // namespace baleen
