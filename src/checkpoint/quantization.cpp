#include "checkpoint/quantization.h"

#include <fmt/format.h>
#include <pcre2.h>

#include <algorithm>
#include <memory>

#include "checkpoint/fields.h"

namespace baleen {
namespace {

void read_fp8(const Fields& scheme) {
  scheme.choice("fmt", {"e4m3"}, "e4m3");
  scheme.choice("activation_scheme", {"dynamic"}, "dynamic");
  // ue8m0 says that the stored scales are powers of two. They are multiplied in like any others.
  scheme.choice("scale_fmt", {"float", "ue8m0"}, "float");
  if (scheme.integers("weight_block_size") != std::vector<int64_t>{kFp8Block, kFp8Block}) {
    scheme.refuse("weight_block_size", "only FP8 in blocks of [128, 128] is supported");
  }
}

Fields required_object(const Fields& parent, std::string_view key, std::string_view reason) {
  const std::optional<Fields> object = parent.object(key);
  if (!object) parent.refuse(key, reason);
  return *object;
}

void require_symmetric(const Fields& rule) {
  if (!rule.flag("symmetric", true)) rule.refuse("symmetric", "zero points are not supported");
}

DType read_compressed_dtype(const Fields& scheme, const Fields& group) {
  const std::string format =
      (group.has("format") ? group : scheme)
          .choice("format", {"pack-quantized", "mxfp4-pack-quantized", "int-quantized"});
  const bool int8 = format == "int-quantized";
  const bool mxfp4 = format == "mxfp4-pack-quantized";

  const Fields weights = required_object(group, "weights", "it must describe the weights");
  weights.choice("type", {mxfp4 ? "float" : "int"}, "int");
  weights.integer("num_bits", int8 ? 8 : 4, int8 ? 8 : 4);
  weights.choice("strategy", {int8 ? "channel" : "group"});
  if (!int8) weights.integer("group_size", kNibbleGroup, kNibbleGroup);
  weights.choice("actorder", {"static", "weight"}, "static");  // the others permute the columns
  require_symmetric(weights);

  if (group.has("output_activations")) group.refuse("output_activations", "outputs are never quantized");
  if (!int8) {
    if (group.has("input_activations"))
      group.refuse("input_activations", "4-bit weights take BF16 activations only");
    return mxfp4 ? DType::kMxfp4 : DType::kInt4;
  }
  const Fields inputs = required_object(group, "input_activations", "int8 weights take int8 activations");
  inputs.choice("type", {"int"}, "int");
  inputs.integer("num_bits", 8, 8);
  inputs.choice("strategy", {"token"});
  if (!inputs.flag("dynamic", false)) inputs.refuse("dynamic", "stored activation scales are not supported");
  require_symmetric(inputs);
  return DType::kInt8;
}

// An entry of the list is a module's name, or "re:" and a pattern that its start must match.
bool is_listed(const Fields& fields, std::string_view key, const std::string& module) {
  constexpr uint32_t kMatchLimit = 10'000;
  const auto units = [](std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); };
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  pcre2_set_match_limit(context.get(), kMatchLimit);

  return std::ranges::any_of(fields.texts(key), [&](std::string_view entry) {
    if (!entry.starts_with("re:")) return entry == module;
    entry.remove_prefix(3);
    int error = 0;
    PCRE2_SIZE offset = 0;
    const std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> pattern(
        pcre2_compile(units(entry), entry.size(), PCRE2_ANCHORED, &error, &offset, nullptr), pcre2_code_free);
    if (!pattern) fields.refuse(key, "one of its patterns is not a regular expression");
    const int result =
        pcre2_match(pattern.get(), units(module), module.size(), 0, 0, match.get(), context.get());
    if (result < PCRE2_ERROR_NOMATCH) fields.refuse(key, "one of its patterns takes too long to match");
    return result >= 0;
  });
}

// One module stands for each kind. This only predicts: once the files are at hand, they have the last word.
void read_compressed_tensors(const Fields& scheme, int last_layer, WeightFormats& formats) {
  for (const std::string_view key : {"sparsity_config", "transform_config"}) {
    if (const auto object = scheme.object(key); object && !object->keys().empty())
      scheme.refuse(key, "checkpoints with this setting are not supported");
  }
  const Fields groups = required_object(scheme, "config_groups", "it must describe the quantized weights");
  const std::string last = fmt::format("model.layers.{}.", last_layer);
  const std::string modules[] = {last + "self_attn.o_proj", "model.layers.0.mlp.down_proj",
                                 last + "mlp.shared_experts.down_proj", last + "mlp.experts.0.down_proj"};
  const std::vector<std::string> names = groups.keys();
  if (names.size() > kProjections.size()) scheme.refuse("config_groups", "the limit is 4 groups");
  for (const std::string& name : names) {
    const Fields group = required_object(groups, name, "it must be an object");
    const DType dtype = read_compressed_dtype(scheme, group);
    for (const Projections kind : kProjections) {
      const std::string& module = modules[static_cast<size_t>(kind)];
      if ((is_listed(group, "targets", "Linear") || is_listed(group, "targets", module)) &&
          !is_listed(scheme, "ignore", module)) {
        formats[kind] = dtype;
      }
    }
  }
}

}  // namespace

