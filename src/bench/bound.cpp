#include "bench/bound.h"

#include <algorithm>

#include "checkpoint/tensor_table.h"

namespace baleen {
namespace {

// What a layer's attention does with one of its caches.
struct Reading {
  double prompt_flops;  // for a pair of query and key
  double generated_flops;
  int width;
  int tokens_per_entry = 1;
  int most_keys = 0;  // or 0 for all

  double keys(double context) const {
    const double entries = context / tokens_per_entry;
    return most_keys > 0 ? std::min<double>(entries, most_keys) : entries;
  }
};

void add_readings(const ModelConfig& config, int layer, std::vector<Reading>& readings) {
  const double multiply_adds = 2.0 * config.heads();
  const auto index = [&](const IndexerConfig& indexer, int ratio) {
    readings.back().most_keys = indexer.kept_keys;
    const double flops = 2.0 * indexer.heads * indexer.head_size;
    readings.push_back({flops, flops, indexer.head_size, ratio});
  };
  if (const auto* latent = std::get_if<LatentConfig>(&config.attention)) {
    using Shape = LatentShape;
    readings.push_back({multiply_adds * (Shape::kUnrotated + Shape::kRotary + Shape::kValue),
                        multiply_adds * (Shape::cache_width() + Shape::kLatent), Shape::cache_width()});
    if (latent->indexer) index(*latent->indexer, 1);
  } else if (const auto* compressed = std::get_if<CompressedConfig>(&config.attention)) {
    const double flops = multiply_adds * 2 * compressed->head_size;
    const int ratio = compressed->ratio(layer);
    readings.push_back({flops, flops, compressed->head_size, 1, compressed->window});
    if (ratio > 0) readings.push_back({flops, flops, compressed->head_size, ratio});
    if (ratio == CompressedConfig::kIndexedRatio) index(compressed->indexer, ratio);
  } else {
    const auto& grouped = std::get<GroupedConfig>(config.attention);
    const double flops = multiply_adds * 2 * grouped.head_size;
    readings.push_back({flops, flops, 2 * grouped.kv_heads * grouped.head_size, 1,
                        grouped.windows.empty() ? 0 : grouped.windows[layer]});
  }
}

std::vector<Reading> readings_of(const ModelConfig& config) {
  std::vector<Reading> readings;
  for (int layer = 0; layer < config.layers; ++layer) add_readings(config, layer, readings);
  return readings;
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
    if (tensor.draft || tensor.shape.size() < 2 || tensor.role == TensorRole::kPickTable) continue;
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
  for (const Reading& reading : readings_of(config)) {
    for (int seen = 1; seen <= tokens; ++seen) cost.flops += reading.prompt_flops * reading.keys(seen);
  }
  return cost;
}

Cost decode_cost(const ModelConfig& config, DType cache, int batch, double context, double distinct_experts) {
  Cost cost = product_cost(config, batch, batch, distinct_experts);
  for (const Reading& reading : readings_of(config)) {
    cost.flops += reading.generated_flops * batch * reading.keys(context);
    cost.bytes +=
        static_cast<double>(cache_token_bytes(cache, reading.width)) * batch * reading.keys(context);
  }
  return cost;
}

}  // namespace baleen
