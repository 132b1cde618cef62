#include "checkpoint/tensor_table.h"

#include <fmt/format.h>

#include <charconv>
#include <functional>
#include <numeric>

#include "ops/attention.h"

namespace baleen {
namespace {

constexpr std::string_view kLayersPrefix = "model.layers.";

class TableBuilder {
 public:
  explicit TableBuilder(const ModelConfig& config) : config_(config) {}

  std::vector<TensorSpec> build() && {
    add("model.embed_tokens", {config_.vocabulary, config_.hidden}, TensorRole::kEmbedding);
    for (int layer = 0; layer < config_.layers; ++layer) add_layer(layer);
    add("model.norm", {config_.hidden}, TensorRole::kFinalNorm);
    if (!config_.tied_embeddings) add("lm_head", {config_.vocabulary, config_.hidden}, TensorRole::kHead);

    draft_ = true;
    for (int draft = 0; draft < config_.draft_layers; ++draft) {
      add_draft_layer(config_.layers + config_.cut_layers + draft);
    }
    return std::move(table_);
  }

 private:
  static std::string prefix_of(int layer) { return fmt::format("{}{}.", kLayersPrefix, layer); }

  void add(const std::string& module, std::vector<int64_t> shape, TensorRole role) {
    table_.push_back({module + ".weight", std::move(shape), config_.dtype, role, draft_});
  }

  void add_projection(const std::string& module, int rows, int cols, TensorRole role,
                      Projections kind = Projections::kAttention) {
    table_.push_back({module + ".weight", {rows, cols}, config_.formats[kind], role, draft_, kind});
  }

  void add_attention(const std::string& prefix, const LatentConfig& latent) {
    const int queries = latent.heads * (LatentShape::kUnrotated + LatentShape::kRotary);
    if (latent.query_rank == 0) {
      add_projection(prefix + "q_proj", queries, config_.hidden, TensorRole::kQuery);
    } else {
      add_projection(prefix + "q_a_proj", latent.query_rank, config_.hidden, TensorRole::kAttentionInput);
      add(prefix + "q_a_layernorm", {latent.query_rank}, TensorRole::kNorm);
      add_projection(prefix + "q_b_proj", queries, latent.query_rank, TensorRole::kQuery);
    }
    add_projection(prefix + "kv_a_proj_with_mqa", LatentShape::cache_width(), config_.hidden,
                   TensorRole::kAttentionInput);
    add(prefix + "kv_a_layernorm", {LatentShape::kLatent}, TensorRole::kNorm);
    const WeightShape up = LatentShape{.heads = latent.heads}.up_projection();
    add_projection(prefix + "kv_b_proj", up.rows, up.cols, TensorRole::kAttentionInput);
    add_projection(prefix + "o_proj", config_.hidden, latent.heads * LatentShape::kValue,
                   TensorRole::kAttentionOutput);
  }

  void add_attention(const std::string& prefix, const GroupedConfig& grouped) {
    const int queries = grouped.heads * grouped.head_size;
    const int keys = grouped.kv_heads * grouped.head_size;
    add_projection(prefix + "q_proj", queries, config_.hidden, TensorRole::kQuery);
    add_projection(prefix + "k_proj", keys, config_.hidden, TensorRole::kAttentionInput);
    add_projection(prefix + "v_proj", keys, config_.hidden, TensorRole::kAttentionInput);
    add_projection(prefix + "o_proj", config_.hidden, queries, TensorRole::kAttentionOutput);
  }

  void add_mlp(const std::string& prefix, int width, Projections kind) {
    add_projection(prefix + "gate_proj", width, config_.hidden, TensorRole::kMlpInput, kind);
    add_projection(prefix + "up_proj", width, config_.hidden, TensorRole::kMlpInput, kind);
    add_projection(prefix + "down_proj", config_.hidden, width,
                   kind == Projections::kRoutedExperts ? TensorRole::kExpertOutput : TensorRole::kMlpOutput,
                   kind);
  }

  void add_separate_experts(const std::string& prefix, const MoeConfig& moe) {
    add(prefix + "gate", {moe.rule.experts, config_.hidden}, TensorRole::kRouter);
    if (moe.router_bias) {
      table_.push_back({prefix + "gate.e_score_correction_bias",
                        {moe.rule.experts},
                        DType::kF32,
                        TensorRole::kRouterBias,
                        draft_});
    }
    for (int expert = 0; expert < moe.rule.experts; ++expert) {
      add_mlp(fmt::format("{}experts.{}.", prefix, expert), moe.expert_width, Projections::kRoutedExperts);
    }
    if (moe.shared_width > 0)
      add_mlp(prefix + "shared_experts.", moe.shared_width, Projections::kSharedExperts);
  }

  void add_stacked_experts(const std::string& prefix, const MoeConfig& moe) {
    const int experts = moe.rule.experts;
    add(prefix + "router.layer", {experts, config_.hidden}, TensorRole::kRouter);
    add(prefix + "input_linear", {experts, 2 * moe.expert_width, config_.hidden}, TensorRole::kMlpInput);
    add(prefix + "output_linear", {experts, config_.hidden, moe.expert_width}, TensorRole::kExpertOutput);
  }

  void add_layer(int layer) {
    const std::string prefix = prefix_of(layer);
    add(prefix + "input_layernorm", {config_.hidden}, TensorRole::kNorm);
    std::visit([&](const auto& attention) { add_attention(prefix + "self_attn.", attention); },
               config_.attention);
    add(prefix + "post_attention_layernorm", {config_.hidden}, TensorRole::kNorm);
    if (layer < config_.dense_layers || !config_.moe) {
      add_mlp(prefix + "mlp.", config_.dense_width, Projections::kDenseMlp);
    } else if (config_.architecture == Architecture::kGraniteMoe) {
      add_stacked_experts(prefix + "block_sparse_moe.", *config_.moe);
    } else {
      add_separate_experts(prefix + "mlp.", *config_.moe);
    }
  }

  void add_draft_layer(int layer) {
    const std::string prefix = prefix_of(layer);
    add(prefix + "embed_tokens", {config_.vocabulary, config_.hidden}, TensorRole::kEmbedding);
    add(prefix + "enorm", {config_.hidden}, TensorRole::kNorm);
    add(prefix + "hnorm", {config_.hidden}, TensorRole::kNorm);
    add(prefix + "eh_proj", {config_.hidden, 2 * config_.hidden}, TensorRole::kDraftInput);
    add_layer(layer);
    add(prefix + "shared_head.norm", {config_.hidden}, TensorRole::kFinalNorm);
    add(prefix + "shared_head.head", {config_.vocabulary, config_.hidden}, TensorRole::kHead);
  }

  const ModelConfig& config_;
  std::vector<TensorSpec> table_;
  bool draft_ = false;
};

}  // namespace

int64_t TensorSpec::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

WeightShape TensorSpec::matrix() const {
  return {dtype, static_cast<int>(elements() / shape.back()), static_cast<int>(shape.back())};
}

std::vector<TensorSpec> tensor_table(const ModelConfig& config) { return TableBuilder(config).build(); }

bool is_spare_tensor(const ModelConfig& config, std::string_view name) {
  if (name.ends_with(".rotary_emb.inv_freq")) return true;
  if (!name.starts_with(kLayersPrefix)) return false;
  name.remove_prefix(kLayersPrefix.size());
  int layer = -1;
  std::from_chars(name.data(), name.data() + name.size(), layer);
  return layer >= config.layers && layer < config.layers + config.cut_layers + config.draft_layers;
}

}  // namespace baleen
