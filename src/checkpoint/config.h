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

enum class Architecture : uint8_t {
  kDeepseekV2,
  kDeepseekV3,  // and Kimi-K2
  kDeepseekV32,
  kDeepseekV4,
  kGptOss,
  kGraniteMoe,
  kLlama,
};

// The rotary embedding with its scaling already worked in.
struct RotaryConfig {
  std::vector<float> frequencies;  // one for each pair of channels
  float magnitude = 1.0F;          // on cosine and sine
};

// Picks the keys that a token attends to, by a small attention of its own.
struct IndexerConfig {
  int heads = 0;
  int head_size = 0;
  int kept_keys = 0;
};

// Multi-head latent attention, with the published head sizes (see LatentShape).
struct LatentConfig {
  int heads = 0;
  int query_rank = 0;  // 0 where queries come from one q_proj
  float norm_eps = 0;  // of the query's and the latent's norms
  std::optional<IndexerConfig> indexer;
};

struct GroupedConfig {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  std::vector<int> windows;  // of each layer, with 0 for the whole context; empty where none has one
};

// V4's attention. One vector a token is both key and value for all heads. A layer attends to a window of
// those, and to entries that each pool `ratio` tokens.
struct CompressedConfig {
  // With this ratio, pools overlap and the indexer picks among the entries.
  static constexpr int kIndexedRatio = 4;

  int heads = 0;
  int head_size = 0;
  int query_rank = 0;
  int output_groups = 0;  // runs of heads, each projected to `output_rank` channels
  int output_rank = 0;
  int window = 0;
  std::vector<int> ratios;  // of each layer, with 0 for the window alone
  IndexerConfig indexer;
  RotaryConfig rotary;  // of the layers with a ratio; the others have the model's

  // A draft layer has none.
  int ratio(int layer) const { return layer < std::ssize(ratios) ? ratios[layer] : 0; }
};

// Residual streams that each block reads and writes through learned mixtures.
struct StreamsConfig {
  int count = 1;
  int sinkhorn_rounds = 0;
  float eps = 0;
};

struct MoeConfig {
  RoutingRule rule;
  bool router_bias = false;  // which changes the picks and not their weights
  bool biased = false;       // the router's and the experts' products have ordinary biases
  int hash_layers = 0;       // the first so many look their picks up by token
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

// A model's config.json, checked and resolved. Where the architecture has model code, that can run it.
struct ModelConfig {
  Architecture architecture = Architecture::kLlama;
  std::string model_type;
  std::string tensor_prefix;   // of every name, where this is the text model of a larger checkpoint
  DType dtype = DType::kBf16;  // of unquantized weights, as the config declares it
  WeightFormats formats;
  bool tied_embeddings = false;

  int vocabulary = 0;
  int hidden = 0;
  int layers = 0;
  int max_positions = 0;
  float norm_eps = 0;
  std::vector<TokenId> end_tokens;

  std::variant<LatentConfig, GroupedConfig, CompressedConfig> attention;
  RotaryConfig rotary;
  float softmax_scale = 0;

  Gating gating;         // of every MLP
  int dense_layers = 0;  // the first so many have a plain MLP, and the rest have `moe`
  int dense_width = 0;
  std::optional<MoeConfig> moe;

  StreamsConfig streams;
  float embedding_scale = 1.0F;
  float residual_scale = 1.0F;
  float logit_scale = 1.0F;  // multiplies

  // Layers that the files may hold after the first `layers`.
  int cut_layers = 0;    // taken off by an override of num_hidden_layers
  int draft_layers = 0;  // for multi-token prediction
  bool dspark = false;   // another kind of drafter is in their place

  // How many tokens the first draft layer guesses in each step. It is run as layer number `layers`.
  int drafts = 0;

  SamplingDefaults sampling;

  int loaded_layers() const { return layers + (drafts > 0 ? 1 : 0); }
  int heads() const {
    return std::visit([](const auto& kind) { return kind.heads; }, attention);
  }
};

// Null where attention has none.
const IndexerConfig* indexer_of(const ModelConfig& config);

// `overrides` is a JSON object whose keys replace the config's own, or is empty. `origin` names the file in
// errors.
ModelConfig parse_config(std::string_view json, std::string_view origin, std::string_view overrides = {});

// For a checkpoint that does not declare its scheme, and for weights that are made up.
void impose_scheme(ModelConfig& config, Scheme scheme);

// Throws Error unless the checkpoint has a draft layer, or `drafts` is zero.
void ask_for_drafts(ModelConfig& config, int drafts);

// Adds a generation_config.json's end tokens and sampling defaults to `config`. What it leaves out stays as
// it was.
void merge_generation_config(ModelConfig& config, std::string_view json, std::string_view origin);

ModelConfig load_config_file(const std::filesystem::path& path, std::string_view overrides = {});
// The folder's config.json, and its generation_config.json if it has one.
ModelConfig load_config(const std::filesystem::path& folder, std::string_view overrides = {});

}  // namespace baleen
