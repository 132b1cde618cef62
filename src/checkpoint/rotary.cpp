// Frequencies are rounded to F32 at the steps where transformers rounds them: a late position multiplies any
// difference by its own size.

#include "checkpoint/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace baleen {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kMaxFactor = 1e6;
constexpr std::string_view kOriginalLength = "original_max_position_embeddings";

// Positions per radian of each pair, before scaling.
std::vector<float> base_periods(double theta, int channels) {
  std::vector<float> periods;
  for (int channel = 0; channel < channels; channel += 2) {
    periods.push_back(static_cast<float>(std::pow(theta, static_cast<double>(channel) / channels)));
  }
  return periods;
}

// A key that nothing reads may be another implementation's way to change the rotation.
void refuse_other_keys(const Fields& scaling, std::initializer_list<std::string_view> known) {
  constexpr std::string_view kShared[] = {"type",      "rope_type",    "rope_theta", "partial_rotary_factor",
                                          "finetuned", kOriginalLength};
  for (const std::string& key : scaling.keys()) {
    if (std::ranges::count(known, key) + std::ranges::count(kShared, key) == 0) {
      scaling.refuse(key, "this kind of scaling has no such setting");
    }
  }
}

double yarn_magnitude(double factor, double weight) { return 1.0 + 0.1 * weight * std::log(factor); }

ScaledRotary yarn(const Fields& scaling, double theta, int channels, int original_length, int max_positions) {
  refuse_other_keys(scaling, {"factor", "attention_factor", "mscale", "mscale_all_dim", "beta_fast",
                              "beta_slow", "truncate"});
  const double factor = scaling.number("factor", 1, kMaxFactor,
                                       std::max(1.0, static_cast<double>(max_positions) / original_length));
  // The pair that makes this many turns over the original length.
  const auto pair_turning = [&](double turns) {
    return channels * std::log(original_length / (turns * kTurn)) / (2 * std::log(theta));
  };
  const double slow_turns = scaling.number("beta_slow", 1e-3, 1e6, 1);
  double low = pair_turning(scaling.number("beta_fast", slow_turns, 1e6, 32));
  double high = pair_turning(slow_turns);
  if (scaling.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, channels - 1.0);
  const auto span = static_cast<float>(std::abs(high - low) < 1e-30 ? 0.001 : high - low);

  ScaledRotary result;
  float pair = 0;
  for (const float period : base_periods(theta, channels)) {
    const float kept = 1 - std::clamp((pair++ - static_cast<float>(low)) / span, 0.0F, 1.0F);
    result.rotary.frequencies.push_back(1 / (static_cast<float>(factor) * period) * (1 - kept) +
                                        1 / period * kept);
  }

  const double mscale = scaling.number("mscale", 0, 100, 0);
  const double mscale_all = scaling.number("mscale_all_dim", 0, 100, 0);
  const double whole = yarn_magnitude(factor, mscale_all);
  const double implied =
      mscale != 0 && mscale_all != 0 ? yarn_magnitude(factor, mscale) / whole : yarn_magnitude(factor, 1);
  result.rotary.magnitude = static_cast<float>(scaling.number("attention_factor", 1e-3, 1e3, implied));
  result.latent_softmax_gain = whole * whole;
  return result;
}

void scale_linearly(const Fields& scaling, std::vector<float>& frequencies) {
  refuse_other_keys(scaling, {"factor"});
  const auto factor = static_cast<float>(scaling.number("factor", 1, kMaxFactor));
  for (float& frequency : frequencies) frequency /= factor;
}

// Pairs that turn fewer than `low` times over the original length slow down by the factor, those that turn
// more than `high` times stay, and the rest are blended.
void scale_as_llama3(const Fields& scaling, int original_length, std::vector<float>& frequencies) {
  refuse_other_keys(scaling, {"factor", "low_freq_factor", "high_freq_factor"});
  const auto factor = static_cast<float>(scaling.number("factor", 1, kMaxFactor));
  const auto low = static_cast<float>(scaling.number("low_freq_factor", 1e-3, 1e6));
  const auto high = static_cast<float>(scaling.number("high_freq_factor", 1e-3, 1e6));
  if (high <= low) scaling.refuse("high_freq_factor", "it must be above low_freq_factor");
  for (float& frequency : frequencies) {
    const float turns = static_cast<float>(original_length) / (static_cast<float>(kTurn) / frequency);
    const float kept = std::clamp((turns - low) / (high - low), 0.0F, 1.0F);
    frequency = (1 - kept) * frequency / factor + kept * frequency;
  }
}

// Theta has three possible homes, and implementations differ in which of them wins.
double agreed_theta(std::initializer_list<std::optional<Fields>> homes) {
  std::optional<double> theta;
  for (const std::optional<Fields>& home : homes) {
    if (!home || !home->has("rope_theta")) continue;
    const double value = read_theta(*home, "rope_theta", kDefaultTheta);
    if (theta && *theta != value) home->refuse("rope_theta", "the config also gives another rope_theta");
    theta = value;
  }
  return theta.value_or(kDefaultTheta);
}

}  // namespace

double read_theta(const Fields& config, std::string_view key, double fallback) {
  return config.number(key, 2, 1e12, fallback);
}

RotaryConfig unscaled_rotary(double theta, int channels) {
  RotaryConfig rotary;
  for (const float period : base_periods(theta, channels)) rotary.frequencies.push_back(1 / period);
  return rotary;
}

ScaledRotary read_rotary(const Fields& config, int channels, int max_positions,
                         std::optional<double> own_theta) {
  const std::optional<Fields> parameters = config.object("rope_parameters");
  std::optional<Fields> scaling = config.object("rope_scaling");
  if (!scaling || scaling->keys().empty()) scaling = parameters;
  const double theta = own_theta.value_or(agreed_theta({config, parameters, scaling}));
  config.number("partial_rotary_factor", 1, 1, 1);

  ScaledRotary result{unscaled_rotary(theta, channels)};
  if (!scaling) return result;

  scaling->number("partial_rotary_factor", 1, 1, 1);
  const int original_length = (config.has(kOriginalLength) ? config : *scaling)
                                  .integer(kOriginalLength, 1, kMaxPositions, max_positions);
  const std::string type = scaling->choice(scaling->has("rope_type") ? "rope_type" : "type",
                                           {"default", "yarn", "llama3", "linear"}, "default");
  if (type == "yarn") return yarn(*scaling, theta, channels, original_length, max_positions);
  if (type == "llama3") scale_as_llama3(*scaling, original_length, result.rotary.frequencies);
  if (type == "linear") scale_linearly(*scaling, result.rotary.frequencies);
  if (type == "default") refuse_other_keys(*scaling, {});
  return result;
}

}  // namespace baleen
