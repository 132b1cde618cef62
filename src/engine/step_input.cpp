#include "engine/step_input.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "runtime/sampler.h"

namespace baleen {
namespace {

static_assert(kMaxLogitBiases + kMaxStopTokens <= Sampler::kBiasesPerDraw);
static_assert(kMaxLogprobs <= kMaxTopLogprobs);

// Below this a draw is greedy in all but name, and the reciprocal could overflow.
constexpr float kLowestTemperature = 1e-5F;

// For each pool, where a request's pages would begin among the step's if it still had its first.
using FirstPages = std::vector<int32_t>;

FirstPages add_pages(const PageList& list, std::vector<PageId>& pages) {
  FirstPages firsts;
  const auto add = [&](const std::vector<PageId>& own, int first) {
    firsts.push_back(static_cast<int32_t>(pages.size()) - first);
    pages.insert(pages.end(), own.begin(), own.end());
  };
  add(list.pages, 0);
  for (const WindowList& window : list.windows) add(window.pages, window.first);
  return firsts;
}

void add_row(TokenId token, int position, const FirstPages& first_pages, LaneInput& lane) {
  lane.tokens.push_back(token);
  lane.positions.push_back(position);
  lane.pools.resize(first_pages.size());
  for (size_t pool = 0; pool < first_pages.size(); ++pool)
    lane.pools[pool].first_pages.push_back(first_pages[pool]);
}

// Until `min_tokens` the stop tokens are banned. The runs for before and after share the other tokens'
// biases.
void add_biases(const Sequence& sequence, int position, Draws& draws, std::vector<TokenBias>& biases) {
  const Request& request = sequence.request;
  const auto size = [&] { return static_cast<int32_t>(biases.size()); };
  std::map<TokenId, float> asked;
  for (const auto& [token, bias] : request.sampling.logit_bias) asked[token] = bias;
  draws.later_position = sequence.prompt_length() + request.min_tokens;
  std::set<TokenId> banned;
  if (position < draws.later_position) banned.insert(request.stop_tokens.begin(), request.stop_tokens.end());

  draws.sample.first_bias = size();
  for (const TokenId token : banned) biases.push_back({token, -INFINITY});
  draws.first_later_bias = size();
  for (const bool later_only : {false, true}) {
    draws.sample.bias_count = size() - draws.sample.first_bias;
    for (const auto& [token, bias] : asked) {
      if (banned.contains(token) == later_only) biases.push_back({token, bias});
    }
  }
  draws.later_bias_count = size() - draws.first_later_bias;
}

Draws make_draws(const Work& work, StepInput& input) {
  const Sequence& sequence = *work.sequence;
  const SamplingParams& sampling = sequence.request.sampling;
  Draws draws{
      .sample = {.kind = SampleRow::Kind::kDraw,
                 .seat = *sequence.seat,
                 .top_logprobs = sequence.request.logprobs.value_or(-1),
                 .temperature = sampling.temperature < kLowestTemperature ? 0.0F : sampling.temperature,
                 .min_p = sampling.min_p,
                 .top_k = sampling.top_k,
                 .top_p = sampling.top_p,
                 .repetition_penalty = sampling.repetition_penalty,
                 .frequency_penalty = sampling.frequency_penalty,
                 .presence_penalty = sampling.presence_penalty,
                 .first_mask_word = work.mask.empty() ? -1 : static_cast<int32_t>(input.masks.size())},
      .seed = sampling.seed,
      .position = work.last_position(),
      .late = work.late ? 1 : 0,
      .given = work.given_state.empty() ? 0 : 1,
      .last_position = sequence.last_position(),
      .drafts = work.drafts,
  };
  add_biases(sequence, draws.position + 1, draws, input.biases);
  input.masks.insert(input.masks.end(), work.mask.begin(), work.mask.end());
  if (work.first_draw && draws.sample.penalized())
    input.histories.push_back({*sequence.seat, sequence.prompt_length(), sequence.tokens});
  return draws;
}

ScoredToken read_outcome(const SampleOutcome& outcome, std::optional<int> alternatives) {
  ScoredToken result{.token = outcome.token};
  if (!alternatives || outcome.token < 0) return result;
  result.logprob = outcome.logprob;
  result.rank = outcome.rank;
  for (int i = 0; i < *alternatives; ++i)
    result.top.push_back({outcome.top_tokens[i], outcome.top_logprobs[i]});
  return result;
}

// A work, or the part of one that falls in a lane.
struct Piece {
  const Work* work;
  FirstPages first_pages;
  Range prompt;  // of positions
  Range generated;
  Range scored;
  Range last;  // the sequence's last, and those of drafts
};

Piece make_piece(const Work& work, const FirstPages& first_pages, Range positions) {
  const auto within = [&](int first, int count) {
    const int start = std::max(first, positions.first);
    return Range{start, std::max(0, std::min(first + count, positions.end()) - start)};
  };
  return {.work = &work,
          .first_pages = first_pages,
          .prompt = within(work.first_position, work.prompt_rows),
          .generated = within(work.first_position + work.prompt_rows, work.generated_rows),
          .scored = within(work.first_scored, work.scored_rows),
          .last = within(work.last_position(), work.completes ? 1 + work.drafts : 0)};
}

class LaneFiller {
 public:
  LaneFiller(const StepPlan& plan, int index, StepInput& input)
      : plan_(plan), index_(index), input_(input), lane_(input.lanes[index]) {}

