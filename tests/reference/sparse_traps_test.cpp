// The traps of V3.2, V4 and gpt-oss.

#include <algorithm>
#include <cmath>
#include <complex>

#include "reference/traps.h"

namespace baleen::test {
namespace {

// Runs the operation with other arguments.
template <class Args, class Change>
Hook<Args> changed(void (Stream::*operation)(const Args&), Change change) {
  return [=](Stream& stream, Args args) {
    change(args);
    (stream.*operation)(args);
  };
}

Trap heads_trap(std::string name, std::string_view model, const std::function<void(HeadsArgs&)>& change) {
  return {.name = std::move(name),
          .model = model,
          .hooks = {.prepare_heads = changed(&Stream::prepare_heads, change)}};
}

constexpr float kNoSinks[] = {-1e4F, -1e4F, -1e4F, -1e4F};
constexpr float kZeros[HeadsArgs::kRotary / 2] = {};

IndexerConfig& indexer(ModelConfig& config) {
  auto* latent = std::get_if<LatentConfig>(&config.attention);
  return latent != nullptr ? latent->indexer.value() : std::get<CompressedConfig>(config.attention).indexer;
}

void make_weights_positive(const SelectArgs& args) {
  for (int row = 0; row < args.weights.rows; ++row) {
    for (float& weight : std::span(args.weights.row<float>(row), args.weights.cols))
      weight = std::abs(weight);
  }
}

void keep_own_key(Stream& stream, const SelectArgs& args) {
  stream.select_keys(args);
  for (int row = 0; row < args.queries.rows; ++row)
    args.chosen[(row + 1) * args.shape.kept - 1] = args.layout.positions[row];
}

std::vector<Trap> indexer_traps() {
  using enum HeadsArgs::Rotation;
  return {
      heads_trap("V32RotatesAsItsAttentionDoes", "v32", [](HeadsArgs& a) { a.rotation = kLastAdjacent; }),
      heads_trap("V32KeyHasAnRmsNorm", "v32",
                 [](HeadsArgs& a) { a.norm = a.weight != nullptr ? HeadsArgs::Norm::kRms : a.norm; }),
      heads_trap("V32KeyHasNoBias", "v32", [](HeadsArgs& a) { a.bias = nullptr; }),
      heads_trap(
          "V4RotatesAsV32Does", "v4",
          [](HeadsArgs& a) { a.rotation = a.size == IndexerShape::kHeadSize ? kFirstHalves : a.rotation; }),
      {"V32IsDense", "v32", [](ModelConfig& c) { indexer(c).kept_keys = 4096; }},
      {"V32KeepsAKeyTooMany", "v32", [](ModelConfig& c) { ++indexer(c).kept_keys; }},
      {"V4KeepsAnEntryTooMany", "v4", [](ModelConfig& c) { ++indexer(c).kept_keys; }},
      {.name = "HeadWeightsArePositive",
       .model = "v32",
       .hooks = {.select_keys = changed(&Stream::select_keys, make_weights_positive)}},
      {.name = "OwnKeyIsAlwaysKept", .model = "v32", .hooks = {.select_keys = keep_own_key}},
  };
}

CompressedConfig& compressed(ModelConfig& config) { return std::get<CompressedConfig>(config.attention); }

void leave_output_rotated(Stream& stream, const CompressedAttentionArgs& args) {
  stream.compressed_attention(args);
  for (int row = 0; row < args.out.rows; ++row) {
    for (int head = 1; head <= args.shape.heads; ++head) {
      auto* pairs = reinterpret_cast<std::complex<float>*>(
          args.out.row<float>(row) + head * CompressedShape::kHeadSize - HeadsArgs::kRotary);
      const auto position = static_cast<float>(args.recent.layout.positions[row]);
      for (int i = 0; i < HeadsArgs::kRotary / 2; ++i)
        pairs[i] *= std::polar(1.0F, position * args.rotary.frequencies[i]);
    }
  }
}

void swap_overlapping_halves(const PoolArgs& args) {
  for (int row = 0; row < args.out.rows && args.span() > args.ratio; ++row) {
    float* values = args.projected.row<float>(row);
    std::swap_ranges(values, values + args.out.cols, values + args.out.cols);
  }
}

void transpose_comb(const MixArgs& args) {
  constexpr int kStreams = MixArgs::kStreams;
  for (int row = 0; row < args.out.rows; ++row) {
    float* comb = args.mixtures + row * MixArgs::kMixtures + 2 * kStreams;
    for (int j = 0; j < kStreams; ++j) {
      for (int k = 0; k < j; ++k) std::swap(comb[j * kStreams + k], comb[k * kStreams + j]);
    }
  }
}

void swap_output_groups(OpenWeight& weight) {
  const auto middle = weight.values.begin() + std::ssize(weight.values) / 2;
  std::swap_ranges(weight.values.begin(), middle, middle);
}

std::vector<Trap> v4_traps() {
  const float magnitude = 1 + 0.1F * std::log(16.0F);
  return {
      {"YarnMagnitudeApplied", "v4", [=](ModelConfig& c) { c.softmax_scale *= magnitude * magnitude; }},
      {"WindowLayerHasYarn", "v4", [](ModelConfig& c) { c.rotary = compressed(c).rotary; }},
      {"PoolingLayersHaveThePlainTheta", "v4", [](ModelConfig& c) { compressed(c).rotary = c.rotary; }},
      {"WindowLeavesOutItsOwnToken", "v4", [](ModelConfig& c) { ++compressed(c).window; }},
      {.name = "NoSink",
       .model = "v4",
       .hooks = {.compressed_attention =
                     changed(&Stream::compressed_attention, [](auto& a) { a.sinks = kNoSinks; })}},
      {.name = "OutputNotRotatedBack",
       .model = "v4",
       .hooks = {.compressed_attention = leave_output_rotated}},
      {.name = "OutputGroupsSwapped",
       .model = "v4",
       .edit_weight = edit_of("wo_a.weight", swap_output_groups)},
      {.name = "NoPositionBias", .model = "v4", .edit_weight = multiply("attn.compressor.ape", 0)},
      {.name = "OverlappingHalvesSwapped",
       .model = "v4",
       .hooks = {.pool = changed(&Stream::pool, swap_overlapping_halves)}},
      heads_trap(
          "HeavyEntriesNotRotated", "v4",
          [](HeadsArgs& a) { a.rotary = a.cache.tokens_per_entry == 128 ? Rotary{kZeros} : a.rotary; }),
      {.name = "CombTransposed", .model = "v4", .hooks = {.mix = changed(&Stream::mix, transpose_comb)}},
      {"CombBalancedOnce", "v4", [](ModelConfig& c) { c.streams.sinkhorn_rounds = 1; }},
      {"RouterTakesASigmoid", "v4", [](ModelConfig& c) { c.moe->rule.score = RoutingRule::Score::kSigmoid; }},
      {.name = "HashLayerPicksByScore",
       .model = "v4",
       .hooks = {.route = changed(&Stream::route, [](auto& a) { a.table = nullptr; })}},
      {"ClampLeftOut", "v4", [](ModelConfig& c) { c.gating = {}; }},
  };
}

std::vector<int>& windows(ModelConfig& config) { return std::get<GroupedConfig>(config.attention).windows; }

std::vector<Trap> gpt_oss_traps() {
  return {
      rotary_trap(
          "YarnRangeRounded", "gpt_oss",
          R"({"rope_scaling": {"type": "yarn", "factor": 32, "original_max_position_embeddings": 256}})"),
      {"YarnMagnitudeLeftOut", "gpt_oss", [](ModelConfig& c) { c.rotary.magnitude = 1; }},
      {"WindowLeavesOutItsOwnToken", "gpt_oss", [](ModelConfig& c) { ++windows(c)[0]; }},
      {"WindowOnOddLayers", "gpt_oss", [](ModelConfig& c) { std::ranges::reverse(windows(c)); }},
      {.name = "NoSink",
       .model = "gpt_oss",
       .hooks = {.grouped_attention =
                     changed(&Stream::grouped_attention, [](auto& a) { a.sinks = nullptr; })}},
      {"GatingIsSilu", "gpt_oss", [](ModelConfig& c) { c.gating = {}; }},
      {.name = "NoRouterBias", .model = "gpt_oss", .edit_weight = multiply("router.bias", 0)},
      {.name = "DownBiasTwice", .model = "gpt_oss", .edit_weight = multiply("down_proj_bias", 2)},
  };
}

std::vector<Trap> controls() {
  return {
      {.name = "V4Unedited", .model = "v4", .edit_weight = multiply("wo_a.weight", 1)},
      {.name = "GptOssUnedited", .model = "gpt_oss", .edit_weight = multiply("down_proj_bias", 1)},
      heads_trap("V32Unchanged", "v32", [](HeadsArgs&) {}),
  };
}

INSTANTIATE_TEST_SUITE_P(Indexer, PlantedTrap, testing::ValuesIn(indexer_traps()), name_of_trap);
INSTANTIATE_TEST_SUITE_P(V4, PlantedTrap, testing::ValuesIn(v4_traps()), name_of_trap);
INSTANTIATE_TEST_SUITE_P(GptOss, PlantedTrap, testing::ValuesIn(gpt_oss_traps()), name_of_trap);
INSTANTIATE_TEST_SUITE_P(Sparse, TrapControl, testing::ValuesIn(controls()), name_of_trap);

}  // namespace
}  // namespace baleen::test
