#include "cli/terms.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "checkpoint/tensor_table.h"
#include "cli/loading.h"

namespace baleen {
namespace {

constexpr size_t kSampledTensors = 512;  // of each role
constexpr size_t kSampleBytes = size_t{32} << 10;

uint64_t sample(const WeightSource& source, uint64_t place) {
  const WeightShape& shape = source.shape;
  const int rows = std::clamp(static_cast<int>(kSampleBytes / shape.row_bytes()), 1, shape.rows);
  std::vector<std::byte> bytes(rows * shape.row_bytes());
  const auto first = static_cast<int>(place % (shape.rows - rows + 1));
  source.read_rows(first, rows, bytes.data());
  std::vector<float> scales(shape.scale_cols());
  if (shape.scaled()) source.read_scales(first / shape.block_rows(), 1, 0, shape.scale_cols(), scales.data());
  return mix64(digest(bytes)) + digest(scales);
}

// Tells another checkpoint or fine-tune from this one by a few rows of each tensor. Where there are tens of
// thousands of experts, only some are read.
std::string describe_weights(const WeightStore& weights, const ModelConfig& config) {
  std::map<TensorRole, std::vector<std::string>> roles;
  for (TensorSpec& tensor : tensor_table(config)) {
    if (!tensor.draft) roles[tensor.role].push_back(std::move(tensor.name));
  }
  uint64_t sum = 0;
  for (const auto& [role, names] : roles) {
    // Odd, or it would meet only the first of each gate and up.
    const size_t stride = ceil_div(names.size(), kSampledTensors) | 1;
    for (size_t i = 0; i < names.size(); i += stride)
      sum = mix64(sum ^ sample(weights.open(names[i]), mix64(i)));
  }
  return fmt::format("sampled as {:016x}", sum);
}

// By their names in config.json, where they have one.
void add_config(const ModelConfig& config, Terms& terms) {
  terms.add("model_type", config.model_type);
  terms.add("the weights' type", describe(config.formats));
  terms.add("hidden_act or its limits",
            fmt::format("kind {}, {} and {}", static_cast<int>(config.gating.kind), config.gating.gate_limit,
                        config.gating.up_limit));
  terms.add("tie_word_embeddings", config.tied_embeddings);
  terms.add("vocab_size", config.vocabulary);
  terms.add("hidden_size", config.hidden);
  terms.add("num_hidden_layers", config.layers);
  terms.add("max_position_embeddings", config.max_positions);
  terms.add("rms_norm_eps", config.norm_eps);
  if (const auto* latent = std::get_if<LatentConfig>(&config.attention)) {
    terms.add("attention", fmt::format("{} heads, query rank {}, epsilon {}", latent->heads,
                                       latent->query_rank, latent->norm_eps));
  } else if (const auto* compressed = std::get_if<CompressedConfig>(&config.attention)) {
    terms.add("attention",
              fmt::format("{} heads, query rank {}, {} output groups of {}", compressed->heads,
                          compressed->query_rank, compressed->output_groups, compressed->output_rank));
    terms.add("sliding_window", compressed->window);
    terms.add("compress_ratios", fmt::format("{}", compressed->ratios));
    terms.add("compress_rope_theta or rope_scaling",
              fmt::format("frequencies {:016x}", digest(compressed->rotary.frequencies)));
    terms.add("hc_sinkhorn_iters", config.streams.sinkhorn_rounds);
    terms.add("hc_eps", config.streams.eps);
    terms.add("num_hash_layers", config.moe->hash_layers);
  } else {
    const auto& grouped = std::get<GroupedConfig>(config.attention);
    terms.add("attention",
              fmt::format("{} heads of {}, {} KV heads", grouped.heads, grouped.head_size, grouped.kv_heads));
    if (!grouped.windows.empty())
      terms.add("sliding_window or layer_types", fmt::format("{}", grouped.windows));
  }
  if (const IndexerConfig* indexer = indexer_of(config)) {
    terms.add("index_n_heads", indexer->heads);
    terms.add("index_topk", indexer->kept_keys);
  }
  terms.add("rope_theta or rope_scaling",
            fmt::format("frequencies {:016x}, magnitude {}", digest(config.rotary.frequencies),
                        config.rotary.magnitude));
  terms.add("the softmax's scale", config.softmax_scale);
  terms.add("dense layers", fmt::format("{} of width {}", config.dense_layers, config.dense_width));
  terms.add("embedding_multiplier", config.embedding_scale);
  terms.add("residual_multiplier", config.residual_scale);
  terms.add("the logits' scale", config.logit_scale);

  const MoeConfig moe = config.moe.value_or(MoeConfig{});
  terms.add("moe_intermediate_size", moe.expert_width);
  terms.add("the shared experts' width", moe.shared_width);
  terms.add("the router's bias", moe.router_bias);
  const RoutingRule& rule = moe.rule;
  terms.add("n_routed_experts", rule.experts);
  terms.add("num_experts_per_tok", rule.picks);
  constexpr const char* kScores[] = {"softmax", "sigmoid", "sqrtsoftplus"};
  terms.add("scoring_func", kScores[static_cast<int>(rule.score)]);
  terms.add("n_group", rule.groups);
  terms.add("topk_group", rule.kept_groups);
  terms.add("a group's score",
            rule.group_score == RoutingRule::GroupScore::kBest ? "its best" : "its best two");
  terms.add("norm_topk_prob", rule.normalize);
  terms.add("routed_scaling_factor", rule.scale);
}

}  // namespace

Terms model_terms(const ModelFiles& model, bool dummy_weights) {
  Terms terms;
  terms.add("the weights", dummy_weights ? fmt::format("dummy with --seed {}", model.seed.value_or(0))
                                         : describe_weights(*model.weights, model.config));
  add_config(model.config, terms);
  return terms;
}

Terms text_terms(const ModelFiles& model, const TextOptions& text) {
  Terms terms;
  terms.add("eos_token_id", fmt::format("{}", model.config.end_tokens));
  const auto& [temperature, top_k, top_p, min_p, repetition_penalty, max_tokens] = model.config.sampling;
  terms.add("temperature", temperature);
  terms.add("top_k", top_k);
  terms.add("top_p", top_p);
  terms.add("min_p", min_p);
  terms.add("repetition_penalty", repetition_penalty);
  terms.add("max_new_tokens", max_tokens);
  if (!model.tokenizer) return terms;

  const Tokenizer& tokenizer = *model.tokenizer;
  uint64_t sum = digest(tokenizer.encode("", /*add_special_tokens=*/true));
  for (TokenId token = 0; token < tokenizer.size(); ++token)
    sum = mix64(sum ^ std::hash<std::string_view>()(tokenizer.bytes(token))) +
          (tokenizer.is_special(token) ? 1 : 0);
  terms.add("the vocabulary", sum);
  terms.add("--chat-template", model.prompt_encoder->source());
  const ReplySyntax& reply = model.prompt_encoder->habits().reply;
  terms.add("--tool-call-parser", static_cast<int>(reply.calls));
  terms.add("--reasoning-parser", reply.reasons);
  terms.add("--default-chat-template-kwargs", text.prompt.default_arguments);
  return terms;
}

std::string fingerprint(const Terms& terms) {
  uint64_t sum = 0;
  for (const auto& [name, value] : terms.all) sum = mix64(sum ^ std::hash<std::string>()(value));
  return fmt::format("{:016x}", sum);
}

}  // namespace baleen
