// The traps of rotation, routing, layout and quantization.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "checkpoint/checkpoints.h"
#include "reference/traps.h"

namespace baleen::test {
namespace {

// Pairing channels the other way is the same as reordering the last 64 rows of each head of the queries and
// keys.
WeightEdit swap_pairing(bool latent) {
  return [latent](OpenWeight& weight) {
    const bool shared_key = weight.name.ends_with("kv_a_proj_with_mqa.weight");
    if (!shared_key && !weight.name.ends_with(".q_proj.weight") && !weight.name.ends_with(".k_proj.weight"))
      return;
    const int head_rows = shared_key ? weight.shape.rows : latent ? 192 : 64;
    OpenWeight before = weight;
    for (int first = head_rows - 64; first < weight.shape.rows; first += head_rows) {
      for (int adjacent = 0; adjacent < 64; ++adjacent) {
        const int halves = adjacent / 2 + adjacent % 2 * 32;
        std::copy_n(&before.at(first + (latent ? halves : adjacent), 0), weight.shape.cols,
                    &weight.at(first + (latent ? adjacent : halves), 0));
      }
    }
  };
}

std::vector<Trap> rotary_traps() {
  constexpr std::string_view kUnscaled = R"({"rope_scaling": null, "rope_parameters": null})";
  const float base = 1 / std::sqrt(192.0F);
  return {
      {.name = "LatentAttentionPairsHalves", .model = "v2_lite", .edit_weight = swap_pairing(true)},
      {.name = "GranitePairsAdjacentChannels", .model = "granite", .edit_weight = swap_pairing(false)},
      rotary_trap("YarnOnlyPastTheOriginalLength", "v3", kUnscaled, true),
      rotary_trap("YarnRangeNotRounded", "v2_lite",
                  R"({"rope_scaling": {"type": "yarn", "factor": 40, "original_max_position_embeddings": 256,
                                       "truncate": false}})",
                  true),
      rotary_trap(
          "YarnRangeRoundedAgainstTheConfig", "granite_f32",
          R"({"rope_scaling": {"type": "yarn", "factor": 16, "original_max_position_embeddings": 256}})"),
      {"YarnMagnitudeLeftOffTheSoftmaxScale", "v2_lite", [=](ModelConfig& c) { c.softmax_scale = base; }},
      {"YarnMagnitudeNotSquared", "v3",
       [=](ModelConfig& c) { c.softmax_scale = std::sqrt(c.softmax_scale * base); }},
      {"YarnMagnitudeOnTheRotaryChannelsOnly", "v3",
       [=](ModelConfig& c) {
         c.rotary.magnitude = std::sqrt(c.softmax_scale / base);
         c.softmax_scale = base;
       }},
      {"YarnRatioLeftOffCosineAndSine", "v2", [](ModelConfig& c) { c.rotary.magnitude = 1; }},
      {"YarnMagnitudeLeftOutOfGroupedAttention", "granite_f32",
       [](ModelConfig& c) { c.rotary.magnitude = 1; }},
      {"SoftmaxScaleOfTheAbsorbedWidth", "v2_lite",
       [](ModelConfig& c) { c.softmax_scale *= std::sqrt(192.0F / 576); }},
      rotary_trap("TypeSpellingMissed", "v2_lite", kUnscaled),
      rotary_trap("RopeTypeSpellingMissed", "granite_f32", kUnscaled),
      rotary_trap("RopeParametersMissed", "v3", kUnscaled),
      rotary_trap("Llama3ScalingMissed", "llama", kUnscaled),
      rotary_trap("LinearScalingMissed", "llama_f16", kUnscaled),
      {"LatentNormsTakeTheConfigsEpsilon", "v2",
       [](ModelConfig& c) { std::get<LatentConfig>(c.attention).norm_eps = c.norm_eps; }},
  };
}

std::vector<int> best_indices(const std::vector<float>& values, int count) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int i) { return values[i]; });
  order.resize(count);
  std::ranges::sort(order);
  return order;
}

// V3's router, with the two choices that are often made wrongly.
RouteHook v3_router(float dropped_score, bool biased_weights) {
  return [=](Stream&, const RouteArgs& args) {
    const RoutingRule& rule = args.rule;
    const int size = rule.experts / rule.groups;
    for (int row = 0; row < args.logits.rows; ++row) {
      std::vector<float> weight, choice, group_scores;
      for (int e = 0; e < rule.experts; ++e) {
        const float score = 1 / (1 + std::exp(-args.logits.row<float>(row)[e]));
        choice.push_back(score + args.bias[e]);
        weight.push_back(biased_weights ? choice.back() : score);
      }
      for (auto first = choice.begin(); first != choice.end(); first += size) {
        const std::vector<int> two = best_indices({first, first + size}, 2);
        group_scores.push_back(first[two[0]] + first[two[1]]);
      }
      const std::vector<int> kept = best_indices(group_scores, rule.kept_groups);
      for (int e = 0; e < rule.experts; ++e) {
        if (!std::ranges::binary_search(kept, e / size)) choice[e] = dropped_score;
      }
      const std::vector<int> picks = best_indices(choice, rule.picks);
      float sum = 0;
      for (const int e : picks) sum += weight[e];
      for (int p = 0; p < rule.picks; ++p) {
        args.picks[row * rule.picks + p] = ExpertId{picks[p]};
        args.weights[row * rule.picks + p] = weight[picks[p]] / sum * rule.scale;
      }
    }
  };
}

