// gpt-oss: grouped attention with sinks and windows, stacked experts, and a bias on every projection.

#include <fmt/format.h>

#include "checkpoint/architectures/family.h"
#include "checkpoint/architectures/keys.h"
#include "checkpoint/rotary.h"

namespace baleen {
namespace {

constexpr std::string_view kSliding = "sliding_attention";

// Without a list, the even layers have the window.
std::vector<int> read_windows(const Fields& fields, int layers) {
  const int window = fields.integer("sliding_window", 1, kMaxPositions, 128);
  const std::vector<std::string> types = fields.texts("layer_types");
  if (!types.empty() && std::ssize(types) < layers)
    fields.refuse("layer_types", fmt::format("it must list {} layers", layers));
  std::vector<int> windows;
  for (int layer = 0; layer < layers; ++layer) {
    if (!types.empty() && types[layer] != kSliding && types[layer] != "full_attention")
      fields.refuse("layer_types", "a layer has sliding_attention or full_attention");
    windows.push_back((types.empty() ? layer % 2 == 0 : types[layer] == kSliding) ? window : 0);
  }
  return windows;
}

void add_attention(TableBuilder& table, const std::string& prefix) {
  const auto& grouped = std::get<GroupedConfig>(table.config.attention);
  const auto bias = [&](const char* name, int width, Cut cut) -> TensorSpec& {
    return table.words(prefix + name, {width}, table.config.dtype, TensorRole::kBias, cut);
  };
  table.grouped_attention(prefix);
  bias("q_proj.bias", grouped.heads * grouped.head_size, Cut::columns_by_heads(grouped.heads));
  for (const char* name : {"k_proj.bias", "v_proj.bias"})
    bias(name, grouped.kv_heads * grouped.head_size, Cut::columns_by_heads(grouped.kv_heads)).packing =
        Packing::kStacked;
  bias("o_proj.bias", table.config.hidden, {});
  bias("sinks", grouped.heads, Cut::columns_by_heads(grouped.heads)).role = TensorRole::kSink;
}

// Gate and up rows alternate, so a slice of the width is one run of them.
void add_experts(TableBuilder& table, const std::string& prefix) {
  const ModelConfig& config = table.config;
  const int experts = config.moe->rule.experts;
  const int width = config.moe->expert_width;
  table.matrix(prefix + "router", experts, config.hidden, TensorRole::kRouter);
  table.words(prefix + "router.bias", {experts}, config.dtype, TensorRole::kBias);

  const std::string input = prefix + "experts.gate_up_proj";
  const std::string output = prefix + "experts.down_proj";
  for (const auto& [of, outputs] : {std::pair(input, 2 * width), std::pair(output, config.hidden)}) {
    TensorSpec& bias = table.words(of + "_bias", {experts, outputs}, config.dtype, TensorRole::kBias);
    bias.kind = WeightKind::kRoutedExperts;
    bias.packing = Packing::kMlpInput;
  }
  table.stacked_experts(input, output, Projections::kRoutedExperts);
}

}  // namespace

void read_gpt_oss(const Fields& fields, ModelConfig& config) {
  if (!fields.flag("attention_bias", true)) fields.refuse("attention_bias", "gpt-oss's attention has biases");
  if (const std::optional<Fields> scheme = fields.object("quantization_config"))
    scheme->choice("quant_method", {"mxfp4"});
  config.formats.naming = Naming::kGptOss;
  if (config.gating.kind != Gating::Kind::kGptOss)
    fields.refuse("swiglu_limit", "gpt-oss's gating needs one");

  read_grouped_attention(fields, config);
  std::get<GroupedConfig>(config.attention).windows = read_windows(fields, config.layers);
  config.moe = {.rule = read_expert_counts(fields, "num_local_experts"),
                .biased = true,
                .expert_width = read_width(fields, "intermediate_size")};
  config.moe->rule.normalize = true;
}

void describe_gpt_oss(TableBuilder& builder) {
  builder.decoder([](TableBuilder& table, const std::string& prefix) {
    add_attention(table, prefix + "self_attn.");
    add_experts(table, prefix + "mlp.");
  });
}

}  // namespace baleen
