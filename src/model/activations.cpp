#include "model/activations.h"

#include <algorithm>

#include "core/error.h"
#include "model/model.h"
#include "model/temporaries.h"

namespace baleen {
namespace {

size_t attention_temporary_bytes(const Share& share, const Precision& precision, int rows) {
  if (!share.attends()) return 0;
  Arena arena;
  if (const auto* latent = std::get_if<LatentConfig>(&share.config().attention)) {
    const LatentTemporaries temporaries(arena, share.heads(latent->heads).count, *latent, precision, rows);
  } else if (std::holds_alternative<CompressedConfig>(share.config().attention)) {
    const CompressedTemporaries temporaries(arena, share, precision, rows);
  } else {
    const GroupedTemporaries temporaries(arena, grouped_shape(share), precision, rows);
  }
  return arena.used_bytes();
}

size_t moe_temporary_bytes(const Share& share, const Precision& precision, int rows) {
  const std::optional<MoeConfig>& moe = share.config().moe;
  if (!moe) return 0;
  Arena arena;
  if (share.layout().ranks() > 1) {
    const RouterTemporaries temporaries(arena, moe->rule, ceil_div(rows, share.layout().group_size));
  } else {
    const LocalMoeTemporaries temporaries(arena, moe->rule, share.config().hidden, moe->shared_width > 0,
                                          precision.activation, rows);
  }
  return arena.used_bytes();
}

size_t draft_temporary_bytes(const ModelConfig& config, const Precision& precision, int rows) {
  Arena arena;
  if (config.drafts > 0) const DraftTemporaries temporaries(arena, config, precision, rows);
  return arena.used_bytes();
}

// The most that an operation needs which has no packed weights.
size_t unweighted_scratch_bytes(const Sizing& sizing, const Share& share, const StepPlan& steps,
                                const StepLimits& limits) {
  const ModelConfig& config = share.config();
  if (!share.attends()) return 0;
  if (std::holds_alternative<GroupedConfig>(config.attention))
    return sizing.attention_scratch_bytes(grouped_shape(share), limits);
  if (indexer_of(config) == nullptr) return 0;
  const size_t indexer = sizing.attention_scratch_bytes(indexer_shape(config, steps), limits);
  if (std::holds_alternative<LatentConfig>(config.attention)) return indexer;
  return std::max({indexer, sizing.attention_scratch_bytes(compressed_shape(share), limits),
                   MixArgs::scratch_bytes(config.hidden, limits.rows)});
}

// The most that any operation on the rank's weights needs.
size_t most_scratch_bytes(const Sizing& sizing, const Share& share, const StepPlan& steps,
                          const StepLimits& limits, int logit_rows) {
  const auto need = [&](const Holding& held) -> size_t {
    const WeightKind kind = held.weight->kind;
    if (const auto* matrix = std::get_if<WeightShape>(&held.shape)) {
      const int each = held.weight->role == TensorRole::kDraftInput ? share.config().streams.count : 1;
      return sizing.linear_scratch_bytes(*matrix,
                                         kind == WeightKind::kVocabulary ? logit_rows : each * limits.rows);
    }
    if (const auto* latent = std::get_if<LatentShape>(&held.shape))
      return sizing.attention_scratch_bytes(*latent, limits);
    const auto* mlps = std::get_if<MlpShape>(&held.shape);
    if (mlps == nullptr) return 0;
    if (kind != WeightKind::kRoutedExperts) return sizing.mlp_scratch_bytes(*mlps, limits.rows);
    return share.layout().ranks() > 1
               ? Lane::serve_bytes(sizing, steps.exchange, *mlps)
               : sizing.experts_scratch_bytes(*mlps, limits.rows, steps.exchange.rule.picks);
  };
  size_t most = unweighted_scratch_bytes(sizing, share, steps, limits);
  for (const Holding& held : share.holdings()) most = std::max(most, need(held));
  return most;
}

}  // namespace

Activations::Activations(Arena& arena, const Sizing& sizing, const Share& share, const StepPlan& steps,
                         int rows, const Activations* sibling) {
  const ModelConfig& config = share.config();
  const Precision precision(steps);
  const int logit_rows = std::min(rows, steps.logit_rows);
  residual = arena.matrix(DType::kF32, rows, config.streams.count * config.hidden);
  entry = residual;
  if (config.streams.count > 1) {
    entry = arena.matrix(DType::kF32, rows, config.hidden);
    mixtures = arena.take<float>(static_cast<size_t>(rows) * MixArgs::kMixtures);
  }
  const int given = steps.hand_off.takes ? std::min(rows, steps.max_running) : 0;
  const Operand with_given = precision.operand(arena, rows + given, config.hidden);
  normed = with_given.slice_rows(0, rows);
  final_states = with_given.values;
  branch = precision.matrix(arena, rows, config.hidden);
  selected = precision.matrix(arena, logit_rows, config.hidden);
  if (share.tokens().count < config.vocabulary)
    own_logits = arena.matrix(DType::kF32, logit_rows, share.tokens().count);
  for (int layer = 0; layer < config.loaded_layers(); ++layer) {
    const size_t per_row = layer < config.dense_layers || !config.moe ? 0 : config.moe->rule.picks;
    picks.push_back(arena.take<ExpertId>(rows * per_row));
  }
  temporaries = arena.take<std::byte>(std::max({attention_temporary_bytes(share, precision, rows),
                                                moe_temporary_bytes(share, precision, rows),
                                                draft_temporary_bytes(config, precision, rows)}));

  const StepLimits limits{rows, std::min(rows, steps.limits.generated_rows),
                          std::min(rows, steps.limits.segments), indexer_of(config) != nullptr};
  const size_t needed = most_scratch_bytes(sizing, share, steps, limits, logit_rows);
  scratch_bytes = sibling == nullptr ? needed : sibling->scratch_bytes;
  require(needed <= scratch_bytes, "a micro-batch needs {} bytes of scratch, and its sibling has {}", needed,
          scratch_bytes);
  scratch = sibling == nullptr ? arena.bytes(needed) : sibling->scratch;
}

}  // namespace baleen
