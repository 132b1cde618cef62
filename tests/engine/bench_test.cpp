#include <gtest/gtest.h>

#include "bench/model_bench.h"
#include "checkpoint/checkpoints.h"
#include "checkpoint/stores.h"
#include "engine/lagging_backend.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

// Worked out by hand for V2-Lite: a layer's attention has 13.76M weights, a dense MLP 67.24M, an
// expert 8.651M, a router 0.131M and the head 209.7M.
TEST(Bound, AgreesWithV2LitesPublishedSizes) {
  const ModelConfig config = load_config("bench/deepseek-v2-lite");
  EXPECT_NEAR(decode_cost(config, DType::kBf16, 1, 0, 6).bytes, 4.903e9, 1e6);
  EXPECT_NEAR(decode_cost(config, DType::kBf16, 32, 0, 61).bytes, 29.644e9, 1e6);
  EXPECT_EQ(
      decode_cost(config, DType::kBf16, 2, 1000, 6).bytes - decode_cost(config, DType::kBf16, 2, 0, 6).bytes,
      2000 * 27 * 576 * 2);
  EXPECT_EQ(
      decode_cost(config, DType::kFp8, 2, 1000, 6).bytes - decode_cost(config, DType::kFp8, 2, 0, 6).bytes,
      2000 * 27 * 592);
  EXPECT_NEAR(prefill_cost(config, 2048, 64).flops / 2048, 4.767e9, 1e6);
}

TEST(ModelBench, CountsTheExpertsOfWholeBatches) {
  Lag lag;
  const auto backend = make_lagging_backend(make_backend("cpu"), lag);
  const ModelConfig config = tiny_config("v2_lite");
  const auto weights = make_dummy_weights(config, 1);
  const Plan plan = make_plan(
      *backend, config, *weights,
      {.max_num_seqs = 8, .max_num_batched_tokens = 32, .kv_cache_tokens = 1024, .prefix_caching = false});
  const ModelBenchResult result = bench_model(
      *backend, config, plan, [&] { return start_engine(*backend, config, *weights, plan); },
      {.prefill_tokens = 32, .batches = {1, 8}, .prompt_tokens = 20, .decode_steps = 2, .repeats = 2});

  ASSERT_EQ(result.cases.size(), 3U);
  EXPECT_EQ(result.cases[1].distinct_experts, config.moe->rule.picks);
  EXPECT_GT(result.cases[2].distinct_experts, 2 * config.moe->rule.picks);
  EXPECT_GE(result.cases[0].distinct_experts, result.cases[2].distinct_experts);
  EXPECT_NE(to_table(result).find("decode, batch 8"), std::string::npos);
}

}  // namespace
}  // namespace baleen::test
