#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/reference/operations.h"

namespace baleen::reference {
namespace {

std::vector<TokenId> best_first(const std::vector<float>& x) {
  std::vector<TokenId> order(x.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](TokenId a, TokenId b) { return x[a] > x[b]; });
  return order;
}

void penalize(const SampleRow& row, const uint32_t* counts, std::vector<float>& x) {
  for (size_t t = 0; t < x.size(); ++t) {
    if (counts[t] == 0) continue;
    const auto in_output = static_cast<float>(counts[t] & ~kInPrompt);
    x[t] = x[t] > 0 ? x[t] / row.repetition_penalty : x[t] * row.repetition_penalty;
    x[t] -= row.frequency_penalty * in_output + (in_output > 0 ? row.presence_penalty : 0.0F);
  }
}

TokenId draw(const SampleRow& row, const std::vector<float>& x) {
  std::vector<TokenId> kept = best_first(x);
  if (row.temperature == 0) return kept[0];

  const double largest = x[kept[0]];
  const auto log_mass = [&](TokenId t) { return (x[t] - largest) / row.temperature; };
  std::erase_if(kept, [&](TokenId t) { return std::exp(log_mass(t)) < row.min_p; });
  if (row.top_k > 0 && row.top_k < std::ssize(kept)) kept.resize(row.top_k);
  if (row.top_p < 1) {
    double total = 0;
    for (const TokenId t : kept) total += std::exp(log_mass(t));
    size_t count = 0;
    for (double held = 0; held < row.top_p * total && count < kept.size();)
      held += std::exp(log_mass(kept[count++]));
    kept.resize(count);
  }
  std::ranges::sort(kept);
  return *std::ranges::max_element(kept, {}, [&](TokenId t) {
    return log_mass(t) - std::log(-std::log1p(-static_cast<double>(sampling_uniform(row.key, t))));
  });
}

void describe(const std::vector<float>& x, int alternatives, SampleOutcome& outcome) {
  const std::vector<TokenId> order = best_first(x);
  const double largest = x[order[0]];
  double total = 0;
  for (const float value : x) total += std::exp(value - largest);
  const auto logprob = [&](TokenId t) { return static_cast<float>(x[t] - largest - std::log(total)); };

  outcome.logprob = logprob(outcome.token);
  outcome.rank = 1 + static_cast<int32_t>(std::ranges::find(order, outcome.token) - order.begin());
  for (int i = 0; i < alternatives; ++i) {
    outcome.top_tokens[i] = order[i];
    outcome.top_logprobs[i] = logprob(order[i]);
  }
}

}  // namespace

void sample(const SampleArgs& args) {
  for (int r = 0; r < args.logits.rows; ++r) {
    const SampleRow& row = args.rows[r];
    if (row.kind == SampleRow::Kind::kPadding) continue;
    const bool draws = row.kind == SampleRow::Kind::kDraw;
    const auto seat = static_cast<size_t>(row.seat);
    SampleOutcome& outcome = args.outcomes[r];

    std::vector<float> x(args.logits.row<float>(r), args.logits.row<float>(r) + args.logits.cols);
    for (float& value : x) value *= args.logit_scale;
    if (!std::ranges::all_of(x, [](float value) { return std::isfinite(value); })) {
      outcome.token = SampleOutcome::kNotFinite;
      if (draws) args.latest_tokens[seat] = 0;
      continue;
    }

    outcome.token = row.scored_token;
    if (draws) {
      std::vector<float> adjusted = x;
      for (int b = row.first_bias; b < row.first_bias + row.bias_count; ++b) {
        adjusted[args.biases[b].token] += args.biases[b].bias;
      }
      for (TokenId token = 0; token < std::ssize(x); ++token) {
        if (!row.allows(args.masks, token)) adjusted[token] = -INFINITY;
      }
      if (row.penalized()) penalize(row, args.penalty_counts + seat * x.size(), adjusted);
      outcome.token = args.latest_tokens[seat] = draw(row, adjusted);
      if (row.penalized()) ++args.penalty_counts[seat * x.size() + outcome.token];
    }
    if (row.top_logprobs >= 0) describe(x, row.top_logprobs, outcome);
  }
}

}  // namespace baleen::reference
