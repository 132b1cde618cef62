#pragma once

#include <numbers>

#include "backend/cuda/runtime/queue.h"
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

// A warp that has a head, each lane kCount consecutive channels of it, rotates 32 pairs. Each lane works out
// the turn of one.
class WarpRotation {
 public:
  __device__ __forceinline__ WarpRotation(const Rotary& rotary, int position)
      : own_(Turn::of(position, rotary.frequencies[threadIdx.x % kWarp], rotary.magnitude)) {}

  template <int kCount>
  __device__ __forceinline__ void last_adjacent(float (&values)[kCount]) const {
    const int first_pair = kWarp - (kWarp - static_cast<int>(threadIdx.x % kWarp)) * kCount / 2;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const float2 turned = of_pair(first_pair + i / 2)({values[i], values[i + 1]});
      if (first_pair < 0) continue;
      values[i] = turned.x;
      values[i + 1] = turned.y;
    }
  }

  template <int kCount>
  __device__ __forceinline__ void first_halves(float (&values)[kCount]) const {
    constexpr int kHalfLanes = kWarp / kCount;
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Turn turn = of_pair(lane * kCount + i);
      const float other = __shfl_xor_sync(kAllLanes, values[i], kHalfLanes);
      if (lane < 2 * kHalfLanes) values[i] = turn({values[i], lane < kHalfLanes ? other : -other}).x;
    }
  }

 private:
  // Modulo 32.
  __device__ __forceinline__ Turn of_pair(int pair) const {
    return {__shfl_sync(kAllLanes, own_.cos, pair & (kWarp - 1)),
            __shfl_sync(kAllLanes, own_.sin, pair & (kWarp - 1))};
  }

  Turn own_;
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
