#pragma once

// What the engine is asked and what it answers, in tokens. Text, stop strings and `n` belong to the caller.

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/ids.h"
#include "request/hand_off.h"

namespace baleen {

inline constexpr int kMaxLogprobs = 20;
inline constexpr size_t kMaxLogitBiases = 1024;
inline constexpr size_t kMaxStopTokens = 256;

struct SamplingParams {
  float temperature = 1.0F;  // 0 is greedy
  int top_k = 0;             // 0 keeps all
  float top_p = 1.0F;
  float min_p = 0.0F;
  float repetition_penalty = 1.0F;
  float frequency_penalty = 0.0F;
  float presence_penalty = 0.0F;
  std::vector<std::pair<TokenId, float>> logit_bias;
  uint64_t seed = 0;  // always set: the caller draws one for a client that gave none
};

// Bit t % 32 of word t / 32 allows token t.
using TokenMask = std::vector<uint32_t>;

struct Request {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  int max_tokens = 16;               // 0 only scores the prompt
  int min_tokens = 0;                // stop tokens cannot be drawn before this many others
  std::vector<TokenId> stop_tokens;  // the model's own end tokens too, unless they are to be ignored
  std::optional<int> logprobs;       // report each generated token's, with this many alternatives
  std::optional<int> prompt_logprobs;
  int64_t priority = 0;  // lower runs first; equals run in order of arrival

  // Tokens that another server has generated for this request, fewer than `max_tokens` and with no stop
  // token. They count as its own in every way, but no update reports them.
  std::vector<TokenId> forced;
  std::optional<KvOffer> offer;
  std::optional<KvClaim> claim;

  // If this is not empty, it limits the first draw, and each later one waits for Service::allow.
  TokenMask mask;
};

struct TokenLogprob {
  TokenId token = 0;
  float logprob = 0.0F;
  bool operator==(const TokenLogprob&) const = default;
};

// Log-probabilities are the model's own, before temperature, biases and penalties.
struct ScoredToken {
  TokenId token = 0;
  float logprob = 0.0F;  // this and the rest only where they were asked for
  int rank = 0;          // 1 for the likeliest
  std::vector<TokenLogprob> top;
  bool operator==(const ScoredToken&) const = default;
};

enum class Finish : uint8_t { kStop, kLength, kCancelled, kError };

// A request's next piece of news. The last has `finish` set, and every accepted request gets exactly one
// such.
struct Update {
  using Clock = std::chrono::steady_clock;

  // Scores of prompt tokens 1 to n - 1, all at once in the first update, when they were asked for.
  std::vector<ScoredToken> prompt_scores;
  std::vector<ScoredToken> tokens;  // a stop token is included, as the last
  std::optional<Finish> finish;
  std::string error;             // with Finish::kError
  bool hand_off_failed = false;  // that was the error, and this engine is well

  int group = 0;                               // the attention group that has the request
  int cached_tokens = 0;                       // prompt tokens that a prefix hit saved
  std::optional<Clock::time_point> scheduled;  // when it first left the queue
  Clock::time_point time;
};

// Called on the engine's thread, in order. It must return at once and must not throw.
using Listener = std::function<void(Update&&)>;

}  // namespace baleen