  // Generated rows come first, so each piece's rows lie in up to two places.
  void fill(std::span<const Piece> pieces) {
    for (const Piece& piece : pieces) add_rows(piece, piece.generated);
    lane_.generated_rows = lane_.rows();

    int first_generated_row = 0;
    for (const Piece& piece : pieces) {
      const int first_prompt_row = add_prompt(piece);
      for (int position = piece.last.first; position < piece.last.end(); ++position) {
        const int row = piece.prompt.holds(position) ? first_prompt_row + position - piece.prompt.first
                                                     : first_generated_row + position - piece.generated.first;
        if (piece.work->keeps_state()) lane_.kept_rows.push_back(row);
        if (piece.work->draws) add_draw(piece, position - piece.work->last_position(), row);
      }
      first_generated_row += piece.generated.count;
    }
  }

 private:
  // The device has the tokens that the host has not seen, and gives the rows of drafts their positions.
  void add_rows(const Piece& piece, Range positions) {
    const Sequence& sequence = *piece.work->sequence;
    const std::vector<TokenId>& seen = sequence.tokens;
    for (int position = positions.first; position < positions.end(); ++position) {
      const int draft = std::max(0, position - piece.work->last_position());
      const TokenId unseen = ~(draft * plan_.max_running + static_cast<TokenId>(*sequence.seat));
      add_row(position < std::ssize(seen) ? seen[position] : unseen,
              draft > 0 || !piece.work->given_state.empty() ? -1 : position, piece.first_pages, lane_);
      lane_.requests.push_back(sequence.id);
      if (plan_.drafts > 0)
        lane_.following.push_back(position + 1 < std::ssize(seen) ? seen[position + 1] : 0);
    }
  }

  // Returns its first row.
  int add_prompt(const Piece& piece) {
    const Sequence& sequence = *piece.work->sequence;
    const int first_row = lane_.rows();
    add_rows(piece, piece.prompt);
    for (size_t pool = 0; pool < piece.first_pages.size() && piece.prompt.count > 0; ++pool)
      lane_.pools[pool].segments.push_back(
          {first_row, piece.prompt.count, piece.prompt.first, piece.first_pages[pool]});
    for (int position = piece.scored.first; position < piece.scored.end(); ++position) {
      lane_.sample_sources.push_back(first_row + position - piece.prompt.first);
      lane_.samples.push_back({.kind = SampleRow::Kind::kScore,
                               .scored_token = sequence.tokens[position + 1],
                               .top_logprobs = *sequence.request.prompt_logprobs});
    }
    return first_row;
  }

  void add_draw(const Piece& piece, int draft, int row) {
    const Work& work = *piece.work;
    lane_.given_states.insert(lane_.given_states.end(), work.given_state.begin(), work.given_state.end());
    lane_.sample_sources.push_back(work.given_state.empty() ? row : ~given_++);
    if (plan_.drafts == 0)
      return lane_.samples.push_back(make_draws(work, input_).sample_at(work.last_position() + 1));

    if (draft == 0) {
      input_.draws.push_back(make_draws(work, input_));
      input_.drafting.sample_sources.push_back(input_.drafting.rows());
      add_row(0, -1, piece.first_pages, input_.drafting);
    }
    input_.draws.back().places[draft] = {index_, row, static_cast<int32_t>(lane_.samples.size())};
    lane_.samples.emplace_back();
  }

  const StepPlan& plan_;
  int index_;
  StepInput& input_;
  LaneInput& lane_;
  int given_ = 0;
};

}  // namespace

StepHeader make_header(const Step& step, const StepPlan& plan) {
  StepHeader header;
  for (const Work& work : step) {
    header.rows += work.rows();
    header.plain_decode &= work.prompt_rows == 0 && work.generated_rows == 1 + work.drafts && work.draws;
  }
  if (header.plain_decode) header.rows = static_cast<int>(step.size()) * (1 + plan.drafts);
  return header;
}

StepInput make_input(const Step& step, const StepShape& shape, const StepPlan& plan) {
  StepInput input;
  std::array<std::vector<Piece>, kMaxLanes> pieces;
  int room = shape.lane_rows(make_header(step, plan).rows, 0);
  for (const Work& work : step) {
    const FirstPages first_pages = add_pages(work.sequence->pages, input.pages);
    const int early = std::min(room, work.rows());
    room -= early;
    if (early > 0) pieces[0].push_back(make_piece(work, first_pages, {work.first_position, early}));
    if (early < work.rows())
      pieces[1].push_back(make_piece(work, first_pages, {work.first_position + early, work.rows() - early}));
  }
  for (int lane = 0; lane < shape.lanes(); ++lane) LaneFiller(plan, lane, input).fill(pieces[lane]);
  return input;
}

std::vector<ScoredToken> read_outcomes(const Step& step, std::span<const SampleOutcome> outcomes) {
  std::vector<ScoredToken> results;
  results.reserve(outcomes.size());
  for (const Work& work : step) {
    const Request& request = work.sequence->request;
    for (int i = 0; i < work.samples(); ++i) {
      results.push_back(read_outcome(outcomes[results.size()],
                                     i < work.scored_rows ? request.prompt_logprobs : request.logprobs));
    }
  }
  return results;
}

}  // namespace baleen
