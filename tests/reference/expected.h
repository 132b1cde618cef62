#pragma once

// Comparison of an engine with the log-probabilities that generate.py got from transformers.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"

namespace baleen::test {

// A prompt and its greedy continuation.
struct Expected {
  std::string model;     // a tiny model or a hub name
  uint64_t seed = 0;     // of a tiny model's weights
  std::string revision;  // of a real one
  int prompt_tokens = 0;
  std::vector<TokenId> tokens;
  std::vector<ScoredToken> scores;                  // of tokens 1 to n - 1
  std::map<int, std::vector<TokenLogprob>> drafts;  // after so many tokens
};

Expected read_expected(std::string_view name);

// Absolute errors in log-probability.
struct Errors {
  std::vector<float> tokens;        // one for each position that was scored
  std::vector<float> alternatives;  // infinite for one that the engine did not rank among its likeliest

  // Each is the worse of the figures for the two lists.
  float largest() const;
  float median() const;
  Errors of(Range positions) const;
};

inline constexpr float kLargestReferenceError = 0.001F;
inline constexpr float kMedianBf16Error = 0.08F;
inline constexpr float kMedianFp8CacheError = 0.12F;
// Where an indexer chooses keys, rounding changes some choices.
inline constexpr float kMedianIndexedError = 0.12F;
inline constexpr float kMedianChosenKeysError = 0.25F;
inline constexpr float kMedianFp8Error = 0.22F;

// Activations are not quantized, unless the weights are int8.
EngineOptions comparison_options(const ModelConfig& config);

// Scores the first `length` tokens as one prompt.
Errors errors_as_prompt(Service& engine, const Expected& expected, size_t length);

// Scores the continuation with rows in the generated role. The engine cannot be made to generate given
// tokens, so it generates greedily, and starts again from the expected tokens wherever it strays from them.
// The first token of each start comes from a prompt row and is left out.
Errors errors_as_generated(Service& engine, const Expected& expected);

}  // namespace baleen::test
