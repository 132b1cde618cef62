#include "bench/trial.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "request/complete.h"

namespace baleen {
namespace {

constexpr int kLongestAnswer = 12;
constexpr int kAlternatives = 5;

class RequestMaker {
 public:
  RequestMaker(int vocabulary, uint64_t seed) : vocabulary_(vocabulary), state_(mix64(seed)) {}

  int draw(int least, int most) { return least + static_cast<int>(mix64(state_++) % (most - least + 1)); }

  // Half are greedy, and some score their prompts, so that logits are compared in both roles.
  Request make(int prompt_tokens, int max_tokens) {
    Request request{.sampling = {.temperature = static_cast<float>(made_ % 2), .seed = mix64(state_++)},
                    .max_tokens = max_tokens,
                    .logprobs = std::min(kAlternatives, vocabulary_)};
    if (made_++ % 3 == 1) request.prompt_logprobs = 1;
    for (int i = 0; i < prompt_tokens; ++i) request.prompt.push_back(draw(0, vocabulary_ - 1));
    return request;
  }

 private:
  int vocabulary_;
  uint64_t state_;
  int made_ = 0;
};

bool same_bits(float a, float b) { return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b); }

std::optional<std::string> first_difference(const char* noun, const std::vector<ScoredToken>& got,
                                            const std::vector<ScoredToken>& wanted) {
  if (got.size() != wanted.size())
    return fmt::format("it has {} {}s, not {}", got.size(), noun, wanted.size());
  const auto same = [](const TokenLogprob& a, const TokenLogprob& b) {
    return a.token == b.token && same_bits(a.logprob, b.logprob);
  };
  for (size_t i = 0; i < got.size(); ++i) {
    const ScoredToken& a = got[i];
    const ScoredToken& b = wanted[i];
    if (a.token != b.token) return fmt::format("{} {} is {}, not {}", noun, i, a.token, b.token);
    if (!same_bits(a.logprob, b.logprob)) {
      return fmt::format("{} {} has a log-probability of {}, not {}", noun, i, a.logprob, b.logprob);
    }
    if (a.rank != b.rank || !std::ranges::equal(a.top, b.top, same)) {
      return fmt::format("the alternatives to {} {} differ", noun, i);
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<ExchangeMode> planned_modes(const ExchangePlan& plan) {
  std::vector<ExchangeMode> modes;
  if (plan.layout.ranks() == 1 || plan.rule.experts == 0) return modes;
  for (const ExchangeMode mode : {ExchangeMode::kLowLatency, ExchangeMode::kHighThroughput}) {
    if (plan.dispatch_rows(mode) > 0) modes.push_back(mode);
  }
  return modes;
}

Trial make_trial(const StepPlan& steps, int max_model_len, uint64_t seed) {
  require(max_model_len >= 2 * kLongestAnswer, "comparing needs a context of {} tokens, and the limit is {}",
          2 * kLongestAnswer, max_model_len);
  const ExchangePlan& plan = steps.exchange;
  const int groups = plan.layout.groups;
  const bool splits = plan.lanes > 1;
  RequestMaker maker(plan.vocabulary, seed);
  Trial trial(3);

  // Fewer tokens than ranks, while the other groups have nothing to do.
  trial[0].push_back(maker.make(1, 3));

  // Every group decodes, and its batch shrinks through the sizes of graphs and past the threshold.
  const int crowd = std::min(steps.max_running, 6 + (splits ? steps.dual_batch_decode_rows * 3 / 2 : 0));
  for (int i = 0; i < groups * crowd; ++i) {
    const int prompt_tokens = maker.draw(1, 6);
    trial[1].push_back(maker.make(prompt_tokens, maker.draw(3, kLongestAnswer)));
  }

  // A step too large for low latency and large enough to split, beside smaller ones.
  int rows = 200;
  if (plan.high_throughput_rows > 0)
    rows = std::max(rows, plan.low_latency_rows * plan.layout.group_size + 1);
  if (splits) rows = std::max(rows, steps.dual_batch_prefill_rows);
  rows = std::min(rows, steps.limits.rows) + 3;
  const int longest = std::min(rows, max_model_len - kLongestAnswer);
  const int each = std::min(ceil_div(rows, longest), steps.max_running);
  for (int i = 0; i < groups * each; ++i) {
    const int prompt_tokens = i == 0 || each > 1 ? longest : maker.draw(1, std::min(longest, 100));
    trial[2].push_back(maker.make(prompt_tokens, maker.draw(2, 4)));
  }
  return trial;
}

StepCounts steps_since(const StepCounts& before, const Service& service) {
  StepCounts counts = service.stats().step_kinds;
  for (const auto& [kind, count] : before) counts[kind] -= count;
  std::erase_if(counts, [](const auto& entry) { return entry.second == 0; });
  return counts;
}

std::string describe(const StepKind& kind) {
  return fmt::format("{}{}, {}", kind.exchange ? fmt::format("{}, ", name_of(*kind.exchange)) : "",
                     kind.split ? "split" : "whole", kind.graph ? "graph" : "eager");
}

TrialRun run_trial(Engine& engine, const Trial& trial, bool traced) {
  // Shared, because a failed engine may keep its observer.
  const auto rows = std::make_shared<std::vector<RowDigest>>();
  if (traced) {
    engine.observe_layers(
        [rows](std::span<const RowDigest> more) { rows->insert(rows->end(), more.begin(), more.end()); });
  }
  TrialRun run;
  const StepCounts before = engine.stats().step_kinds;
  for (const std::vector<Request>& batch : trial) {
    std::ranges::move(complete(engine, batch), std::back_inserter(run.answers));
  }
  run.steps = steps_since(before, engine);
  if (!traced) return run;

  engine.observe_layers({});
  run.rows = std::move(*rows);
  require(!run.rows.empty(), "the engine traced no layer");
  const auto first = static_cast<uint64_t>(std::ranges::min(run.rows, {}, &RowDigest::request).request);
  for (RowDigest& row : run.rows) row.request = RequestId{static_cast<uint64_t>(row.request) - first};
  return run;
}

std::vector<AnswerDifference> compare_answers(const TrialRun& run, const TrialRun& reference) {
  std::vector<AnswerDifference> differences;
  for (size_t i = 0; i < run.answers.size(); ++i) {
    const Update& got = run.answers[i];
    const Update& wanted = reference.answers.at(i);
    auto what = first_difference("prompt score", got.prompt_scores, wanted.prompt_scores);
    if (!what) what = first_difference("token", got.tokens, wanted.tokens);
    if (what) differences.push_back({static_cast<int>(i), got.group, std::move(*what)});
  }
  return differences;
}

}  // namespace baleen
