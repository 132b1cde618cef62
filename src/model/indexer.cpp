#include "model/indexer.h"

namespace baleen {

Indexer::Indexer(const BuildContext& context, const std::string& prefix, HeadsArgs::Rotation rotation,
                 HeadsArgs::Rounding rounding)
    : shape_(indexer_shape(context.config, context.steps)),
      rotation_(rotation),
      rounding_(context.rounding(rounding)),
      queries_(context.loader, prefix + "wq_b.weight"),
      weights_(context.loader, prefix + "weights_proj.weight") {}

HeadsArgs Indexer::heads(const Matrix& rows, const Rotary& rotary, const CacheView& view) const {
  return {.rows = rows,
          .size = IndexerShape::kHeadSize,
          .rotary = rotary,
          .rotation = rotation_,
          .rounding = rounding_,
          .layout = view.layout,
          .cache = view.cache};
}

// The scores' constant factors are positive, so they are left out.
KeyChoice Indexer::choose(const BlockCall& call, const Operand& query_latent, const CacheView& keys,
                          const Rotary& rotary, const IndexerTemporaries& memory) const {
  queries_.apply(call, query_latent, memory.queries);
  weights_.apply(call, call.input, memory.weights);
  call.stream.prepare_heads(heads(memory.queries, rotary, {keys.layout}));
  call.stream.select_keys({.shape = shape_,
                           .queries = memory.queries,
                           .weights = memory.weights,
                           .layout = keys.layout,
                           .cache = keys.cache,
                           .chosen = memory.chosen,
                           .scratch = call.scratch});
  return {.kept = shape_.kept, .chosen = memory.chosen};
}

}  // namespace baleen
