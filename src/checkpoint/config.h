#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "checkpoint/quantization.h"
#include "core/dtype.h"
#include "core/gating.h"
#include "core/ids.h"
#include "core/routing_rule.h"

namespace baleen {

enum class Architecture : uint8_t { kDeepseekV2, kDeepseekV3, kGraniteMoe, kLlama };

// Multi-head latent attention, with the published head sizes (see LatentShape).
struct LatentConfig {
  int heads = 0;
  int query_rank = 0;  // 0 where queries come from one q_proj
  float norm_eps = 0;  // of the query's and the latent's norms
};

struct GroupedConfig {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
};

// The rotary embedding with its scaling already worked in.
struct RotaryConfig {
  std::vector<float> frequencies;  // one for each pair of channels
  float magnitude = 1.0F;          // on cosine and sine
};

struct MoeConfig {
  RoutingRule rule;
  bool router_bias = false;
  int expert_width = 0;
  int shared_width = 0;  // of all shared experts as one MLP; 0 for none
};

// What generation_config.json suggests for a request that does not say.
struct SamplingDefaults {
  std::optional<float> temperature;
  std::optional<int> top_k;  // 0 keeps all
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<int> max_tokens;
};

// A model's config.json, checked and resolved: whatever it holds, the model code can run.
struct ModelConfig {
  Architecture architecture = Architecture::kLlama;
  std::string model_type;
  DType dtype = DType::kBf16;  // of unquantized weights, as the config declares it
  WeightFormats formats;
  bool tied_embeddings = false;

  int vocabulary = 0;
  int hidden = 0;
  int layers = 0;
  int max_positions = 0;
  float norm_eps = 0;
  std::vector<TokenId> end_tokens;

  std::variant<LatentConfig, GroupedConfig> attention;
  RotaryConfig rotary;
  float softmax_scale = 0;

  Gating gating;         // of every MLP
  int dense_layers = 0;  // the first so many have a plain MLP, and the rest have `moe`
  int dense_width = 0;
  std::optional<MoeConfig> moe;

  float embedding_scale = 1.0F;
  float residual_scale = 1.0F;
  float logit_scale = 1.0F;  // multiplies

  // Layers that the files may hold after the first `layers`, and that are not run.
  int cut_layers = 0;    // taken off by an override of num_hidden_layers
  int draft_layers = 0;  // for multi-token prediction

  SamplingDefaults sampling;
};

// `overrides` is a JSON object whose keys replace the config's own, or is empty. `origin` names the file in
// errors.
ModelConfig parse_config(std::string_view json, std::string_view origin, std::string_view overrides = {});

// For a checkpoint that does not declare its scheme, and for weights that are made up.
void impose_scheme(ModelConfig& config, Scheme scheme);

// Adds a generation_config.json's end tokens and sampling defaults to `config`. What it leaves out stays as
// it was.
void merge_generation_config(ModelConfig& config, std::string_view json, std::string_view origin);

// The folder's config.json, and its generation_config.json if it has one.
ModelConfig load_config(const std::filesystem::path& folder, std::string_view overrides = {});

}  // namespace baleen
