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

struct LatentTemporaries {
  LatentTemporaries(Arena& arena, int heads, int query_rank, const Precision& precision, int rows) {
    const int query_width = heads * (LatentShape::kUnrotated + LatentShape::kRotary);
    projected = precision.matrix(arena, rows,
                                 (query_rank > 0 ? query_rank : query_width) + LatentShape::cache_width());
    attended = precision.operand(arena, rows, heads * LatentShape::kValue);
    if (query_rank == 0) return;
    query_latent = precision.operand(arena, rows, query_rank);
    queries = precision.matrix(arena, rows, query_width);
  }

  Matrix projected;
  Operand attended;
  Operand query_latent;  // this and the next only with a low-rank query
  Matrix queries;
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
