// DeepSeek V2, V3 and V3.2, and Kimi-K2, which is V3 with other sizes.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/architectures/family.h"
#include "checkpoint/architectures/keys.h"
#include "checkpoint/rotary.h"
#include "ops/attention.h"
#include "ops/moe.h"

namespace baleen {
namespace {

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

void add_indexer(TableBuilder& table, const std::string& prefix, const IndexerConfig& indexer,
                 int query_rank) {
  constexpr WeightKind kKind = WeightKind::kIndexers;
  const int hidden = table.config.hidden;
  table.projection(prefix + "wq_b", indexer.heads * indexer.head_size, query_rank, TensorRole::kQuery).kind =
      kKind;
  table.projection(prefix + "wk", indexer.head_size, hidden, TensorRole::kAttentionInput).kind = kKind;
  table.matrix(prefix + "weights_proj", indexer.heads, hidden, TensorRole::kAttentionInput, kKind);
  table.norm(prefix + "k_norm", indexer.head_size).kind = kKind;
  table.words(prefix + "k_norm.bias", {indexer.head_size}, DType::kF32, TensorRole::kBias).kind = kKind;
  table.cache({.width = indexer.head_size});
}

// A group slices the heads. They all read the same latents, so every member makes and caches those.
void add_attention(TableBuilder& table, const std::string& prefix) {
  using Shape = LatentShape;
  const auto& latent = std::get<LatentConfig>(table.config.attention);
  const int hidden = table.config.hidden;
  const int queries = latent.heads * (Shape::kUnrotated + Shape::kRotary);
  const Cut by_heads = Cut::rows_by_heads(latent.heads);
  if (latent.query_rank == 0) {
    table.projection(prefix + "q_proj", queries, hidden, TensorRole::kQuery, by_heads);
  } else {
    table.projection(prefix + "q_a_proj", latent.query_rank, hidden, TensorRole::kAttentionInput);
  }
  table.projection(prefix + "kv_a_proj_with_mqa", Shape::cache_width(), hidden, TensorRole::kAttentionInput)
      .packing = Packing::kStacked;
  if (latent.query_rank > 0) {
    table.norm(prefix + "q_a_layernorm", latent.query_rank);
    table.projection(prefix + "q_b_proj", queries, latent.query_rank, TensorRole::kQuery, by_heads);
  }
  table.norm(prefix + "kv_a_layernorm", Shape::kLatent);
  const WeightShape up = Shape{.heads = latent.heads}.up_projection();
  table.projection(prefix + "kv_b_proj", up.rows, up.cols, TensorRole::kAttentionInput, by_heads).packing =
      Packing::kUpProjection;
  table.projection(prefix + "o_proj", hidden, latent.heads * Shape::kValue, TensorRole::kAttentionOutput,
                   Cut::columns_by_heads(latent.heads));
  table.cache({.width = Shape::cache_width()});
  if (latent.indexer) add_indexer(table, prefix + "indexer.", *latent.indexer, latent.query_rank);
}

void add_blocks(TableBuilder& table, const std::string& layer) {
  const ModelConfig& config = table.config;
  add_attention(table, layer + "self_attn.");
  const std::string prefix = layer + "mlp.";
  if (table.layer < config.dense_layers || !config.moe)
    return table.mlp(prefix, config.dense_width, Projections::kDenseMlp);

  const MoeConfig& moe = *config.moe;
  table.matrix(prefix + "gate", moe.rule.experts, config.hidden, TensorRole::kRouter);
  if (moe.router_bias) {
    table.words(prefix + "gate.e_score_correction_bias", {moe.rule.experts}, DType::kF32,
                TensorRole::kRouterBias);
  }
  table.mlp(prefix + "experts.*.", moe.expert_width, Projections::kRoutedExperts);
  if (moe.shared_width > 0)
    table.mlp(prefix + "shared_experts.", moe.shared_width, Projections::kSharedExperts);
}

}  // namespace

void read_deepseek(const Fields& fields, ModelConfig& config) {
  const bool v3 = config.architecture != Architecture::kDeepseekV2;
  read_latent_attention(fields, config);
  if (config.architecture == Architecture::kDeepseekV32) {
    auto& latent = std::get<LatentConfig>(config.attention);
    if (latent.query_rank == 0) fields.refuse("q_lora_rank", "the indexer reads the query's latent");
    latent.indexer = read_indexer(fields);
  }
  const int dense = fields.integer("first_k_dense_replace", 0, kMaxLayers, v3 ? 3 : 0);
  config.dense_layers = fields.is_null("n_routed_experts") ? config.layers : std::min(dense, config.layers);
  if (config.dense_layers < config.layers) config.moe = read_deepseek_moe(fields, v3);
  if (v3) config.draft_layers = read_draft_layers(fields);
}

void describe_deepseek(TableBuilder& table) {
  const ModelConfig& config = table.config;
  if (config.architecture == Architecture::kDeepseekV32) table.norm_dtype = DType::kF32;
  table.decoder(add_blocks);

  for (table.layer = config.layers; table.layer < config.layers + config.draft_layers; ++table.layer) {
    const std::string prefix = table.decoder_layer(add_blocks);
    table.vocabulary(prefix + "embed_tokens", TensorRole::kEmbedding);
    table.norm(prefix + "enorm", config.hidden);
    table.norm(prefix + "hnorm", config.hidden);
    table.matrix(prefix + "eh_proj", config.hidden, 2 * config.hidden, TensorRole::kDraftInput);
    table.norm(prefix + "shared_head.norm", config.hidden).role = TensorRole::kFinalNorm;
    table.vocabulary(prefix + "shared_head.head", TensorRole::kHead);
  }
}

}  // namespace baleen
