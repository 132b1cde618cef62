#pragma once

// The order among tokens, and searches by it. A *slice* is a block's part of a row of logits. It has
//   for_each(visit)        visit(value, token) for this thread's tokens, in rising order
//   own_value(token)       of one of those
//   value_anywhere(token)  of any token of the row; the team must meet once more before it ends

#include <cmath>
#include <cstdint>

#include "backend/cuda/sampling/team.cuh"
#include "core/ids.h"

namespace baleen::cuda::sampling {

// A value and its token in one integer, which is larger for the better token. No token's standing is 0.
using Standing = uint64_t;
inline constexpr int kTokenBits = 24;
inline constexpr int kStandingBits = 32 + kTokenBits;
inline constexpr uint32_t kTokenMask = (1U << kTokenBits) - 1;
inline constexpr uint32_t kSignBit = 1U << 31;

// Adding zero makes the two zeros one.
__device__ __forceinline__ uint32_t to_ordered(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}
__device__ __forceinline__ float from_ordered(uint32_t ordered) {
  return __uint_as_float((ordered & kSignBit) != 0 ? ordered ^ kSignBit : ~ordered);
}
__device__ __forceinline__ Standing standing_of(float value, TokenId token) {
  return uint64_t{to_ordered(value)} << kTokenBits | (kTokenMask - token);
}
__device__ __forceinline__ float value_of(Standing standing) { return from_ordered(standing >> kTokenBits); }
__device__ __forceinline__ TokenId token_of(Standing standing) {
  return kTokenMask - (standing & kTokenMask);
}

// Tests tokens against a standing without working out theirs. Every token reaches 0, whose value is NaN.
struct Floor {
  float value;
  TokenId last_tie;

  __device__ __forceinline__ explicit Floor(Standing standing)
      : value(value_of(standing)), last_tie(token_of(standing)) {}
  __device__ __forceinline__ bool reached_by(float other, TokenId token) const {
    return !(other < value) && (other != value || token <= last_tie);
  }
};

// The best of some tokens that are shown in rising order.
struct Leader {
  float value = -INFINITY;
  TokenId token = 0;

  __device__ __forceinline__ void consider(float other_value, TokenId other_token) {
    if (other_value > value) *this = {other_value, other_token};
  }
  __device__ __forceinline__ Standing standing() const { return standing_of(value, token); }
};

// Probabilities in fixed point. The best token has 2^40, so a whole vocabulary loses under 2^-22 of its mass
// to rounding.
inline constexpr float kUnitMass = 0x1p40F;
__device__ __forceinline__ uint64_t to_mass(float log_probability) {
  return __float2ull_rn(__expf(log_probability) * kUnitMass);
}

// A standing that exactly `tokens` tokens reach, found a digit at a time.
template <class Team, class Slice>
__device__ __forceinline__ Standing cut_for_best(Team& team, const Slice& slice, uint32_t tokens) {
  Standing cut = 0;
  for (int shift = kStandingBits - Team::kDigitBits; shift >= 0; shift -= Team::kDigitBits) {
    const Standing end = cut + (Standing{Team::kBins} << shift);
    // Comparing values is cheaper, and rules out most tokens. A bound that is NaN rules out none.
    const float lowest = value_of(cut);
    slice.for_each([&](float value, TokenId token) {
      if (value < lowest) return;
      const Standing standing = standing_of(value, token);
      if (standing >= cut && standing < end)
        team.count(static_cast<uint32_t>(standing >> shift) % Team::kBins);
    });
    const auto crossing = team.cross(tokens);
    cut |= Standing{crossing.bin} << shift;
    tokens = crossing.wanted;
    if (crossing.wanted == crossing.held) break;
  }
  return cut;
}

}  // namespace baleen::cuda::sampling
