#include "engine/step_input.h"

#include <cmath>
#include <map>

namespace baleen {
namespace {

static_assert(kMaxLogitBiases + kMaxStopTokens <= Runner::kBiasesPerDraw);
static_assert(kMaxLogprobs <= kMaxTopLogprobs);
static_assert(SampleOutcome::kNotFinite < 0);

// Below this a draw is greedy in all but name, and the reciprocal could overflow.
constexpr float kLowestTemperature = 1e-5F;

void add_rows(const Sequence& sequence, int first_position, int rows, int32_t first_page, StepInput& input) {
  for (int position = first_position; position < first_position + rows; ++position) {
    const bool seen = position < std::ssize(sequence.tokens);
    input.tokens.push_back(seen ? sequence.tokens[position] : ~static_cast<TokenId>(*sequence.seat));
    input.positions.push_back(position);
    input.first_pages.push_back(first_page);
  }
}

// The draw of the token at `position`.
SampleRow make_draw(const Sequence& sequence, int position, std::vector<TokenBias>& biases) {
  const Request& request = sequence.request;
  const SamplingParams& sampling = request.sampling;
  std::map<TokenId, float> merged;
  for (const auto& [token, bias] : sampling.logit_bias) merged[token] = bias;
  if (position - sequence.prompt_length() < request.min_tokens) {
    for (const TokenId token : request.stop_tokens) merged[token] = -INFINITY;
  }
  const auto first_bias = static_cast<int32_t>(biases.size());
  for (const auto& [token, bias] : merged) biases.push_back({token, bias});

  return {
      .kind = SampleRow::Kind::kDraw,
      .seat = *sequence.seat,
      .top_logprobs = request.logprobs.value_or(-1),
      .key = sampling_key(sampling.seed, position),
      .temperature = sampling.temperature < kLowestTemperature ? 0.0F : sampling.temperature,
      .min_p = sampling.min_p,
      .top_k = sampling.top_k,
      .top_p = sampling.top_p,
      .repetition_penalty = sampling.repetition_penalty,
      .frequency_penalty = sampling.frequency_penalty,
      .presence_penalty = sampling.presence_penalty,
      .first_bias = first_bias,
      .bias_count = static_cast<int32_t>(merged.size()),
  };
}

ScoredToken read_outcome(const SampleOutcome& outcome, std::optional<int> alternatives) {
  ScoredToken result{.token = outcome.token};
  if (!alternatives || outcome.token == SampleOutcome::kNotFinite) return result;
  result.logprob = outcome.logprob;
  result.rank = outcome.rank;
  for (int i = 0; i < *alternatives; ++i)
    result.top.push_back({outcome.top_tokens[i], outcome.top_logprobs[i]});
  return result;
}

}  // namespace

LaunchedStep launch_step(const Step& step, Runner& runner, StepInput& input) {
  input.clear();
  // Generated rows come first, so each work's rows lie in up to two places.
  struct Place {
    int32_t first_page;
    int32_t first_generated_row;
  };
  std::vector<Place> places;
  for (const Work& work : step) {
    const Sequence& sequence = *work.sequence;
    places.push_back({static_cast<int32_t>(input.pages.size()), input.rows()});
    input.pages.insert(input.pages.end(), sequence.pages.pages.begin(), sequence.pages.pages.end());
    add_rows(sequence, work.first_position + work.prompt_rows, work.generated_rows, places.back().first_page,
             input);
  }
  input.generated_rows = input.rows();

  for (size_t i = 0; i < step.size(); ++i) {
    const Work& work = step[i];
    const Sequence& sequence = *work.sequence;
    const int first_row = input.rows();
    if (work.prompt_rows > 0) {
      input.segments.push_back({first_row, work.prompt_rows, work.first_position, places[i].first_page});
      add_rows(sequence, work.first_position, work.prompt_rows, places[i].first_page, input);
    }
    for (int position = work.first_scored; position < work.first_scored + work.scored_rows; ++position) {
      input.sample_sources.push_back(first_row + position - work.first_position);
      input.samples.push_back({.kind = SampleRow::Kind::kScore,
                               .scored_token = sequence.tokens[position + 1],
                               .top_logprobs = *sequence.request.prompt_logprobs});
    }
    if (!work.draws) continue;
    input.sample_sources.push_back(
        work.generated_rows > 0 ? places[i].first_generated_row + work.generated_rows - 1 : input.rows() - 1);
    const int position = work.first_position + work.prompt_rows + work.generated_rows;
    input.samples.push_back(make_draw(sequence, position, input.biases));
    if (work.first_draw && input.samples.back().penalized()) {
      runner.count_history(*sequence.seat, sequence.request.prompt,
                           std::span(sequence.tokens).subspan(sequence.prompt_length()));
    }
  }
  return runner.launch(input);
}

std::vector<ScoredToken> read_outcomes(const Step& step, std::span<const SampleOutcome> outcomes) {
  std::vector<ScoredToken> results;
  results.reserve(outcomes.size());
  for (const Work& work : step) {
    const Request& request = work.sequence->request;
    for (int i = 0; i < work.scored_rows; ++i) {
      results.push_back(read_outcome(outcomes[results.size()], request.prompt_logprobs));
    }
    if (work.draws) results.push_back(read_outcome(outcomes[results.size()], request.logprobs));
  }
  return results;
}

}  // namespace baleen
