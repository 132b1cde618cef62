#pragma once

// All of ops/sampling.h for one row. Beside what slice.cuh lists, the slice has two ways to take on values,
// which return the best standing that this thread saw:
//   load(logits, scale)   the scaled logits; or it returns kNotFinite
//   adjust(adjustments)   those after step 2

#include "backend/cuda/sampling/draw.cuh"

namespace baleen::cuda::sampling {

inline constexpr Standing kNotFinite = ~Standing{0};

template <class Blocks>
struct Shared {
  typename Team<Blocks>::Shared team;
  Standing alternatives[kMaxTopLogprobs];  // gathered in the first block, in any order
  uint32_t alternative_count;              // zero when the team first meets
};

struct Adjustments {
  SampleRow row;
  const TokenBias* biases;  // the row's
  const uint32_t* masks;
  const uint32_t* counts;  // the seat's

  // The mask and the penalties.
  __device__ __forceinline__ float after_bias(float value, TokenId token) const {
    if (!row.allows(masks, token)) value = -INFINITY;
    const uint32_t count = row.penalized() ? counts[token] : 0;
    if (count == 0) return value;
    const auto in_output = static_cast<float>(count & ~kInPrompt);
    value = value > 0 ? value / row.repetition_penalty : value * row.repetition_penalty;
    return value - (row.frequency_penalty * in_output + (in_output > 0 ? row.presence_penalty : 0.0F));
  }
};

// Log-probabilities, rank and alternatives, from a slice that holds the scaled logits.
template <class Blocks, class Slice>
__device__ __forceinline__ void report(Team<Blocks>& team, Shared<Blocks>& shared, const Slice& slice,
                                       float largest, Standing chosen, int alternatives,
                                       SampleOutcome& outcome) {
  const Standing cut = alternatives > 0 ? cut_for_best(team, slice, alternatives) : kNotFinite;
  uint64_t mass = 0;
  uint64_t better = 0;
  slice.for_each([&](float value, TokenId token) {
    const Standing standing = standing_of(value, token);
    mass += to_mass(value - largest);
    better += standing > chosen ? 1 : 0;
    if (standing >= cut) {
      Blocks::at(shared.alternatives[atomicAdd(&Blocks::at(shared.alternative_count, 0), 1)], 0) = standing;
    }
  });
  const float log_total = logf(static_cast<float>(team.template reduce<Sum>(mass)) / kUnitMass);
  better = team.template reduce<Sum>(better);
  if (Blocks::rank() != 0) return;

  const auto logprob = [&](Standing standing) { return value_of(standing) - largest - log_total; };
  if (threadIdx.x == 0) {
    outcome.logprob = logprob(chosen);
    outcome.rank = 1 + static_cast<int32_t>(better);
  }
  if (threadIdx.x < alternatives) {
    const Standing mine = shared.alternatives[threadIdx.x];
    int place = 0;
    for (int i = 0; i < alternatives; ++i) place += shared.alternatives[i] > mine ? 1 : 0;
    outcome.top_tokens[place] = token_of(mine);
    outcome.top_logprobs[place] = logprob(mine);
  }
}

template <class Blocks, class Slice>
__device__ __forceinline__ void sample_row(Team<Blocks>& team, Shared<Blocks>& shared, Slice& slice,
                                           const SampleArgs& args, int index) {
  const float* logits = row_of<const float>(args.logits, index);
  const bool writes = Blocks::rank() == 0 && threadIdx.x == 0;
  SampleOutcome& outcome = args.outcomes[index];
  wait_for_earlier_kernels();

  const SampleRow row = args.rows[index];
  if (row.kind == SampleRow::Kind::kPadding) return;
  const bool draws = row.kind == SampleRow::Kind::kDraw;
  const auto seat = static_cast<int64_t>(row.seat);
  const Standing best = team.template reduce<Largest>(slice.load(logits, args.logit_scale));
  if (best == kNotFinite) {
    if (writes) outcome.token = SampleOutcome::kNotFinite;
    if (writes && draws) args.latest_tokens[seat] = 0;
    return;
  }

  TokenId token = row.scored_token;
  const bool adjusts = draws && row.adjusted();
  if (draws) {
    uint32_t* counts = args.penalty_counts + seat * args.logits.cols;
    const Standing top = adjusts ? team.template reduce<Largest>(
                                       slice.adjust({row, args.biases + row.first_bias, args.masks, counts}))
                                 : best;
    // Penalties can overflow, and then there are no probabilities to draw by.
    const bool greedy = row.temperature == 0 || !isfinite(value_of(top));
    token = greedy ? token_of(top) : draw(team, slice, row, value_of(top), args.logits.cols);
    if (writes) args.latest_tokens[seat] = token;
    if (writes && row.penalized()) ++counts[token];
  }
  if (writes) outcome.token = token;
  if (row.top_logprobs < 0) return;

  if (adjusts) {
    slice.load(logits, args.logit_scale);
    __syncthreads();
  }
  report(team, shared, slice, value_of(best), standing_of(logits[token] * args.logit_scale, token),
         row.top_logprobs, outcome);
}

}  // namespace baleen::cuda::sampling
