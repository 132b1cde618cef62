#pragma once

// Turning a row of logits into a token. With x = logits * logit_scale:
//
//  1. Log-probabilities and ranks describe x itself, before any of what follows.
//  2. Biases are added, and a token that the row's mask lacks gets -infinity. Then, for a row with penalties:
//     where the token has occurred in the prompt or the output, x is divided by `repetition_penalty` if
//     positive and multiplied if not; and x -= frequency_penalty * n + presence_penalty * (n > 0), where n
//     counts it in the output.
//  3. At temperature zero the best token wins. Otherwise p = exp((x - max x) / temperature), and in turn:
//     tokens with p < min_p go; the best `top_k` stay; the fewest best tokens that hold `top_p` of the
//     remaining mass stay.
//  4. The winner has the largest (x - max x) / temperature + gumbel(u), u = sampling_uniform(key, token) and
//     gumbel(u) = -log(-log1p(-u)). So a draw depends on the seed, the position and the row's own logits
//     only.
//
// "Best" means the larger value, and the lower id among equals.

#include <cstdint>

#include "ops/dense.h"

namespace baleen {

inline constexpr int kMaxTopLogprobs = 20;

constexpr uint64_t sampling_key(uint64_t seed, int32_t position) {
  return mix64(mix64(seed) + static_cast<uint64_t>(position));
}

// In (0, 1), and finest near zero, which is where an unlikely token wins.
constexpr float sampling_uniform(uint64_t key, TokenId token) {
  const auto bits = static_cast<uint32_t>(mix64(key + static_cast<uint64_t>(token)) >> 32);
  return (static_cast<float>(bits < 0xFFFFFE00U ? bits : 0xFFFFFE00U) + 0.5F) * 0x1p-32F;
}

struct TokenBias {
  TokenId token = 0;
  float bias = 0.0F;  // -infinity bans the token
};

// An entry of the penalty counts: the top bit says that the token is in the prompt, the rest count it in the
// output.
inline constexpr uint32_t kInPrompt = 1U << 31;

struct SampleRow {
  enum class Kind : int32_t {
    kPadding,  // nothing is read or written
    kDraw,     // choose a token; write it to latest_tokens[seat] and, with penalties, count it
    kScore,    // report on `scored_token` (step 1 only) and change no state
  };

  Kind kind = Kind::kPadding;
  SeatId seat{};
  TokenId scored_token = 0;
  int32_t top_logprobs = -1;  // how many alternatives to report; at -1 only the outcome's `token` is defined
  uint64_t key = 0;           // from sampling_key
  float temperature = 0.0F;
  float min_p = 0.0F;
  int32_t top_k = 0;  // 0 keeps all
  float top_p = 1.0F;
  float repetition_penalty = 1.0F;
  float frequency_penalty = 0.0F;
  float presence_penalty = 0.0F;
  int32_t first_bias = 0;  // a run of SampleArgs::biases with distinct tokens, which never bans them all
  int32_t bias_count = 0;
  int32_t first_mask_word = -1;  // in SampleArgs::masks, or -1. It and the biases leave some token

  constexpr bool masked() const { return first_mask_word >= 0; }
  constexpr bool adjusted() const { return bias_count > 0 || masked() || penalized(); }
  constexpr bool allows(const uint32_t* masks, TokenId token) const {
    return !masked() || (masks[first_mask_word + token / 32] >> (token % 32) & 1) != 0;
  }

  constexpr bool penalized() const {
    return repetition_penalty != 1.0F || frequency_penalty != 0.0F || presence_penalty != 0.0F;
  }
};

struct SampleOutcome {
  // Stands for the token when a logit of the row is NaN or infinite. latest_tokens[seat] then becomes 0.
  static constexpr TokenId kNotFinite = -1;
  static constexpr TokenId kNotDrawn = -2;  // see speculation.h

  TokenId token = 0;
  float logprob = 0.0F;
  int32_t rank = 0;  // 1 + the number of better tokens
  // Best first. A token's entry here and `logprob` have the same bits.
  TokenId top_tokens[kMaxTopLogprobs] = {};
  float top_logprobs[kMaxTopLogprobs] = {};
};

// No two kDraw rows of one call share a seat.
struct SampleArgs {
  Matrix logits;  // F32 [rows, vocabulary], vocabulary > kMaxTopLogprobs; may be overwritten
  float logit_scale = 1.0F;
  const SampleRow* rows = nullptr;
  const TokenBias* biases = nullptr;
  const uint32_t* masks = nullptr;
  uint32_t* penalty_counts = nullptr;  // [seats, vocabulary]; touched only for rows with penalties
  TokenId* latest_tokens = nullptr;    // [seats]
  SampleOutcome* outcomes = nullptr;   // out [rows]
  Scratch scratch;
};

}  // namespace baleen
