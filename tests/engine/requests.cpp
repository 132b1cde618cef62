#include "engine/requests.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/random.h"

namespace baleen::test {

std::vector<Request> make_requests(int count, int vocabulary) {
  constexpr int kLengths[kLongRequests] = {270, 1, 61, 130, 17, 64};
  Random random(7);
  std::vector<Request> requests;
  for (int i = 0; i < count; ++i) {
    Request request{.sampling = {.seed = random.bits()}, .max_tokens = 10 + random.below(12), .logprobs = 3};
    request.prompt.resize(i < kLongRequests ? kLengths[i] : 1 + random.below(24));
    for (TokenId& token : request.prompt) token = random.below(vocabulary);
    SamplingParams& sampling = request.sampling;
    if (i % 6 == 0) sampling.temperature = 0;
    if (i % 6 == 1)
      sampling = {.temperature = 1.5F, .top_k = 40, .top_p = 0.9F, .min_p = 0.001F, .seed = sampling.seed};
    if (i % 6 == 2 || i % 6 == 4) {
      sampling = {
          .repetition_penalty = 1.5F, .frequency_penalty = -2, .presence_penalty = -2, .seed = sampling.seed};
    }
    if (i % 6 == 3) request.prompt_logprobs = 2;
    if (i % 6 == 5) {
      sampling.logit_bias = {{5, 100.0F}, {6, 3.0F}};
      request.stop_tokens = {5};
      request.min_tokens = 7;
    }
    requests.push_back(std::move(request));
  }
  return requests;
}

void make_guessable(std::span<Request> requests) {
  for (size_t i = 0; i < requests.size(); ++i) {
    if (i % 6 >= 3) requests[i].sampling.temperature = 8;
  }
}

std::string first_difference(std::span<const Update> results, std::span<const Update> expected) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].prompt_scores != expected[i].prompt_scores)
      return fmt::format("request {}'s prompt differs", i);
    const auto [got, wanted] = std::ranges::mismatch(results[i].tokens, expected[i].tokens);
    if (got != results[i].tokens.end() || wanted != expected[i].tokens.end())
      return fmt::format("request {} differs from token {}", i, got - results[i].tokens.begin());
  }
  return {};
}

}  // namespace baleen::test
