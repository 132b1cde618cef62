// Every kind of layer at its true size, with dummy weights: up to 45 GB.

#include <cuda_runtime_api.h>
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
                                                                    .max_model_len = 8192,
                                                                    .max_num_seqs = 8,
                                                                    .max_num_batched_tokens = 1280,
                                                                    .kv_cache_tokens = 10240});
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
  return scores;
}

// A median, as a near tie in the router may rightly fall either way.
float median_error(std::vector<float> actual, const std::vector<float>& expected) {
  for (size_t i = 0; i < actual.size(); ++i) actual[i] = std::abs(actual[i] - expected.at(i));
  std::ranges::sort(actual);
  return actual.at(expected.size() / 2);
}

class TrueSize : public BackendTest {
 protected:
  // The scores of the last of `cpu_tokens`. Later tokens cannot change them, so the GPU may be given more:
  // enough for experts to take the wide kernel.
  void compare_with_the_cpu(ModelConfig config, int cpu_tokens, float bf16_tolerance, int drafts = 0) {
    const auto compared = [&](const Scores& scores) {
      return std::vector(scores.prompt.begin() + cpu_tokens - kComparedTokens,
                         scores.prompt.begin() + cpu_tokens - 1);
    };
    const Scores expected = score(*make_backend("cpu", 0), config, ActivationMode::kBf16, cpu_tokens);
    ask_for_drafts(config, drafts);
    for (const auto& [activations, tolerance] : {std::pair{ActivationMode::kBf16, bf16_tolerance},
                                                 {ActivationMode::kFp8, std::max(bf16_tolerance, 0.22F)}}) {
      if (activations == ActivationMode::kFp8 && !config.formats.has(DType::kFp8)) continue;
      const Scores actual = score(backend(), config, activations, std::max(cpu_tokens, 1200));
      std::vector<float> prompt = compared(actual);
      const float prompt_error = median_error(prompt, compared(expected));
      const float generated_error = median_error(actual.generated, expected.generated);
      std::cout << "median errors " << prompt_error << " (prompt) and " << generated_error
                << " (generated), within " << tolerance << "?\n";
      EXPECT_LE(prompt_error, tolerance);
      EXPECT_LE(generated_error, tolerance);
      // Scores must tell tokens apart for the comparison to mean anything.
      std::ranges::rotate(prompt, prompt.begin() + 1);
      EXPECT_GT(median_error(prompt, compared(expected)), 3 * tolerance);
    }
  }

  // The first looks its experts up. A draft layer has the window alone.
  static ModelConfig two_layers_of_v4_pro() {
    return load_config(
        "bench/deepseek-v4-pro",
        R"({"num_hidden_layers": 2, "compress_ratios": [128, 4], "num_hash_layers": 1, "vocab_size": 4099})");
  }
};

TEST_P(TrueSize, ADenseAndARoutedLayerOfV3AgreeWithTheCpu) {
  compare_with_the_cpu(
      load_config("bench/deepseek-v3",
                  R"({"num_hidden_layers": 2, "first_k_dense_replace": 1, "vocab_size": 4099})"),
      kComparedTokens, 0.08F);
}

TEST_P(TrueSize, EveryKindOfLayerOfV32AgreesWithTheCpuPastTheKeysThatItKeeps) {
  compare_with_the_cpu(
      load_config("bench/deepseek-v3", R"({"num_hidden_layers": 2, "first_k_dense_replace": 1,
      "vocab_size": 4099, "model_type": "deepseek_v32", "architectures": ["DeepseekV32ForCausalLM"],
      "index_n_heads": 64, "index_head_dim": 128, "index_topk": 2048})"),
      2600, 0.25F, 1);
}

TEST_P(TrueSize, EveryKindOfLayerOfV4ProAgreesWithTheCpuPastTheKeysThatItKeeps) {
  compare_with_the_cpu(two_layers_of_v4_pro(), 4600, 0.25F, 1);
}

TEST_P(TrueSize, AllOfGptOss20bAgreesWithTheCpu) {
  compare_with_the_cpu(load_config("bench/gpt-oss-20b"), 300, 0.08F);
}

TEST_P(TrueSize, AMillionTokensGoThroughV4ProsLayersInThePlannedMemory) {
  const ModelConfig config = two_layers_of_v4_pro();
  const auto engine = start_engine(
      backend(), config, *make_dummy_weights(config, 1),
      EngineOptions{.max_num_seqs = 2, .fp8_cache = true, .kv_cache_tokens = config.max_positions});
  const auto free_bytes = [] {
    size_t free = 0;
    size_t total = 0;
    EXPECT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
    return free;
  };
  complete(*engine, {{.prompt = random_tokens(9000, config.vocabulary, 2), .max_tokens = 8}});
  const size_t before = free_bytes();
  const Request request{.prompt = random_tokens(config.max_positions - 8, config.vocabulary, 1),
                        .max_tokens = 8};
  EXPECT_EQ(complete(*engine, {request}).front().tokens.size(), 8U);
  EXPECT_GE(free_bytes(), before);
  std::cout << request.prompt.size() << " tokens, with a workspace of "
            << (engine->plan().footprint.workspace_bytes >> 20) << " MiB\n";
}

BALEEN_ON_BACKENDS(TrueSize, std::vector<std::string>{"cuda"});

}  // namespace
}  // namespace baleen::test
