#pragma once

#include <numbers>

#include "ops/attention.h"

namespace baleen::cuda::attention {

// The rotation of one pair of channels.
struct Turn {
  float cos;
  float sin;

  // Angles pass 100,000 radians. Dropping the whole turns in F64 is as exact as sincosf, and has no slow
  // path.
  static __device__ __forceinline__ Turn of(int position, float frequency, float magnitude) {
    const double turns = static_cast<float>(position) * frequency * (std::numbers::inv_pi / 2);
    Turn turn;
    sincospif(2 * static_cast<float>(turns - rint(turns)), &turn.sin, &turn.cos);
    return {turn.cos * magnitude, turn.sin * magnitude};
  }
  __device__ __forceinline__ float2 operator()(float2 pair) const {
    return {fmaf(pair.x, cos, -pair.y * sin), fmaf(pair.y, cos, pair.x * sin)};
  }
};

// The rotations of consecutive pairs. Their frequencies are weights, so they can be read early.
template <int kPairs>
struct Turns {
  float frequencies[kPairs];
  float magnitude;
  Turn turns[kPairs];

  __device__ __forceinline__ Turns(const Rotary& rotary, int first_pair) : magnitude(rotary.magnitude) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) frequencies[i] = rotary.frequencies[first_pair + i];
  }
  __device__ __forceinline__ void move_to(int position) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) turns[i] = Turn::of(position, frequencies[i], magnitude);
  }
  __device__ __forceinline__ const Turn& operator[](int pair) const { return turns[pair]; }
};

}  // namespace baleen::cuda::attention
