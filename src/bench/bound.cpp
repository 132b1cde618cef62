#include "bench/bound.h"

#include "checkpoint/tensor_table.h"

namespace baleen {
namespace {

// Per pair of query and key, over all layers.
struct AttentionCost {
  double prompt_flops;
  double generated_flops;
  int cache_width;  // in one layer
};

AttentionCost attention_cost(const ModelConfig& config) {
  const double multiply_adds = 2.0 * config.layers;
  if (const auto* latent = std::get_if<LatentConfig>(&config.attention)) {
    using Shape = LatentShape;
    return {multiply_adds * latent->heads * (Shape::kUnrotated + Shape::kRotary + Shape::kValue),
            multiply_adds * latent->heads * (Shape::cache_width() + Shape::kLatent), Shape::cache_width()};
  }
  const auto& grouped = std::get<GroupedConfig>(config.attention);
  const double flops = multiply_adds * grouped.heads * 2 * grouped.head_size;
  return {flops, flops, 2 * grouped.kv_heads * grouped.head_size};
}

// Routed experts are numbered tensors or one stack.
bool is_routed(const TensorSpec& tensor) {
  return tensor.shape.size() == 3 || tensor.name.find(".experts.") != std::string::npos;
}

Cost product_cost(const ModelConfig& config, double rows, double logit_rows, double distinct_experts) {
  Cost cost;
  const auto add = [&](const WeightShape& weight, double copies_read, double products) {
    const double flops = 2 * products * weight.rows * weight.cols;
    cost.bytes += copies_read * static_cast<double>(weight.bytes());
    cost.flops += flops;
    cost.fp8_flops += bits_of(weight.dtype) == 8 ? flops : 0;
  };
  const TensorRole head = config.tied_embeddings ? TensorRole::kEmbedding : TensorRole::kHead;
  for (const TensorSpec& tensor : tensor_table(config)) {
    if (tensor.draft || tensor.shape.size() < 2) continue;
    if (tensor.role == head) {
      add(tensor.matrix(), 1, logit_rows);
    } else if (is_routed(tensor)) {
      const double experts = config.moe->rule.experts;
      add(tensor.matrix(), distinct_experts / experts, rows * config.moe->rule.picks / experts);
    } else if (tensor.role != TensorRole::kEmbedding) {
      add(tensor.matrix(), 1, rows);
    }
  }
  return cost;
}

}  // namespace

Cost prefill_cost(const ModelConfig& config, int tokens, double distinct_experts) {
  Cost cost = product_cost(config, tokens, 1, distinct_experts);
  cost.flops += attention_cost(config).prompt_flops * tokens * (tokens + 1) / 2;
  return cost;
}

Cost decode_cost(const ModelConfig& config, DType cache, int batch, double context, double distinct_experts) {
  Cost cost = product_cost(config, batch, batch, distinct_experts);
  const AttentionCost attention = attention_cost(config);
  cost.flops += attention.generated_flops * batch * context;
  cost.bytes +=
      static_cast<double>(cache_token_bytes(cache, attention.cache_width)) * config.layers * batch * context;
  return cost;
}

}  // namespace baleen
