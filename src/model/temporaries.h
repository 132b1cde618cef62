#pragma once

// The values that a block keeps between its operations. A block lays them out for each call, and a plan for
// the largest step, in an arena without a buffer.

#include "ops/arena.h"
#include "plan/plan.h"

namespace baleen {

struct Precision {
  explicit Precision(const StepPlan& steps)
      : activation(steps.exchange.dtype), fp8_inputs(steps.fp8_activations()) {}

  Matrix matrix(Arena& arena, int rows, int cols) const { return arena.matrix(activation, rows, cols); }
  Operand operand(Arena& arena, int rows, int cols) const {
    return arena.operand(activation, rows, cols, fp8_inputs);
  }

  DType activation;
  bool fp8_inputs;
};

// Of a model that has an indexer.
inline IndexerShape indexer_shape(const ModelConfig& config, const StepPlan& steps) {
  const IndexerConfig& indexer = *indexer_of(config);
  const bool pooled = std::holds_alternative<CompressedConfig>(config.attention);
  return {indexer.heads, indexer.kept_keys,
          steps.max_context / (pooled ? CompressedConfig::kIndexedRatio : 1)};
}

struct IndexerTemporaries {
  IndexerTemporaries() = default;
  IndexerTemporaries(Arena& arena, const IndexerConfig& config, const Precision& precision, int rows)
      : queries(precision.matrix(arena, rows, config.heads * config.head_size)),
        weights(arena.matrix(DType::kF32, rows, config.heads)),
        chosen(arena.take<int32_t>(static_cast<size_t>(rows) * config.kept_keys)) {}

  Matrix queries;
  Matrix weights;
  int32_t* chosen = nullptr;
};

struct LatentTemporaries {
  LatentTemporaries(Arena& arena, int heads, const LatentConfig& config, const Precision& precision,
                    int rows) {
    const int query_rank = config.query_rank;
    const int query_width = heads * (LatentShape::kUnrotated + LatentShape::kRotary);
    projected = precision.matrix(arena, rows,
                                 (query_rank > 0 ? query_rank : query_width) + LatentShape::cache_width());
    attended = precision.operand(arena, rows, heads * LatentShape::kValue);
    if (query_rank == 0) return;
    query_latent = precision.operand(arena, rows, query_rank);
    queries = precision.matrix(arena, rows, query_width);
    if (!config.indexer) return;
    index_key = precision.matrix(arena, rows, config.indexer->head_size);
    indexer = {arena, *config.indexer, precision, rows};
  }

  Matrix projected;
  Operand attended;
  Operand query_latent;  // this and the next only with a low-rank query
  Matrix queries;
  Matrix index_key;
  IndexerTemporaries indexer;
};

inline CompressedShape compressed_shape(const Share& share) {
  return {share.heads(share.config().heads()).count};
}

struct CompressedTemporaries {
  CompressedTemporaries(Arena& arena, const Share& share, const Precision& precision, int rows) {
    const auto& config = std::get<CompressedConfig>(share.config().attention);
    const int query_width = compressed_shape(share).heads * config.head_size;
    projected = precision.matrix(arena, rows, config.query_rank + config.head_size);
    query_latent = precision.operand(arena, rows, config.query_rank);
    queries = precision.matrix(arena, rows, query_width);
    attended = precision.operand(arena, rows, query_width);
    grouped = precision.operand(arena, rows, share.heads(config.output_groups).count * config.output_rank);
    to_pool = arena.matrix(DType::kF32, rows, 4 * config.head_size);
    pooled = arena.matrix(DType::kF32, rows, config.head_size);
    indexer = {arena, config.indexer, precision, rows};
  }

  Matrix projected;
  Operand query_latent;
  Matrix queries;
  Operand attended;
  Operand grouped;
  Matrix to_pool;  // this and the next are as wide as any compressor needs
  Matrix pooled;
  IndexerTemporaries indexer;
};

// The normalised states that a draft layer starts from: each stream as a row, or else beside the embedding.
struct DraftTemporaries {
  DraftTemporaries(Arena& arena, const ModelConfig& config, const Precision& precision, int rows)
      : states(config.streams.count > 1 ? precision.operand(arena, rows * config.streams.count, config.hidden)
                                        : Operand{precision.matrix(arena, rows, 2 * config.hidden)}) {}

  Operand states;
};

inline GroupedShape grouped_shape(const Share& share) {
  const auto& config = std::get<GroupedConfig>(share.config().attention);
  return {share.heads(config.heads).count, share.heads(config.kv_heads).count, config.head_size};
}

struct GroupedTemporaries {
  GroupedTemporaries(Arena& arena, const GroupedShape& shape, const Precision& precision, int rows)
      : projected(precision.matrix(arena, rows, shape.heads * shape.head_size + shape.cache_width())),
        attended(precision.operand(arena, rows, shape.heads * shape.head_size)) {}

  Matrix projected;
  Operand attended;
};

struct RouterTemporaries {
  RouterTemporaries(Arena& arena, const RoutingRule& rule, int rows)
      : logits(arena.matrix(DType::kF32, rows, rule.experts)),
        weights(arena.take<float>(static_cast<size_t>(rows) * rule.picks)) {}

  Matrix logits;
  float* weights;
};

// On a lone rank. Among several, the experts' outputs are the exchange's.
struct LocalMoeTemporaries {
  LocalMoeTemporaries(Arena& arena, const RoutingRule& rule, int hidden, bool has_shared, DType dtype,
                      int rows)
      : router(arena, rule, rows),
        routed(arena.matrix(dtype, rows * rule.picks, hidden)),
        shared(has_shared ? arena.matrix(dtype, rows, hidden) : Matrix{}) {}

  RouterTemporaries router;
  Matrix routed;
  Matrix shared;
};

}  // namespace baleen
