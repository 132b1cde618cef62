// Where a key may be left out, its default is that of transformers.

#include "checkpoint/config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "checkpoint/fields.h"
#include "checkpoint/file.h"
#include "checkpoint/rotary.h"
#include "core/error.h"
#include "core/units.h"
#include "ops/attention.h"
#include "ops/moe.h"
#include "ops/sampling.h"

namespace baleen {
namespace {

constexpr size_t kMaxConfigBytes = 4 * kMiB;
constexpr int kMaxLayers = 256;
constexpr int kMaxWidth = 1 << 18;
constexpr int kWidthMultiple = 32;
constexpr int kMaxVocabulary = 1 << 22;
constexpr int kMaxHeads = 128;

struct Family {
  std::string_view class_name;
  std::string_view model_type;
  Architecture architecture;
};
constexpr Family kFamilies[] = {
    {"DeepseekV2ForCausalLM", "deepseek_v2", Architecture::kDeepseekV2},
    {"DeepseekV3ForCausalLM", "deepseek_v3", Architecture::kDeepseekV3},
    {"GraniteMoeForCausalLM", "granitemoe", Architecture::kGraniteMoe},
    {"LlamaForCausalLM", "llama", Architecture::kLlama},
};

// Both names must agree: relatives often keep one of them and change the arithmetic.
const Family& read_family(const Fields& fields) {
  const std::vector<std::string> classes = fields.texts("architectures");
  const std::string type = fields.text("model_type", "");
  std::string supported;
  for (const Family& family : kFamilies) {
    if (classes.empty() ? type == family.model_type : classes.front() == family.class_name) {
      fields.choice("model_type", {family.model_type}, family.model_type);
      return family;
    }
    supported +=
        fmt::format("{}{} ({})", supported.empty() ? "" : ", ", family.class_name, family.model_type);
  }
  fields.refuse(classes.empty() ? "model_type" : "architectures", "supported: " + supported);
}

void refuse_unsupported_features(const Fields& fields) {
  for (const std::string_view key : {"attention_bias", "mlp_bias"}) {
    if (fields.flag(key, false)) fields.refuse(key, "projections with biases are not supported");
  }
  if (fields.has("sliding_window") && fields.flag("use_sliding_window", true)) {
    fields.refuse("sliding_window", "only full attention is supported");
  }
  for (const std::string& type : fields.texts("layer_types")) {
    if (type != "full_attention") fields.refuse("layer_types", "only full attention is supported");
  }
  if (!fields.flag("is_causal", true)) fields.refuse("is_causal", "only causal attention is supported");
  for (const std::string_view key : {"index_topk", "attn_logit_softcapping", "final_logit_softcapping",
                                     "clip_qkv", "llama_4_scaling", "compression_config", "quantization"}) {
    if (fields.has(key)) fields.refuse(key, "models with this setting are not supported");
  }
}

DType read_dtype(const Fields& fields) {
  const std::string name = fields.choice(fields.has("dtype") ? "dtype" : "torch_dtype",
                                         {"bfloat16", "float16", "float32"}, "bfloat16");
  return name == "bfloat16" ? DType::kBf16 : name == "float16" ? DType::kF16 : DType::kF32;
}

Gating read_gating(const Fields& fields, bool deepseek) {
  const auto limit = [&](std::string_view key) { return static_cast<float>(fields.number(key, 1e-3, 1e6)); };
  const bool situ = fields.choice("hidden_act", {"silu", "swish", "situ"}, "silu") == "situ";
  const bool clamped = fields.number("swiglu_limit", 0, 1e6, 0) > 0;
  // Families give this key different meanings. DeepSeek's is that of V4.
  if (clamped && (situ || !deepseek)) fields.refuse("swiglu_limit", "only DeepSeek's SiLU can be limited");
  if (situ) return {Gating::Kind::kSitu, limit("activation_situ_beta"), limit("activation_situ_linear_beta")};
  if (clamped) return {Gating::Kind::kClamped, limit("swiglu_limit"), limit("swiglu_limit")};
  return {};
}

// A size that is some weight's input width.
int read_width(const Fields& fields, std::string_view key, std::optional<int> fallback = {}) {
  const int width = fields.integer(key, kWidthMultiple, kMaxWidth, fallback);
  if (width % kWidthMultiple != 0)
    fields.refuse(key, fmt::format("it must be a multiple of {}", kWidthMultiple));
  return width;
}

float read_multiplier(const Fields& fields, std::string_view key, double fallback = 1) {
  return static_cast<float>(fields.number(key, 1e-6, 1e6, fallback));
}

void read_latent_attention(const Fields& fields, ModelConfig& config) {
  for (const auto& [key, size] : {std::pair{"kv_lora_rank", LatentShape::kLatent},
                                  {"qk_rope_head_dim", LatentShape::kRotary},
                                  {"qk_nope_head_dim", LatentShape::kUnrotated},
                                  {"v_head_dim", LatentShape::kValue}}) {
    fields.integer(key, size, size, size);
  }
  if (!fields.flag("rope_interleave", true)) {
    fields.refuse("rope_interleave", "latent attention rotates adjacent channels only");
  }
  config.attention = LatentConfig{
      .heads = fields.integer("num_attention_heads", 1, kMaxHeads),
      .query_rank = fields.is_null("q_lora_rank") ? 0 : read_width(fields, "q_lora_rank", 1536),
      .norm_eps = 1e-6F,  // neither DeepSeek's code nor transformers gives these norms rms_norm_eps
  };
  ScaledRotary scaled = read_rotary(fields, LatentShape::kRotary, config.max_positions);
  config.rotary = std::move(scaled.rotary);
  config.softmax_scale = static_cast<float>(scaled.latent_softmax_gain /
                                            std::sqrt(LatentShape::kUnrotated + LatentShape::kRotary));
}

void read_grouped_attention(const Fields& fields, ModelConfig& config) {
  const int heads = fields.integer("num_attention_heads", 1, kMaxHeads);
  const int kv_heads = fields.integer("num_key_value_heads", 1, heads, heads);
  if (heads % kv_heads != 0) {
    fields.refuse("num_key_value_heads", fmt::format("it must divide the {} attention heads", heads));
  }
  const int head_size = fields.integer("head_dim", 0, kMaxWidth, config.hidden / heads);
  if (std::ranges::count(GroupedShape::kHeadSizes, head_size) == 0) {
    fields.refuse(
        fields.has("head_dim") ? "head_dim" : "num_attention_heads",
        fmt::format("that makes heads of {} channels, and only 64 and 128 are supported", head_size));
  }
  config.attention = GroupedConfig{.heads = heads, .kv_heads = kv_heads, .head_size = head_size};
  config.rotary = read_rotary(fields, head_size, config.max_positions).rotary;
  config.softmax_scale = static_cast<float>(1 / std::sqrt(head_size));
}

void read_expert_groups(const Fields& fields, bool v3, RoutingRule& rule) {
  if (fields.is_null("n_group")) return;
  rule.groups = fields.integer("n_group", 1, kMaxExpertGroups, v3 ? 8 : 1);
  rule.kept_groups = fields.integer("topk_group", 1, rule.groups, v3 && rule.groups > 1 ? 4 : 1);
  const int size = rule.experts / rule.groups;
  if (rule.experts % rule.groups != 0) {
    fields.refuse("n_group", fmt::format("it must divide the {} routed experts", rule.experts));
  }
  if (rule.group_score == RoutingRule::GroupScore::kSumOfBestTwo && size < 2) {
    fields.refuse("n_group", "noaux_tc needs at least two experts in a group");
  }
  if (rule.kept_groups * size < rule.picks) {
    fields.refuse("topk_group",
                  fmt::format("so many groups of {} cannot supply {} experts", size, rule.picks));
  }
}

RoutingRule read_expert_counts(const Fields& fields, std::string_view experts_key) {
  const int experts = fields.integer(experts_key, 1, kMaxExperts);
  return {.experts = experts,
          .picks = fields.integer("num_experts_per_tok", 1, std::min(experts, kMaxPicks))};
}

MoeConfig read_deepseek_moe(const Fields& fields, bool v3) {
  fields.integer("moe_layer_freq", 1, 1, 1);
  MoeConfig moe{.rule = read_expert_counts(fields, "n_routed_experts"),
                .expert_width = read_width(fields, "moe_intermediate_size")};
  if (!fields.is_null("n_shared_experts")) {
    moe.shared_width =
        moe.expert_width * fields.integer("n_shared_experts", 0, kMaxWidth / moe.expert_width, v3 ? 1 : 2);
  }

  RoutingRule& rule = moe.rule;
  if (fields.choice("scoring_func", {"softmax", "sigmoid"}, v3 ? "sigmoid" : "softmax") == "sigmoid") {
    rule.score = RoutingRule::Score::kSigmoid;
  }
  const std::string method = fields.choice("topk_method", {"greedy", "group_limited_greedy", "noaux_tc"},
                                           v3 ? "noaux_tc" : "greedy");
  if (method == "noaux_tc") {
    moe.router_bias = true;
    rule.group_score = RoutingRule::GroupScore::kSumOfBestTwo;
  }
  if (method != "greedy") read_expert_groups(fields, v3, rule);
  rule.normalize = fields.flag("norm_topk_prob", v3 && !fields.is_null("norm_topk_prob"));
  rule.scale = read_multiplier(fields, "routed_scaling_factor", v3 ? 2.5 : 1);
  // V2's own code would normalise and not scale, and transformers would scale and not normalise.
  if (!v3 && rule.normalize && rule.scale != 1) {
    fields.refuse("norm_topk_prob", "V2's implementations disagree on it beside a routed_scaling_factor");
  }
  return moe;
}

void read_deepseek(const Fields& fields, ModelConfig& config) {
  const bool v3 = config.architecture == Architecture::kDeepseekV3;
  read_latent_attention(fields, config);
  const int dense = fields.integer("first_k_dense_replace", 0, kMaxLayers, v3 ? 3 : 0);
  config.dense_layers = fields.is_null("n_routed_experts") ? config.layers : std::min(dense, config.layers);
  if (config.dense_layers < config.layers) config.moe = read_deepseek_moe(fields, v3);
  if (v3) {
    config.draft_layers = fields.integer(
        fields.has("num_nextn_predict_layers") ? "num_nextn_predict_layers" : "num_mtp_layers", 0, 8, 0);
  }
}

void read_granite(const Fields& fields, ModelConfig& config) {
  fields.integer("shared_intermediate_size", 0, 0, 0);
  if (config.formats.quantized())
    fields.refuse("quantization_config", "Granite's stacked experts are not supported in a quantized form");
  read_grouped_attention(fields, config);
  config.moe = {.rule = read_expert_counts(fields, "num_local_experts"),
                .expert_width = read_width(fields, "intermediate_size")};
  config.moe->rule.normalize = true;
  config.softmax_scale = read_multiplier(fields, "attention_multiplier");
  config.embedding_scale = read_multiplier(fields, "embedding_multiplier");
  config.residual_scale = read_multiplier(fields, "residual_multiplier");
  config.logit_scale = 1 / read_multiplier(fields, "logits_scaling");
}

// An id outside the vocabulary is never drawn, so it is dropped.
void add_end_tokens(const Fields& fields, ModelConfig& config) {
  constexpr size_t kMaxEndTokens = 64;
  const std::vector<int64_t> ids = fields.integers("eos_token_id");
  if (ids.size() > kMaxEndTokens)
    fields.refuse("eos_token_id", fmt::format("the limit is {} ids", kMaxEndTokens));
  for (const int64_t id : ids) {
    if (id >= 0 && id < config.vocabulary && std::ranges::count(config.end_tokens, id) == 0) {
      config.end_tokens.push_back(static_cast<TokenId>(id));
    }
  }
}

ModelConfig read_config(const Fields& fields) {
  const Family& family = read_family(fields);
  refuse_unsupported_features(fields);
  ModelConfig config{
      .architecture = family.architecture,
      .model_type = std::string(family.model_type),
      .dtype = read_dtype(fields),
      .formats = read_formats(fields, read_dtype(fields)),
      .tied_embeddings = fields.flag("tie_word_embeddings", false),
      .vocabulary = fields.integer("vocab_size", kMaxTopLogprobs + 1, kMaxVocabulary),
      .hidden = read_width(fields, "hidden_size"),
      .layers = fields.integer("num_hidden_layers", 1, kMaxLayers),
      .max_positions = fields.integer("max_position_embeddings", 2, kMaxPositions,
                                      family.architecture == Architecture::kDeepseekV3 ? 4096 : 2048),
      .norm_eps = static_cast<float>(fields.number("rms_norm_eps", 1e-30, 1, 1e-6)),
  };
  add_end_tokens(fields, config);
  config.gating = read_gating(fields, config.model_type.starts_with("deepseek"));
  switch (config.architecture) {
    case Architecture::kDeepseekV2:
    case Architecture::kDeepseekV3:
      read_deepseek(fields, config);
      break;
    case Architecture::kGraniteMoe:
      read_granite(fields, config);
      break;
    case Architecture::kLlama:
      read_grouped_attention(fields, config);
      config.dense_layers = config.layers;
      break;
  }
  if (config.dense_layers > 0) config.dense_width = read_width(fields, "intermediate_size");
  return config;
}

}  // namespace

ModelConfig parse_config(std::string_view json, std::string_view origin, std::string_view overrides) {
  nlohmann::json root = parse_json(json, origin);
  const Fields stored(root, std::string(origin));
  if (overrides.empty()) return read_config(stored);

  const int stored_layers = stored.integer("num_hidden_layers", 0, INT32_MAX, 0);
  const nlohmann::json changes = parse_json(overrides, "the config override");
  require(changes.is_object(), "the config override must be a JSON object, such as {}",
          R"({"num_hidden_layers": 4})");
  if (changes.contains("torch_dtype")) root.erase("dtype");  // the newer spelling would hide it
  root.update(changes);
  ModelConfig config = read_config(Fields(root, fmt::format("{} with its overrides", origin)));
  config.cut_layers = std::clamp(stored_layers - config.layers, 0, kMaxLayers);
  return config;
}

void impose_scheme(ModelConfig& config, Scheme scheme) {
  require(config.architecture != Architecture::kGraniteMoe,
          "--quantization {} is not supported for Granite's stacked experts", name_of(scheme));
  config.formats = imposed(config.formats, scheme, config.moe.has_value());
}

void merge_generation_config(ModelConfig& config, std::string_view json, std::string_view origin) {
  const nlohmann::json root = parse_json(json, origin);
  const Fields fields(root, std::string(origin));
  add_end_tokens(fields, config);

  const auto take = [&](std::optional<float>& value, std::string_view key, double low, double high) {
    if (fields.has(key)) value = static_cast<float>(fields.number(key, low, high));
  };
  SamplingDefaults& sampling = config.sampling;
  take(sampling.temperature, "temperature", 0, 100);
  take(sampling.top_p, "top_p", 1e-9, 1);
  take(sampling.min_p, "min_p", 0, 1);
  take(sampling.repetition_penalty, "repetition_penalty", 0.01, 100);
  if (fields.has("top_k")) sampling.top_k = std::max(fields.integer("top_k", -1, INT32_MAX), 0);
  if (fields.has("max_new_tokens")) sampling.max_tokens = fields.integer("max_new_tokens", 1, INT32_MAX);
}

ModelConfig load_config(const std::filesystem::path& folder, std::string_view overrides) {
  const std::filesystem::path path = folder / "config.json";
  ModelConfig config = parse_config(read_file(path, kMaxConfigBytes), path.string(), overrides);
  const std::filesystem::path generation = folder / "generation_config.json";
  // A dangling link is an error: going on without the file would lose end tokens.
  if (std::filesystem::exists(std::filesystem::symlink_status(generation))) {
    merge_generation_config(config, read_file(generation, kMaxConfigBytes), generation.string());
  }
  return config;
}

}  // namespace baleen
