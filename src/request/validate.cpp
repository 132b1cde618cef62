#include <algorithm>
#include <set>
#include <span>

#include "request/service.h"

namespace baleen {
namespace {

// Written so that NaN is out of every range.
template <class T>
void check_range(const char* param, T value, T low, T high) {
  if (!(value >= low && value <= high))
    reject(param, "{} must be from {} to {}, not {}", param, low, high, value);
}

void check_tokens(const char* param, std::span<const TokenId> tokens, int vocabulary) {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= vocabulary) {
      reject(param, "{} holds token id {}; this model's ids are 0 to {}", param, token, vocabulary - 1);
    }
  }
}

void check_sampling(const SamplingParams& sampling, int vocabulary) {
  check_range("temperature", sampling.temperature, 0.0F, 100.0F);
  if (sampling.top_k < 0)
    reject("top_k", "top_k must be positive, or 0 or -1 to keep all, not {}", sampling.top_k);
  if (!(sampling.top_p > 0 && sampling.top_p <= 1)) {
    reject("top_p", "top_p must be above 0 and at most 1, not {}", sampling.top_p);
  }
  check_range("min_p", sampling.min_p, 0.0F, 1.0F);
  check_range("repetition_penalty", sampling.repetition_penalty, 0.01F, 100.0F);
  check_range("frequency_penalty", sampling.frequency_penalty, -2.0F, 2.0F);
  check_range("presence_penalty", sampling.presence_penalty, -2.0F, 2.0F);
  if (sampling.logit_bias.size() > kMaxLogitBiases) {
    reject("logit_bias", "logit_bias has {} entries; the limit is {}", sampling.logit_bias.size(),
           kMaxLogitBiases);
  }
  for (const auto& [token, bias] : sampling.logit_bias) {
    check_tokens("logit_bias", {&token, 1}, vocabulary);
    check_range("logit_bias", bias, -100.0F, 100.0F);
  }
}

void check_lengths(const Request& request, int max_model_len) {
  const auto prompt = static_cast<int64_t>(request.prompt.size());
  if (prompt == 0) reject("prompt", "the prompt is empty");
  if (request.max_tokens < 0)
    reject("max_tokens", "max_tokens must not be negative, and is {}", request.max_tokens);
  if (prompt + (request.max_tokens > 0 ? 1 : 0) > max_model_len) {
    reject("prompt", "This model's maximum context length is {} tokens, and the prompt alone has {}",
           max_model_len, prompt);
  }
  if (prompt + request.max_tokens > max_model_len) {
    reject("max_tokens",
           "This model's maximum context length is {} tokens; the prompt has {}, so max_tokens can be at "
           "most {}, "
           "not {}",
           max_model_len, prompt, max_model_len - prompt, request.max_tokens);
  }
  check_range("min_tokens", request.min_tokens, 0, request.max_tokens);
}

void check_forced(const Request& request, int vocabulary) {
  if (request.forced.empty()) return;
  check_tokens("resume", request.forced, vocabulary);
  if (std::ssize(request.forced) >= request.max_tokens) {
    reject("resume", "resume has {} tokens, which leaves none of max_tokens ({}) to generate",
           request.forced.size(), request.max_tokens);
  }
  if (std::ranges::find_first_of(request.forced, request.stop_tokens) != request.forced.end())
    reject("resume", "resume holds a stop token, so there is nothing to continue");
}

void check_hand_off(const Request& request, const ServiceInfo& info) {
  if (request.offer && !info.takes_offers)
    reject("", "this server keeps no KV for others; start it with --disaggregation-mode prefill");
  if (request.claim && !info.takes_claims)
    reject("", "this server takes no KV from others; start it with --disaggregation-mode decode");
  if (request.offer && (request.claim || request.max_tokens > 1 || !request.forced.empty()))
    reject("", "a request whose KV is kept for another server computes its own prompt and one token at most");
}

}  // namespace

void check_mask(const TokenMask& mask, int vocabulary) {
  const int words = (vocabulary + 31) / 32;
  require(std::ssize(mask) == words, "a mask has {} words, not {}", mask.size(), words);
  require(std::count(mask.begin(), mask.end() - 1, 0) < words - 1 ||
              mask.back() << (32 * words - vocabulary) != 0,
          "a mask allows no token");
}

void validate(const Request& request, const ServiceInfo& info) {
  if (!request.mask.empty()) {
    check_mask(request.mask, info.vocabulary);
    if (request.min_tokens > 0) reject("min_tokens", "min_tokens cannot be combined with a mask");
  }
  check_lengths(request, info.max_model_len);
  check_forced(request, info.vocabulary);
  check_hand_off(request, info);
  check_tokens("prompt", request.prompt, info.vocabulary);
  check_sampling(request.sampling, info.vocabulary);
  if (request.stop_tokens.size() > kMaxStopTokens) {
    reject("stop_token_ids", "there are {} stop tokens; the limit is {}", request.stop_tokens.size(),
           kMaxStopTokens);
  }
  check_tokens("stop_token_ids", request.stop_tokens, info.vocabulary);
  if (request.min_tokens > 0 &&
      std::ssize(std::set(request.stop_tokens.begin(), request.stop_tokens.end())) == info.vocabulary) {
    reject("min_tokens", "min_tokens cannot be met, because every token is a stop token");
  }
  check_range("logprobs", request.logprobs.value_or(0), 0, kMaxLogprobs);
  check_range("prompt_logprobs", request.prompt_logprobs.value_or(0), 0, kMaxLogprobs);
}

}  // namespace baleen
