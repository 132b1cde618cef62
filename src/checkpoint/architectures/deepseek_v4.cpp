// DeepSeek V4: compressed attention, several residual streams, and experts that the first layers look up by
// token.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/architectures/family.h"
#include "checkpoint/architectures/keys.h"
#include "checkpoint/rotary.h"

namespace baleen {
namespace {

constexpr int kRotaryChannels = 64;
constexpr int kHeavyRatio = 128;

// The list goes on to the draft layers.
std::vector<int> read_ratios(const Fields& fields, int layers) {
  const std::vector<int64_t> listed = fields.integers("compress_ratios");
  if (std::ssize(listed) < layers)
    fields.refuse("compress_ratios", fmt::format("it must list {} layers", layers));
  std::vector<int> ratios;
  for (const int64_t ratio : std::span(listed).first(layers)) {
    if (ratio != 0 && ratio != CompressedConfig::kIndexedRatio && ratio != kHeavyRatio)
      fields.refuse("compress_ratios", "a ratio is 0, 4 or 128");
    ratios.push_back(static_cast<int>(ratio));
  }
  return ratios;
}

void read_attention(const Fields& fields, ModelConfig& config) {
  fields.integer("num_key_value_heads", 1, 1, 1);
  fields.integer("qk_rope_head_dim", kRotaryChannels, kRotaryChannels, kRotaryChannels);
  const double compressed_theta = read_theta(fields, "compress_rope_theta", 160000);
  CompressedConfig attention{
      .heads = fields.integer("num_attention_heads", 1, kMaxHeads),
      .head_size = read_head_size(fields, "head_dim", 512),
      .query_rank = read_width(fields, "q_lora_rank"),
      .output_groups = fields.integer("o_groups", 1, kMaxHeads),
      .output_rank = read_width(fields, "o_lora_rank"),
      .window = fields.integer("sliding_window", 1, kMaxPositions, 128),
      .ratios = read_ratios(fields, config.layers),
      .indexer = read_indexer(fields),
      // YaRN changes the frequencies and nothing else.
      .rotary =
          {read_rotary(fields, kRotaryChannels, config.max_positions, compressed_theta).rotary.frequencies},
  };
  if (attention.heads % attention.output_groups != 0)
    fields.refuse("o_groups", fmt::format("it must divide the {} attention heads", attention.heads));
  config.rotary = unscaled_rotary(read_theta(fields, "rope_theta", kDefaultTheta), kRotaryChannels);
  config.softmax_scale = static_cast<float>(1 / std::sqrt(attention.head_size));
  config.attention = std::move(attention);
}

MoeConfig read_moe(const Fields& fields) {
  fields.choice("scoring_func", {"sqrtsoftplus"}, "sqrtsoftplus");
  fields.choice("topk_method", {"noaux_tc"}, "noaux_tc");
  MoeConfig moe{.rule = read_expert_counts(fields, "n_routed_experts"),
                .router_bias = true,
                .hash_layers = fields.integer("num_hash_layers", 0, kMaxLayers, 3),
                .expert_width = read_width(fields, "moe_intermediate_size")};
  moe.shared_width = moe.expert_width * fields.integer("n_shared_experts", 1, 1, 1);
  moe.rule.score = RoutingRule::Score::kRootSoftplus;
  moe.rule.normalize = fields.flag("norm_topk_prob", true);
  moe.rule.scale = read_multiplier(fields, "routed_scaling_factor", 1.5);
  return moe;
}

// Pools `ratio` tokens into an entry of `width` channels. Until then a request keeps their values and scores.
void add_compressor(TableBuilder& table, const std::string& prefix, int ratio, int width, WeightKind kind) {
  const int overlap = ratio == CompressedConfig::kIndexedRatio ? 2 : 1;
  const int channels = overlap * width;
  table.matrix(prefix + "wkv", channels, table.config.hidden, TensorRole::kAttentionInput, kind);
  table.matrix(prefix + "wgate", channels, table.config.hidden, TensorRole::kAttentionInput, kind).packing =
      Packing::kStacked;
  table.words(prefix + "ape", {ratio, channels}, DType::kF32, TensorRole::kBias).kind = kind;
  table.norm(prefix + "norm", width).kind = kind;
  table.cache({.width = 2 * channels, .window = overlap * ratio, .exact = true});
  table.cache({.width = width, .tokens_per_row = ratio});
}

// Every member of a group has the whole indexer, so that all pick the same keys without a word between them.
void add_indexer(TableBuilder& table, const std::string& prefix, const CompressedConfig& attention) {
  constexpr WeightKind kKind = WeightKind::kIndexers;
  const IndexerConfig& indexer = attention.indexer;
  table
      .projection(prefix + "wq_b", indexer.heads * indexer.head_size, attention.query_rank,
                  TensorRole::kQuery)
      .kind = kKind;
  table.matrix(prefix + "weights_proj", indexer.heads, table.config.hidden, TensorRole::kAttentionInput,
               kKind);
  add_compressor(table, prefix + "compressor.", CompressedConfig::kIndexedRatio, indexer.head_size, kKind);
}

void add_attention(TableBuilder& table, const std::string& prefix) {
  const auto& attention = std::get<CompressedConfig>(table.config.attention);
  const int hidden = table.config.hidden;
  const int queries = attention.heads * attention.head_size;
  const int groups = attention.output_groups;
  table.projection(prefix + "wq_a", attention.query_rank, hidden, TensorRole::kAttentionInput);
  table.projection(prefix + "wkv", attention.head_size, hidden, TensorRole::kAttentionInput).packing =
      Packing::kStacked;
  table.norm(prefix + "q_norm", attention.query_rank);
  table.norm(prefix + "kv_norm", attention.head_size);
  table.projection(prefix + "wq_b", queries, attention.query_rank, TensorRole::kQuery,
                   Cut::rows_by_heads(attention.heads));
  table.words(prefix + "attn_sink", {attention.heads}, DType::kF32, TensorRole::kSink,
              Cut::columns_by_heads(attention.heads));
  table
      .projection(prefix + "wo_a", groups * attention.output_rank, queries / groups,
                  TensorRole::kAttentionInput, Cut::rows_by_heads(groups))
      .packing = Packing::kBlocks;
  table.projection(prefix + "wo_b", hidden, groups * attention.output_rank, TensorRole::kAttentionOutput,
                   Cut::columns_by_heads(groups));
  table.cache({.width = attention.head_size, .window = attention.window});

  const int ratio = attention.ratio(table.layer);
  if (ratio > 0)
    add_compressor(table, prefix + "compressor.", ratio, attention.head_size, WeightKind::kCompressors);
  if (ratio == CompressedConfig::kIndexedRatio) add_indexer(table, prefix + "indexer.", attention);
}

void add_experts(TableBuilder& table, const std::string& prefix) {
  const ModelConfig& config = table.config;
  const MoeConfig& moe = *config.moe;
  table.matrix(prefix + "gate", moe.rule.experts, config.hidden, TensorRole::kRouter);
  if (!table.in_draft_layer() && table.layer < moe.hash_layers) {
    table.words(prefix + "gate.tid2eid", {config.vocabulary, moe.rule.picks}, DType::kF32,
                TensorRole::kPickTable);
  } else {
    table.words(prefix + "gate.bias", {moe.rule.experts}, DType::kF32, TensorRole::kRouterBias);
  }
  table.mlp(prefix + "experts.*.", moe.expert_width, Projections::kRoutedExperts, kV4MlpNames);
  table.mlp(prefix + "shared_experts.", moe.shared_width, Projections::kSharedExperts, kV4MlpNames);
}

// Around a block there are three mixtures: of the streams into its input, of its output into the streams, and
// of the streams into each other. Before the head there is only the first.
void add_mixtures(TableBuilder& table, const std::string& prefix, bool around_block) {
  const int streams = table.config.streams.count;
  const int weights = around_block ? streams * (2 + streams) : streams;
  table.words(prefix + "fn", {weights, streams * table.config.hidden}, DType::kF32, TensorRole::kStreamMix);
  table.words(prefix + "base", {weights}, DType::kF32, TensorRole::kStreamMix);
  table.words(prefix + "scale", {around_block ? 3 : 1}, DType::kF32, TensorRole::kStreamMix);
}

void add_layer(TableBuilder& table, const std::string& prefix) {
  add_mixtures(table, prefix + "hc_attn_", true);
  table.norm(prefix + "attn_norm", table.config.hidden);
  add_attention(table, prefix + "attn.");
  add_mixtures(table, prefix + "hc_ffn_", true);
  table.norm(prefix + "ffn_norm", table.config.hidden);
  add_experts(table, prefix + "ffn.");
}

void add_ending(TableBuilder& table, const std::string& prefix) {
  add_mixtures(table, prefix + "hc_head_", false);
  table.norm(prefix + "norm", table.config.hidden).role = TensorRole::kFinalNorm;
}

}  // namespace

void read_deepseek_v4(const Fields& fields, ModelConfig& config) {
  if (config.tied_embeddings) fields.refuse("tie_word_embeddings", "V4 has a head of its own");
  config.formats.naming = Naming::kDeepseek;
  read_attention(fields, config);
  config.moe = read_moe(fields);
  config.streams = {.count = fields.integer("hc_mult", 1, 8, 4),
                    .sinkhorn_rounds = fields.integer("hc_sinkhorn_iters", 1, 100, 20),
                    .eps = static_cast<float>(fields.number("hc_eps", 1e-30, 1, 1e-6))};
  // Those releases still count one MTP layer.
  config.dspark =
      std::ranges::any_of(fields.keys(), [](const std::string& key) { return key.starts_with("dspark_"); });
  config.draft_layers = config.dspark ? 0 : read_draft_layers(fields);
}

void describe_deepseek_v4(TableBuilder& table) {
  const ModelConfig& config = table.config;
  table.vocabulary("embed", TensorRole::kEmbedding);
  for (int layer = 0; layer < config.layers; ++layer) {
    table.layer = layer;
    add_layer(table, layer_prefix(config, layer));
  }
  add_ending(table, "");
  table.vocabulary("head", TensorRole::kHead);

  for (table.layer = config.layers; table.layer < config.layers + config.draft_layers; ++table.layer) {
    const std::string prefix = layer_prefix(config, table.layer);
    for (const char* input : {"e", "h"}) {
      table.norm(prefix + input + "norm", config.hidden);
      table.projection(prefix + input + "_proj", config.hidden, config.hidden, TensorRole::kDraftInput);
    }
    add_layer(table, prefix);
    add_ending(table, prefix);
  }
}

}  // namespace baleen