bool WeightFormats::has(DType dtype) const { return std::ranges::count(dtypes, dtype) > 0; }
bool WeightFormats::quantized() const { return std::ranges::any_of(dtypes, is_quantized); }

std::string describe(const WeightFormats& formats) {
  constexpr std::string_view kNames[] = {"attention", "dense MLPs", "shared experts", "routed experts"};
  const DType usual = formats[Projections::kAttention];
  std::string text(name_of(usual));
  const char* joint = " with";
  for (const Projections kind : kProjections) {
    if (formats[kind] == usual) continue;
    text += fmt::format("{} {} {}", joint, name_of(formats[kind]), kNames[static_cast<size_t>(kind)]);
    joint = " and";
  }
  return text;
}

WeightFormats read_formats(const Fields& config, DType plain) {
  WeightFormats formats;
  formats.dtypes.fill(plain);
  if (const std::optional<Fields> scheme = config.object("quantization_config")) {
    const std::string method =
        scheme->choice("quant_method", {"fp8", "w8a8_int8", "mxfp4", "compressed-tensors"});
    if (method == "fp8") {
      read_fp8(*scheme);
      formats.dtypes.fill(DType::kFp8);
    } else if (method == "w8a8_int8") {
      formats.dtypes.fill(DType::kInt8);
    } else if (method == "mxfp4") {
      formats[Projections::kRoutedExperts] = DType::kMxfp4;
    } else {
      read_compressed_tensors(*scheme, config.integer("num_hidden_layers", 1, INT32_MAX) - 1, formats);
    }
  }
  if (config.has("expert_dtype")) {
    const bool fp4 = config.choice("expert_dtype", {"fp4", "fp8"}) == "fp4";
    if (!formats.has(DType::kFp8)) config.refuse("expert_dtype", "it needs a quantization_config of fp8");
    formats[Projections::kRoutedExperts] = fp4 ? DType::kMxfp4 : DType::kFp8;
    formats.naming = Naming::kDeepseek;
  }
  return formats;
}

std::string_view name_of(Scheme scheme) {
  constexpr std::string_view kNames[] = {"fp8", "w8a8_int8", "mxfp4", "compressed-tensors"};
  return kNames[static_cast<size_t>(scheme)];
}

bool follows(const WeightFormats& formats, Scheme scheme) {
  if (scheme == Scheme::kFp8) return formats.has(DType::kFp8);
  if (scheme == Scheme::kW8a8Int8) return formats.has(DType::kInt8);
  if (scheme == Scheme::kMxfp4) return formats.has(DType::kMxfp4);
  return formats.has(DType::kInt4) || formats.has(DType::kInt8) || formats.has(DType::kMxfp4);
}

WeightFormats imposed(WeightFormats formats, Scheme scheme, bool has_experts) {
  if (follows(formats, scheme)) return formats;
  if (scheme == Scheme::kFp8 || scheme == Scheme::kW8a8Int8) {
    formats.dtypes.fill(scheme == Scheme::kFp8 ? DType::kFp8 : DType::kInt8);
  } else {
    formats[has_experts ? Projections::kRoutedExperts : Projections::kDenseMlp] =
        scheme == Scheme::kMxfp4 ? DType::kMxfp4 : DType::kInt4;
  }
  return formats;
}

}  // namespace baleen
