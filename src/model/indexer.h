#pragma once

#include "model/projection.h"

namespace baleen {

// Chooses each row's keys, once its block has stored the indexer's own.
class Indexer {
 public:
  Indexer(const BuildContext& context, const std::string& prefix, HeadsArgs::Rotation rotation,
          HeadsArgs::Rounding rounding);

  // How keys are prepared, but for their norm: as the queries are.
  HeadsArgs heads(const Matrix& rows, const Rotary& rotary, const CacheView& view) const;
  KeyChoice choose(const BlockCall& call, const Operand& query_latent, const CacheView& keys,
                   const Rotary& rotary, const IndexerTemporaries& memory) const;

 private:
  IndexerShape shape_;
  HeadsArgs::Rotation rotation_;
  HeadsArgs::Rounding rounding_;
  Projection queries_;
  Projection weights_;
};

}  // namespace baleen
