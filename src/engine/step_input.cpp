#include "engine/step_input.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/runner.h"

namespace baleen {
namespace {

static_assert(kMaxLogitBiases + kMaxStopTokens <= Runner::kBiasesPerDraw);
static_assert(kMaxLogprobs <= kMaxTopLogprobs);
static_assert(SampleOutcome::kNotFinite < 0);

// Below this a draw is greedy in all but name, and the reciprocal could overflow.
constexpr float kLowestTemperature = 1e-5F;

void add_rows(const Sequence& sequence, int first_position, int rows, int32_t first_page, LaneInput& lane) {
  for (int position = first_position; position < first_position + rows; ++position) {
    const bool seen = position < std::ssize(sequence.tokens);
    lane.tokens.push_back(seen ? sequence.tokens[position] : ~static_cast<TokenId>(*sequence.seat));
    lane.positions.push_back(position);
    lane.first_pages.push_back(first_page);
    lane.requests.push_back(sequence.id);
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

// A work, or the part of one that falls in a lane.
struct Piece {
  const Work* work;
  int32_t first_page;
  Range prompt;  // of positions
  Range generated;
  Range scored;
  bool last;  // of its work
};

Piece make_piece(const Work& work, int32_t first_page, Range positions) {
  const auto within = [&](int first, int count) {
    const int start = std::max(first, positions.first);
    return Range{start, std::max(0, std::min(first + count, positions.end()) - start)};
  };
  return {.work = &work,
          .first_page = first_page,
          .prompt = within(work.first_position, work.prompt_rows),
          .generated = within(work.first_position + work.prompt_rows, work.generated_rows),
          .scored = within(work.first_scored, work.scored_rows),
          .last = positions.end() == work.first_position + work.rows()};
}

void fill_lane(std::span<const Piece> pieces, LaneInput& lane, StepInput& input) {
  // Generated rows come first, so each piece's rows lie in up to two places.
  for (const Piece& piece : pieces) {
    add_rows(*piece.work->sequence, piece.generated.first, piece.generated.count, piece.first_page, lane);
    if (!piece.work->given_state.empty()) lane.positions.back() = -1;
  }
  lane.generated_rows = lane.rows();

  int generated_end = 0;
  int given = 0;
  for (const auto& [work, first_page, prompt, generated, scored, last] : pieces) {
    const Sequence& sequence = *work->sequence;
    const int first_row = lane.rows();
    generated_end += generated.count;
    if (prompt.count > 0) {
      lane.segments.push_back({first_row, prompt.count, prompt.first, first_page});
      add_rows(sequence, prompt.first, prompt.count, first_page, lane);
    }
    for (int position = scored.first; position < scored.end(); ++position) {
      lane.sample_sources.push_back(first_row + position - prompt.first);
      lane.samples.push_back({.kind = SampleRow::Kind::kScore,
                              .scored_token = sequence.tokens[position + 1],
                              .top_logprobs = *sequence.request.prompt_logprobs});
    }
    if (!last) continue;
    const int last_row = (generated.count > 0 ? generated_end : lane.rows()) - 1;
    if (work->keeps_state()) lane.kept_rows.push_back(last_row);
    if (!work->draws) continue;
    const std::vector<std::byte>& state = work->given_state;
    lane.given_states.insert(lane.given_states.end(), state.begin(), state.end());
    lane.sample_sources.push_back(state.empty() ? last_row : ~given++);
    lane.samples.push_back(make_draw(sequence, work->first_position + work->rows(), input.biases));
    if (!work->mask.empty()) lane.samples.back().first_mask_word = static_cast<int32_t>(input.masks.size());
    input.masks.insert(input.masks.end(), work->mask.begin(), work->mask.end());
    if (work->first_draw && lane.samples.back().penalized())
      input.histories.push_back({*sequence.seat, sequence.prompt_length(), sequence.tokens});
  }
}

}  // namespace

StepHeader make_header(const Step& step) {
  StepHeader header;
  for (const Work& work : step) {
    header.rows += work.rows();
    header.plain_decode &= work.prompt_rows == 0 && work.generated_rows == 1 && work.draws;
  }
  return header;
}

StepInput make_input(const Step& step, const StepShape& shape) {
  StepInput input;
  std::array<std::vector<Piece>, kMaxLanes> pieces;
  int room = shape.lane_rows(make_header(step).rows, 0);
  for (const Work& work : step) {
    const auto first_page = static_cast<int32_t>(input.pages.size());
    const std::vector<PageId>& pages = work.sequence->pages.pages;
    input.pages.insert(input.pages.end(), pages.begin(), pages.end());
    const int early = std::min(room, work.rows());
    room -= early;
    if (early > 0) pieces[0].push_back(make_piece(work, first_page, {work.first_position, early}));
    if (early < work.rows())
      pieces[1].push_back(make_piece(work, first_page, {work.first_position + early, work.rows() - early}));
  }
  for (int lane = 0; lane < shape.lanes(); ++lane) fill_lane(pieces[lane], input.lanes[lane], input);
  return input;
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
