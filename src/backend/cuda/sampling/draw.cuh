#pragma once

// Steps 3 and 4 of ops/sampling.h, for a temperature above zero.

#include <cfloat>
#include <numbers>

#include "backend/cuda/sampling/slice.cuh"
#include "ops/sampling.h"

namespace baleen::cuda::sampling {

// Values relative to the best one, at a temperature.
struct Tempered {
  float largest;
  float inverse_temperature;  // finite, so that the best token is at 0

  __device__ __forceinline__ float log_mass(float value) const {
    return (value - largest) * inverse_temperature;
  }
};

// The lowest standing that min-p and top-k leave.
template <class Team, class Slice>
__device__ __forceinline__ Standing lowest_kept(Team& team, const Slice& slice, const SampleRow& row,
                                                const Tempered& tempered, int vocabulary) {
  Standing lowest = 0;
  if (row.min_p > 0) {
    const float least_log_mass = logf(row.min_p);
    float least = tempered.largest;
    slice.for_each([&](float value, TokenId) {
      if (tempered.log_mass(value) >= least_log_mass) least = fminf(least, value);
    });
    lowest = ~team.template reduce<Largest>(~standing_of(least, kTokenMask));
  }
  if (row.top_k > 0 && row.top_k < vocabulary) lowest = max(lowest, cut_for_best(team, slice, row.top_k));
  return lowest;
}

template <class Team, class Slice>
__device__ __forceinline__ uint64_t mass_from(Team& team, const Slice& slice, const Tempered& tempered,
                                              Standing lowest) {
  const Floor floor(lowest);
  uint64_t mass = 0;
  slice.for_each([&](float value, TokenId token) {
    mass += to_mass(floor.reached_by(value, token) ? tempered.log_mass(value) : -INFINITY);
  });
  return team.template reduce<Sum>(mass);
}

// The token that wins the Gumbel race among those from `lowest` up.
//
// The exact noise is slow to work out, but -log(u) bounds it closely from above. So a thread scores only its
// most promising token, unless the bound of a second one reaches the best score in the warp.
template <class Team, class Slice>
__device__ __forceinline__ TokenId race(Team& team, const Slice& slice, uint64_t key,
                                        const Tempered& tempered, Standing lowest) {
  constexpr float kRoundingMargin = 1e-3F;
  constexpr float kLeastNoise = -3.0F;  // so the best token scores at least this
  const Floor floor(lowest);
  const auto bound = [&](float value, TokenId token) {
    return fmaf(__log2f(sampling_uniform(key, token)), -std::numbers::ln2_v<float>, tempered.log_mass(value));
  };
  const auto score = [&](float value, TokenId token) {
    return tempered.log_mass(value) - logf(-log1pf(-sampling_uniform(key, token)));
  };

  Leader promising;
  float second_bound = -INFINITY;
  const auto survey = [&](float value, TokenId token) {
    const float most = bound(value, token);
    second_bound = fmaxf(second_bound, fminf(most, promising.value));
    promising.consider(most, token);
  };
  if (lowest == 0) {
    slice.for_each(survey);
  } else {
    slice.for_each([&](float value, TokenId token) {
      if (floor.reached_by(value, token)) survey(value, token);
    });
  }

  Leader leader;
  if (promising.value + kRoundingMargin >= kLeastNoise) {
    leader.consider(score(slice.own_value(promising.token), promising.token), promising.token);
  }
  const float to_beat =
      fmaxf(from_ordered(__reduce_max_sync(kAllLanes, to_ordered(leader.value))), kLeastNoise);
  if (second_bound + kRoundingMargin >= to_beat) {
    leader = {};
    slice.for_each([&](float value, TokenId token) {
      if (floor.reached_by(value, token) && bound(value, token) + kRoundingMargin >= to_beat) {
        leader.consider(score(value, token), token);
      }
    });
  }
  return token_of(team.template reduce<Largest>(leader.standing()));
}

// Top-p needs no sorting. The winner among more tokens is the winner among those that stay, if it stays,
// which it does with a chance of `top_p`. If not, the race is run again among the tokens that are better than
// it.
template <class Team, class Slice>
__device__ __forceinline__ TokenId draw(Team& team, const Slice& slice, const SampleRow& row, float largest,
                                        int vocabulary) {
  const Tempered tempered = {largest, fminf(1 / row.temperature, FLT_MAX)};
  Standing lowest = lowest_kept(team, slice, row, tempered, vocabulary);
  double wanted = 0;
  if (row.top_p < 1) wanted = row.top_p * static_cast<double>(mass_from(team, slice, tempered, lowest));
  for (;;) {
    const TokenId winner = race(team, slice, row.key, tempered, lowest);
    if (!(row.top_p < 1)) return winner;
    lowest = standing_of(slice.value_anywhere(winner), winner) + 1;
    const uint64_t better = mass_from(team, slice, tempered, lowest);
    if (better == 0 || static_cast<double>(better) < wanted) return winner;
  }
}

}  // namespace baleen::cuda::sampling
