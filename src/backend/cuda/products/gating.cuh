#pragma once

// How a product joins the sums of a gate and an up row. Neither form branches, so a thread's sums overlap.

#include <limits>

#include "backend/cuda/target/device.cuh"
#include "core/gating.h"

namespace baleen::cuda {

// Of `value` times `slope`.
__device__ __forceinline__ float sigmoid(float value, float slope = 1.0F) {
  constexpr float kLog2E = 1.442695041F;
  return reciprocal(1.0F + power_of_two(value * (slope * -kLog2E)));
}

// Every kind but SiTU. Plain SiLU has infinite limits.
class Swiglu {
 public:
  __device__ __forceinline__ explicit Swiglu(const Gating& gating)
      : gate_limit_(gating.kind == Gating::Kind::kSilu ? kInfinity : gating.gate_limit),
        up_limit_(gating.kind == Gating::Kind::kSilu ? kInfinity : gating.up_limit),
        slope_(gating.kind == Gating::Kind::kGptOss ? Gating::kGptOssSlope : 1.0F),
        up_offset_(gating.kind == Gating::Kind::kGptOss ? 1.0F : -0.0F) {}

  __device__ __forceinline__ float operator()(float gate, float up) const {
    gate = at_most(gate, gate_limit_);
    up = -at_most(-at_most(up, up_limit_), up_limit_);
    return gate * sigmoid(gate, slope_) * (up + up_offset_);
  }

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  float gate_limit_;
  float up_limit_;
  float slope_;
  float up_offset_;
};

struct Situ {
  float gate_limit;
  float up_limit;

  __device__ __forceinline__ float operator()(float gate, float up) const {
    return squash(gate, gate_limit) * sigmoid(gate) * squash(up, up_limit);
  }

  static __device__ __forceinline__ float squash(float value, float limit) {
    return quick_tanh(value * reciprocal(limit)) * limit;
  }
};

// Calls function(gate), where gate(g, u) joins two sums.
template <class Function>
__device__ __forceinline__ void with_gate(const Gating& gating, Function function) {
  if (gating.kind == Gating::Kind::kSitu) {
    function(Situ{gating.gate_limit, gating.up_limit});
  } else {
    function(Swiglu(gating));
  }
}

// In place of a gate, for weights that have none.
struct Ungated {};

}  // namespace baleen::cuda
