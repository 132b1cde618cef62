// Benchmarks run on dummy weights, so those must load the experts as a trained model does. These models have
// the depth and the routers of published ones, and are narrow, which only makes tokens more alike.

#include <set>

#include "checkpoint/checkpoints.h"
#include "checkpoint/stores.h"
#include "engine/engine.h"
#include "request/complete.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

constexpr int kBatch = 32;

class DummyModel : public BackendTest {
 protected:
  struct Outcome {
    std::vector<double> distinct_experts;  // for each MoE layer, the mean over the decode steps
    double best_logprob = 0;               // the mean
  };

  Outcome decode_greedily(const ModelConfig& config, int prompt_tokens, int steps) {
    const auto engine = start_engine(backend(), config, *make_dummy_weights(config, 7),
                                     EngineOptions{.max_model_len = 64,
                                                   .max_num_seqs = kBatch,
                                                   .max_num_batched_tokens = 256,
                                                   .kv_cache_tokens = 1024,
                                                   .graphs = false});
    std::vector<RoutingReport> reports;
    engine->observe_routing([&](const RoutingReport& report) {
      if (report.generated_rows == kBatch) reports.push_back(report);
    });
    std::vector<Request> requests(kBatch,
                                  {.sampling = {.temperature = 0}, .max_tokens = steps + 1, .logprobs = 0});
    for (int i = 0; i < kBatch * prompt_tokens; ++i) {
      requests[i % kBatch].prompt.push_back(static_cast<TokenId>(mix64(i) % config.vocabulary));
    }

    Outcome outcome{.distinct_experts = std::vector<double>(config.layers - config.dense_layers)};
    for (const Update& update : complete(*engine, requests))
      outcome.best_logprob += update.tokens.back().logprob / kBatch;
    EXPECT_EQ(std::ssize(reports), steps);
    for (const RoutingReport& report : reports) {
      for (size_t layer = 0; layer < outcome.distinct_experts.size(); ++layer) {
        const std::vector<ExpertId>& picks = report.picks.at(layer);
        outcome.distinct_experts[layer] +=
            static_cast<double>(std::set(picks.begin(), picks.end()).size()) / steps;
      }
    }
    return outcome;
  }
};

// Independent, even picks would give 64 * (1 - (58/64)^32) = 61.3.
TEST_P(DummyModel, SpreadsOverTheExpertsInEveryLayerOfV2Lite) {
  const Outcome outcome = decode_greedily(
      tiny_config("v2_lite", R"({"num_hidden_layers": 27, "hidden_size": 512, "num_attention_heads": 1,
                                 "n_routed_experts": 64, "moe_intermediate_size": 32, "vocab_size": 16384})"),
      4, 8);
  for (const double distinct : outcome.distinct_experts) EXPECT_GT(distinct, 59);
  EXPECT_GT(outcome.best_logprob, -4);  // flat logits would give -9.7
}

// Here they would give 256 * (1 - (248/256)^32) = 163.
TEST_P(DummyModel, StaysFiniteAndSpreadOverTheDepthOfV3) {
  const Outcome outcome = decode_greedily(
      tiny_config("v3_fp8", R"({"num_hidden_layers": 61, "hidden_size": 128, "num_attention_heads": 1,
                                "n_routed_experts": 256, "moe_intermediate_size": 32, "vocab_size": 16384})"),
      2, 2);
  for (const double distinct : outcome.distinct_experts) EXPECT_GT(distinct, 130);
  EXPECT_GT(outcome.best_logprob, -4);
}

BALEEN_ON_TUNED_BACKENDS(DummyModel);

}  // namespace
}  // namespace baleen::test
