// One dense and one routed layer of DeepSeek-V3, attention included, at their true size: 12 GB of FP8.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/stores.h"
#include "engine/engine.h"
#include "request/complete.h"
#include "support/backends.h"
#include "support/random.h"

namespace baleen::test {
namespace {

constexpr int kComparedTokens = 160;
// Enough for experts to take the wide kernel. Later tokens cannot change earlier scores, so the CPU leaves
// them out.
constexpr int kLongPrompt = 1200;

struct Scores {
  std::vector<float> prompt;
  std::vector<float> generated;
};

std::vector<TokenId> random_tokens(int count, int vocabulary, uint64_t seed) {
  Random random(seed);
  std::vector<TokenId> tokens(count);
  for (TokenId& token : tokens) token = random.below(vocabulary);
  return tokens;
}

Scores score(Backend& backend, const ModelConfig& config, ActivationMode activations, int prompt_tokens) {
  const std::unique_ptr<Engine> engine = start_engine(backend, config, *make_dummy_weights(config, 1),
                                                      EngineOptions{.activations = activations,
                                                                    .max_model_len = 2048,
                                                                    .max_num_seqs = 8,
                                                                    .max_num_batched_tokens = 1280,
                                                                    .kv_cache_tokens = 4096});
  std::vector<Request> requests = {
      {.prompt = random_tokens(prompt_tokens, config.vocabulary, 0), .max_tokens = 0, .prompt_logprobs = 0}};
  for (TokenId forced = 1; forced <= 7; ++forced) {
    // The bias fixes what is generated, and does not show in the log-probabilities.
    requests.push_back({.prompt = random_tokens(4, config.vocabulary, forced),
                        .sampling = {.temperature = 0.0F, .logit_bias = {{forced, 100.0F}}},
                        .max_tokens = 5,
                        .logprobs = 0});
  }
  Scores scores;
  for (const Update& update : complete(*engine, requests)) {
    for (const ScoredToken& token : update.prompt_scores) scores.prompt.push_back(token.logprob);
    for (const ScoredToken& token : update.tokens) scores.generated.push_back(token.logprob);
  }
  scores.prompt.resize(kComparedTokens - 1);
  return scores;
}

// A median, as a near tie in the router may rightly fall either way.
float median_error(std::vector<float> actual, const std::vector<float>& expected) {
  for (size_t i = 0; i < actual.size(); ++i) actual[i] = std::abs(actual[i] - expected.at(i));
  std::ranges::sort(actual);
  return actual.at(expected.size() / 2);
}

using TrueSize = BackendTest;

TEST_P(TrueSize, ADenseAndARoutedLayerOfV3AgreeWithTheCpu) {
  const ModelConfig config = load_config(
      "bench/deepseek-v3", R"({"num_hidden_layers": 2, "first_k_dense_replace": 1, "vocab_size": 4099})");
  const Scores expected = score(*make_backend("cpu", 0), config, ActivationMode::kBf16, kComparedTokens);
  for (const auto& [activations, tolerance] :
       {std::pair{ActivationMode::kBf16, 0.08F}, {ActivationMode::kFp8, 0.22F}}) {
    const Scores actual = score(backend(), config, activations, kLongPrompt);
    const float prompt_error = median_error(actual.prompt, expected.prompt);
    const float generated_error = median_error(actual.generated, expected.generated);
    std::cout << "median errors " << prompt_error << " (prompt) and " << generated_error
              << " (generated), within " << tolerance << "?\n";
    EXPECT_LE(prompt_error, tolerance);
    EXPECT_LE(generated_error, tolerance);
    // Scores must tell tokens apart for the comparison to mean anything.
    std::vector<float> shifted = actual.prompt;
    std::ranges::rotate(shifted, shifted.begin() + 1);
    EXPECT_GT(median_error(shifted, expected.prompt), 3 * tolerance);
  }
}

BALEEN_ON_BACKENDS(TrueSize, std::vector<std::string>{"cuda"});

}  // namespace
}  // namespace baleen::test
