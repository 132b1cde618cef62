#pragma once

#include "checkpoint/config.h"
#include "checkpoint/fields.h"

namespace baleen {

// Angles are F32 products, so positions must be exact in F32.
inline constexpr int kMaxPositions = 1 << 24;
inline constexpr double kDefaultTheta = 10000;

struct ScaledRotary {
  RotaryConfig rotary;
  double latent_softmax_gain = 1.0;  // YaRN's factor on the whole softmax scale, which only MLA applies
};

// Reads rope_theta and rope_scaling, or rope_parameters, for a rotation of this many channels. `own_theta`
// takes rope_theta's place.
ScaledRotary read_rotary(const Fields& config, int channels, int max_positions,
                         std::optional<double> own_theta = {});
RotaryConfig unscaled_rotary(double theta, int channels);
double read_theta(const Fields& config, std::string_view key, double fallback);

}  // namespace baleen