void round_to_bf16(std::span<float> values) {
  for (float& value : values) value = from_bf16(to_bf16(value));
}

void route_in_bf16(Stream& stream, const RouteArgs& args) {
  for (int row = 0; row < args.logits.rows; ++row)
    round_to_bf16(std::span(args.logits.row<float>(row), args.logits.cols));
  stream.route(args);
}

std::vector<Trap> routing_traps() {
  using Rule = RoutingRule;
  constexpr std::string_view kBias = "e_score_correction_bias";
  return {
      {"V3TakesASoftmax", "v3", [](ModelConfig& c) { c.moe->rule.score = Rule::Score::kSoftmax; }},
      {"V3LeavesOutTheBias", "v3", [](ModelConfig& c) { c.moe->router_bias = false; }},
      {"V3ScoresAGroupByItsBest", "v3",
       [](ModelConfig& c) { c.moe->rule.group_score = Rule::GroupScore::kBest; }},
      {"V3KeepsEveryGroup", "v3", [](ModelConfig& c) { c.moe->rule.kept_groups = c.moe->rule.groups; }},
      {.name = "V3WeightsByTheBiasedScore", .model = "v3", .hooks = {.route = v3_router(-INFINITY, true)}},
      {"V3DoesNotNormalize", "v3", [](ModelConfig& c) { c.moe->rule.normalize = false; }},
      {"V3LeavesOutTheRoutedScale", "v3", [](ModelConfig& c) { c.moe->rule.scale = 1; }},
      {.name = "V3ScalesTheSharedExpert",
       .model = "v3",
       .edit_weight = multiply("shared_experts.down_proj.weight", 2.5F)},
      {.name = "DroppedGroupsMaskedWithZero", .model = "v3", .hooks = {.route = v3_router(0, false)}},
      {"V2Normalizes", "v2_lite", [](ModelConfig& c) { c.moe->rule.normalize = true; }},
      {"V2ScoresAGroupByItsBestTwo", "v2",
       [](ModelConfig& c) { c.moe->rule.group_score = Rule::GroupScore::kSumOfBestTwo; }},
      {"V2KeepsEveryGroup", "v2", [](ModelConfig& c) { c.moe->rule.kept_groups = c.moe->rule.groups; }},
      {.name = "RouterLogitsInBf16", .model = "v3", .hooks = {.route = route_in_bf16}},
      {.name = "RouterBiasInBf16",
       .model = "v3",
       .edit_weight = edit_of(kBias, [](OpenWeight& w) { round_to_bf16(w.values); })},
  };
}

// Applies the scales, in blocks whose size along either axis may be inferred from the two shapes.
WeightEdit scale_in_blocks(bool infer_rows, bool infer_cols) {
  return [=](OpenWeight& weight) {
    const WeightShape& shape = weight.shape;
    if (!shape.scaled()) return;
    const int rows = infer_rows ? ceil_div(shape.rows, shape.scale_rows()) : kFp8Block;
    const int cols = infer_cols ? ceil_div(shape.cols, shape.scale_cols()) : kFp8Block;
    for (int r = 0; r < shape.rows; ++r) {
      for (int c = 0; c < shape.cols; ++c)
        weight.at(r, c) *= weight.scales[r / rows * shape.scale_cols() + c / cols];
    }
    weight.scales.clear();
  };
}

void invert_scales(OpenWeight& weight) {
  for (float& scale : weight.scales) scale = 1 / scale;
}

void put_up_before_gate(OpenWeight& weight) {
  const auto half = static_cast<ptrdiff_t>(tiny_config("granite").moe->expert_width) * weight.shape.cols;
  for (auto gate = weight.values.begin(); gate != weight.values.end(); gate += 2 * half) {
    std::swap_ranges(gate, gate + half, gate + half);
  }
}

