#pragma once

#include "checkpoint/config.h"
#include "checkpoint/fields.h"

namespace baleen {

// Angles are F32 products, so positions must be exact in F32.
inline constexpr int kMaxPositions = 1 << 24;

struct ScaledRotary {
  RotaryConfig rotary;
  double latent_softmax_gain = 1.0;  // YaRN's factor on the whole softmax scale, which only MLA applies
};

// Reads rope_theta and rope_scaling, or rope_parameters, for a rotation of this many channels.
ScaledRotary read_rotary(const Fields& config, int channels, int max_positions);

}  // namespace baleen
