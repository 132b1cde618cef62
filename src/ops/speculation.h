#pragma once

// The bookkeeping of speculative decoding, which stays on the device so that the host need not wait for it.
//
// A request's step has a row for its latest token and one for each draft. They are sampled in turn, each only
// if the one before drew its draft. So every token comes from the logits, key and penalties that it would
// have had without drafts, whatever those are.

#include <cstdint>

#include "core/layout.h"
#include "ops/sampling.h"

namespace baleen {

inline constexpr int kMaxDrafts = 3;

// One request's draws in a step.
struct Draws {
  struct Place {
    int32_t batch = 0;
    int32_t row = 0;
    int32_t sample = 0;
  };

  SampleRow sample;  // but for its key; of kind kPadding where there is no request
  uint64_t seed = 0;
  int32_t position = 0;       // of the first row, at least
  int32_t late = 0;           // 1 if the drafts that the step before accepted are yet to be added to that
  int32_t given = 0;          // 1 if the one row is padding, and its logits come from elsewhere
  int32_t last_position = 0;  // that the request can need, or has pages for
  int32_t drafts = 0;
  // The tokens from this position on take another run of biases.
  int32_t later_position = 0;
  int32_t first_later_bias = 0;
  int32_t later_bias_count = 0;
  Place places[1 + kMaxDrafts];

  constexpr SampleRow sample_at(int token_position) const {
    SampleRow row = sample;
    row.key = sampling_key(seed, token_position);
    if (token_position >= later_position) {
      row.first_bias = first_later_bias;
      row.bias_count = later_bias_count;
    }
    return row;
  }
};

// Calls `apply` for each of the draws, in any order.
struct SpeculateArgs {
  enum class Phase : uint8_t {
    kPlace,   // before the pass: gives the rows their positions
    kVerify,  // before each sampling: leaves only the samples of `depth` that are still wanted
    kAccept,  // after the last: readies the rows for the draft layer
    kDraft,   // readies the row and the sample that draft number `depth`, from 1, comes from
  };

  struct Batch {
    TokenId* tokens = nullptr;
    int32_t* positions = nullptr;
    SampleRow* samples = nullptr;
    SampleOutcome* outcomes = nullptr;
    TokenId* following = nullptr;  // the token after each row's
    int32_t* last_rows = nullptr;  // [count]: the row of each request's last draw, or -1 if it is not here
  };

  Phase phase = Phase::kPlace;
  int depth = 0;
  int batch = 0;  // with `samples`, what is about to be sampled
  Range samples;

  int count = 0;
  Draws* draws = nullptr;
  Batch batches[2];
  Batch drafting;  // with a row and a sample for each of the draws
  int seats = 0;
  const TokenId* latest_tokens = nullptr;  // [1 + drafts, seats]: the latest token, and the drafts after it
  int32_t* accepted = nullptr;             // [seats]: how many drafts its last step took

  constexpr void apply(int index) const {
    Draws& own = draws[index];
    if (phase == Phase::kAccept) batches[0].last_rows[index] = batches[1].last_rows[index] = -1;
    if (own.sample.kind == SampleRow::Kind::kPadding) return;
    switch (phase) {
      case Phase::kPlace:
        return place(own);
      case Phase::kVerify:
        return verify(own);
      case Phase::kAccept:
        return accept(own, index);
      case Phase::kDraft:
        return draft(own, index);
    }
  }

 private:
  static constexpr int seat_of(const Draws& own) { return static_cast<int>(own.sample.seat); }
  constexpr int slot(const Draws& own, int at) const { return at * seats + seat_of(own); }
  constexpr TokenId& drawn(const Draws& own, int at) const {
    return batches[own.places[at].batch].outcomes[own.places[at].sample].token;
  }

  constexpr void place(Draws& own) const {
    if (own.late != 0) own.position += accepted[seat_of(own)];
    for (int at = 0; at <= own.drafts; ++at) {
      const Draws::Place& where = own.places[at];
      const bool real = own.given == 0 && own.position + at <= own.last_position;
      batches[where.batch].positions[where.row] = real ? own.position + at : -1;
      drawn(own, at) = SampleOutcome::kNotDrawn;
    }
  }

  constexpr void verify(const Draws& own) const {
    if (depth > 0 && depth <= own.drafts + 1)
      batches[own.places[depth - 1].batch].samples[own.places[depth - 1].sample] = {};
    if (depth > own.drafts || own.position + depth > own.last_position) return;
    const Draws::Place& where = own.places[depth];
    if (where.batch != batch || !samples.holds(where.sample)) return;
    if (depth == 0 || drawn(own, depth - 1) == latest_tokens[slot(own, depth)])
      batches[batch].samples[where.sample] = own.sample_at(own.position + depth + 1);
  }

  // Afterwards `position` is that of the last row that drew.
  constexpr void accept(Draws& own, int index) const {
    int last = 0;
    for (int at = 0; at <= own.drafts; ++at) {
      const Draws::Place& where = own.places[at];
      if (drawn(own, at) >= 0) {
        batches[where.batch].following[where.row] = drawn(own, at);
        last = at;
      } else if (at > 0) {
        batches[where.batch].positions[where.row] = -1;
      }
    }
    accepted[seat_of(own)] = last;
    own.position += last;
    batches[own.places[last].batch].last_rows[index] = own.places[last].row;
  }

  // A draft is drawn as its token will be, with the same noise, which makes the two agree most often. It
  // leaves out the penalties, because those count what they draw.
  constexpr void draft(const Draws& own, int index) const {
    const int position = own.position + depth - 1;
    const bool wanted = own.given == 0 && position + 2 <= own.last_position && !own.sample.masked();
    drafting.tokens[index] = ~slot(own, depth - 1);
    drafting.positions[index] = wanted ? position : -1;
    SampleRow row = own.sample_at(position + 2);
    row.seat = SeatId{slot(own, depth)};
    row.top_logprobs = -1;
    row.repetition_penalty = 1.0F;
    row.frequency_penalty = row.presence_penalty = 0.0F;
    drafting.samples[index] = wanted ? row : SampleRow{};
  }
};

}  // namespace baleen
