#pragma once

// How a product joins the sums of a gate and an up row.

#include "core/gating.h"

namespace baleen::cuda {

__device__ __forceinline__ float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

__device__ __forceinline__ float sigmoid(float value) {
  constexpr float kLog2E = 1.442695041F;
  float exponential;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(exponential) : "f"(value * -kLog2E));
  return reciprocal(1.0F + exponential);
}

struct Silu {
  __device__ __forceinline__ float operator()(float gate, float up) const {
    return gate * sigmoid(gate) * up;
  }
};

// The other kinds, which all limit both factors.
class Limited {
 public:
  __device__ __forceinline__ explicit Limited(const Gating& gating) : gating_(gating) {}

  __device__ __forceinline__ float operator()(float gate, float up) const {
    if (gating_.kind == Gating::Kind::kSitu)
      return squash(gate, gating_.gate_limit) * sigmoid(gate) * squash(up, gating_.up_limit);
    const bool gpt_oss = gating_.kind == Gating::Kind::kGptOss;
    gate = at_most(gate, gating_.gate_limit);
    up = -at_most(-at_most(up, gating_.up_limit), gating_.up_limit);
    return gate * sigmoid(gate * (gpt_oss ? Gating::kGptOssSlope : 1.0F)) * (up + (gpt_oss ? 1.0F : 0.0F));
  }

 private:
  // Unlike fminf, it keeps a NaN.
  static __device__ __forceinline__ float at_most(float value, float limit) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
    return value;
  }
  static __device__ __forceinline__ float squash(float value, float limit) {
    asm("tanh.approx.f32 %0, %1;" : "=f"(value) : "f"(value * reciprocal(limit)));
    return value * limit;
  }

  const Gating& gating_;
};

// Calls function(gate), where gate(g, u) joins two sums. One branch serves all of a thread's sums.
template <class Function>
__device__ __forceinline__ void with_gate(const Gating& gating, Function function) {
  if (gating.kind == Gating::Kind::kSilu) {
    function(Silu{});
  } else {
    function(Limited(gating));
  }
}

// In place of a gate, for weights that have none.
struct Ungated {};

}  // namespace baleen::cuda