std::vector<Trap> layout_traps() {
  return {
      {.name = "Fp8BlockRowsInferred",
       .model = "v3_fp8",
       .edit_weight = edit_of("kv_a_proj_with_mqa.weight", scale_in_blocks(true, false))},
      {.name = "Fp8BlockColumnsInferred", .model = "v3_fp8", .edit_weight = scale_in_blocks(false, true)},
      {.name = "Fp8ScalesDivide", .model = "v3_fp8", .edit_weight = edit_of("o_proj.weight", invert_scales)},
      {"GraniteUsesTheUsualSoftmaxScale", "granite", [](ModelConfig& c) { c.softmax_scale = 0.125F; }},
      {"GraniteLeavesOutTheEmbeddingMultiplier", "granite", [](ModelConfig& c) { c.embedding_scale = 1; }},
      {"GraniteLeavesOutTheResidualMultiplier", "granite", [](ModelConfig& c) { c.residual_scale = 1; }},
      {"GraniteMultipliesItsLogits", "granite", [](ModelConfig& c) { c.logit_scale = 1 / c.logit_scale; }},
      {"GraniteTakesASoftmaxOverAllExperts", "granite",
       [](ModelConfig& c) { c.moe->rule.normalize = false; }},
      {.name = "GranitePutsUpBeforeGate",
       .model = "granite",
       .edit_weight = edit_of("input_linear.weight", put_up_before_gate)},
  };
}

// Changes each code of the weights that have this dtype.
WeightEdit recode(DType dtype, const std::function<float(float)>& change) {
  return [=](OpenWeight& weight) {
    if (weight.shape.dtype == dtype) std::ranges::transform(weight.values, weight.values.begin(), change);
  };
}

void swap_nibbles(OpenWeight& weight) {
  if (bits_of(weight.shape.dtype) != 4) return;
  for (size_t i = 0; i < weight.values.size(); i += 2) std::swap(weight.values[i], weight.values[i + 1]);
}

void scale_by_the_first_row(OpenWeight& weight) {
  if (!weight.scales.empty()) std::ranges::fill(weight.scales, float{weight.scales[0]});
}

void double_nibble_scales(OpenWeight& weight) {
  if (bits_of(weight.shape.dtype) != 4) return;
  for (float& scale : weight.scales) scale *= 2;
}

std::vector<Trap> quantization_traps() {
  const auto as_signed = [](float code) { return code < 0 ? code + 8 : code - 8; };
  return {
      {.name = "Int4HighNibbleFirst", .model = "v3_int4", .edit_weight = swap_nibbles},
      {.name = "Int4InTwosComplement", .model = "v3_int4", .edit_weight = recode(DType::kInt4, as_signed)},
      {.name = "Mxfp4HighNibbleFirst", .model = "v3_mxfp4", .edit_weight = swap_nibbles},
      {.name = "Mxfp4ExponentOffByOne", .model = "v3_mxfp4", .edit_weight = double_nibble_scales},
      {.name = "Mxfp4SubnormalFlushed",
       .model = "v3_mxfp4",
       .edit_weight = recode(DType::kMxfp4, [](float code) { return std::abs(code) < 1 ? 0 : code; })},
      {.name = "Int8ScaledByTensor", .model = "v3_int8", .edit_weight = scale_by_the_first_row},
      {"ClampLeftOut", "v3_mxfp4", [](ModelConfig& c) { c.gating = {}; }},
      {"ClampOnTheGateOnly", "v3_mxfp4", [](ModelConfig& c) { c.gating.up_limit = 1e6; }},
      {"ClampOfGptOss", "v3_mxfp4", [](ModelConfig& c) { c.gating.kind = Gating::Kind::kGptOss; }},
      {"SituTakenForSilu", "v3_situ", [](ModelConfig& c) { c.gating = {}; }},
      {"SituLimitsSwapped", "v3_situ",
       [](ModelConfig& c) { std::swap(c.gating.gate_limit, c.gating.up_limit); }},
  };
}

std::vector<Trap> controls() {
  const auto no_edit = [](OpenWeight&) {};
  return {
      rotary_trap("SameRotation", "v2", "{}"),
      {.name = "RightRouter", .model = "v3", .hooks = {.route = v3_router(-INFINITY, false)}},
      {.name = "RightBlocks", .model = "v3_fp8", .edit_weight = scale_in_blocks(false, false)},
      {.name = "NoEdit", .model = "v3_fp8", .edit_weight = no_edit},
      // In F32 they meet unquantized activations, so this is what shows that int8 weights are read exactly.
      {.name = "Int8Unedited", .model = "v3_int8", .edit_weight = no_edit},
      {.name = "Int4Unedited", .model = "v3_int4", .edit_weight = no_edit},
      {.name = "Mxfp4Unedited", .model = "v3_mxfp4", .edit_weight = no_edit},
  };
}

INSTANTIATE_TEST_SUITE_P(Rotary, PlantedTrap, testing::ValuesIn(rotary_traps()), name_of_trap);
INSTANTIATE_TEST_SUITE_P(Routing, PlantedTrap, testing::ValuesIn(routing_traps()), name_of_trap);
INSTANTIATE_TEST_SUITE_P(Layout, PlantedTrap, testing::ValuesIn(layout_traps()), name_of_trap);
INSTANTIATE_TEST_SUITE_P(Quantization, PlantedTrap, testing::ValuesIn(quantization_traps()), name_of_trap);

INSTANTIATE_TEST_SUITE_P(, TrapControl, testing::ValuesIn(controls()), name_of_trap);

}  // namespace
}  // namespace baleen::test
