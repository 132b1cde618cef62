// Where a key may be left out, its default is that of transformers.

#include "checkpoint/config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "checkpoint/architectures/family.h"
#include "checkpoint/architectures/keys.h"
#include "checkpoint/file.h"
#include "checkpoint/rotary.h"
#include "core/error.h"
#include "core/units.h"
#include "ops/speculation.h"

namespace baleen {
namespace {

constexpr size_t kMaxConfigBytes = 4 * kMiB;
constexpr int kMaxVocabulary = 1 << 22;

// Both names must agree: relatives often keep one of them and change the arithmetic.
const Family& read_family(const Fields& fields) {
  const std::vector<std::string> classes = fields.texts("architectures");
  const std::string type = fields.text("model_type", "");
  const std::string_view key = classes.empty() ? "model_type" : "architectures";
  if (type == "kimi_k3" || (!classes.empty() && classes.front().starts_with("KimiK3")))
    fields.refuse(key, "Kimi-K3, with its linear attention, is not supported");

  bool known_class = false;
  std::string supported;
  for (const Family& family : families()) {
    const bool same_class = !classes.empty() && classes.front() == family.class_name;
    if (type.empty() ? same_class : type == family.model_type && (classes.empty() || same_class))
      return family;
    known_class |= same_class;
    supported +=
        fmt::format("{}{} ({})", supported.empty() ? "" : ", ", family.class_name, family.model_type);
  }
  fields.refuse(known_class ? "model_type" : key, "supported: " + supported);
}

void refuse_unsupported_features(const Fields& fields, const Family& family) {
  const auto refuse = [&](std::string_view key, std::string_view reason) {
    if (std::ranges::count(family.own_keys, key) == 0) fields.refuse(key, reason);
  };
  for (const std::string_view key : {"attention_bias", "mlp_bias"}) {
    if (fields.flag(key, false)) refuse(key, "projections with biases are not supported");
  }
  if (fields.has("sliding_window") && fields.flag("use_sliding_window", true)) {
    refuse("sliding_window", "only full attention is supported");
  }
  for (const std::string& type : fields.texts("layer_types")) {
    if (type != "full_attention") refuse("layer_types", "only full attention is supported");
  }
  if (!fields.flag("is_causal", true)) refuse("is_causal", "only causal attention is supported");
  for (const std::string_view key : {"index_topk", "attn_logit_softcapping", "final_logit_softcapping",
                                     "clip_qkv", "llama_4_scaling", "compression_config", "quantization"}) {
    if (fields.has(key)) refuse(key, "models with this setting are not supported");
  }
}

DType read_dtype(const Fields& fields) {
  const std::string name = fields.choice(fields.has("dtype") ? "dtype" : "torch_dtype",
                                         {"bfloat16", "float16", "float32"}, "bfloat16");
  return name == "bfloat16" ? DType::kBf16 : name == "float16" ? DType::kF16 : DType::kF32;
}

Gating read_gating(const Fields& fields, std::optional<Gating::Kind> limited) {
  const auto limit = [&](std::string_view key) { return static_cast<float>(fields.number(key, 1e-3, 1e6)); };
  const bool situ = fields.choice("hidden_act", {"silu", "swish", "situ"}, "silu") == "situ";
  const bool clamped = fields.number("swiglu_limit", 0, 1e6, 0) > 0;
  if (clamped && (situ || !limited))
    fields.refuse("swiglu_limit", "only DeepSeek's and gpt-oss's SiLU can be limited");
  if (situ) return {Gating::Kind::kSitu, limit("activation_situ_beta"), limit("activation_situ_linear_beta")};
  if (clamped && limited) return {*limited, limit("swiglu_limit"), limit("swiglu_limit")};
  return {};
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
  refuse_unsupported_features(fields, family);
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
  config.gating = read_gating(fields, family.limited_gating);
  family.read(fields, config);
  if (config.dense_layers > 0) config.dense_width = read_width(fields, "intermediate_size");
  return config;
}

// Kimi-K2.5 keeps its text model's config inside its own, and the two may end a turn with different tokens.
// Replaces `root` by the inner one, if there is one.
bool unwrap_text_model(nlohmann::json& root, std::string_view origin) {
  const Fields outer(root, std::string(origin));
  if (outer.text("model_type", "") != "kimi_k25") return false;
  const std::optional<Fields> inner = outer.object("text_config");
  if (!inner) outer.refuse("text_config", "it must describe the text model");
  std::vector<int64_t> end_tokens = inner->integers("eos_token_id");
  for (const int64_t id : outer.integers("eos_token_id")) end_tokens.push_back(id);

  nlohmann::json text = root["text_config"];
  text["eos_token_id"] = end_tokens;
  if (!inner->has("quantization_config")) text["quantization_config"] = root["quantization_config"];
  root = std::move(text);
  return true;
}

}  // namespace

const IndexerConfig* indexer_of(const ModelConfig& config) {
  if (const auto* compressed = std::get_if<CompressedConfig>(&config.attention)) return &compressed->indexer;
  const auto* latent = std::get_if<LatentConfig>(&config.attention);
  return latent != nullptr && latent->indexer ? &*latent->indexer : nullptr;
}

ModelConfig parse_config(std::string_view json, std::string_view origin, std::string_view overrides) {
  nlohmann::json root = parse_json(json, origin);
  const bool wrapped = unwrap_text_model(root, origin);
  std::string name = fmt::format("{}{}", origin, wrapped ? "'s text_config" : "");
  int stored_layers = 0;
  if (!overrides.empty()) {
    stored_layers = Fields(root, name).integer("num_hidden_layers", 0, INT32_MAX, 0);
    nlohmann::json changes = parse_json(overrides, "the config override");
    require(changes.is_object(), "the config override must be a JSON object, such as {}",
            R"({"num_hidden_layers": 4})");
    if (const nlohmann::json inner = changes.value("text_config", nlohmann::json());
        wrapped && inner.is_object())
      changes.update(inner);
    if (changes.contains("torch_dtype")) root.erase("dtype");  // the newer spelling would hide it
    root.update(changes);
    name += " with its overrides";
  }
  const Fields fields(root, name);
  ModelConfig config = read_config(fields);
  config.cut_layers = std::clamp(stored_layers - config.layers, 0, kMaxLayers);
  if (wrapped) {
    if (config.tied_embeddings) fields.refuse("tie_word_embeddings", "a text model must have its own head");
    config.tensor_prefix = "language_model.";
  }
  return config;
}

void impose_scheme(ModelConfig& config, Scheme scheme) {
  const bool gpt_oss = config.architecture == Architecture::kGptOss;
  require(gpt_oss ? scheme == Scheme::kMxfp4 : config.architecture != Architecture::kGraniteMoe,
          "--quantization {} is not supported for {}'s stacked experts", name_of(scheme),
          gpt_oss ? "gpt-oss" : "Granite");
  config.formats = imposed(config.formats, scheme, config.moe.has_value());
}

void ask_for_drafts(ModelConfig& config, int drafts) {
  require(drafts >= 0 && drafts <= kMaxDrafts, "MTP takes 1 to {} drafts, not {}", kMaxDrafts, drafts);
  require(drafts == 0 || config.draft_layers > 0,
          "MTP needs a draft layer, and this {} checkpoint has {}; leave out --speculative-config and "
          "--speculative-algorithm",
          config.model_type,
          config.dspark ? "a DSpark drafter in its place, which is not supported"
                        : "none (num_nextn_predict_layers)");
  config.drafts = drafts;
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

ModelConfig load_config_file(const std::filesystem::path& path, std::string_view overrides) {
  return parse_config(read_file(path, kMaxConfigBytes), path.string(), overrides);
}

ModelConfig load_config(const std::filesystem::path& folder, std::string_view overrides) {
  ModelConfig config = load_config_file(folder / "config.json", overrides);
  const std::filesystem::path generation = folder / "generation_config.json";
  // A dangling link is an error: going on without the file would lose end tokens.
  if (std::filesystem::exists(std::filesystem::symlink_status(generation))) {
    merge_generation_config(config, read_file(generation, kMaxConfigBytes), generation.string());
  }
  return config;
}

}  // namespace baleen
