#pragma once

#include <cstdint>

namespace baleen {

// How a gated MLP joins its gate g and its up projection u, in F32. A NaN in either gives a NaN.
//
//   kSilu      g * sigmoid(g) * u
//   kClamped   the same, after g = min(g, gate_limit) and u = clamp(u, -up_limit, up_limit)
//   kGptOss    g * sigmoid(1.702 * g) * (u + 1), after the same limits
//   kSitu      gate_limit * tanh(g / gate_limit) * sigmoid(g) * up_limit * tanh(u / up_limit)
struct Gating {
  enum class Kind : uint8_t { kSilu, kClamped, kGptOss, kSitu };
  static constexpr float kGptOssSlope = 1.702F;

  Kind kind = Kind::kSilu;
  float gate_limit = 0;  // both are positive, but for kSilu
  float up_limit = 0;

  bool operator==(const Gating&) const = default;
};

}  // namespace baleen
