#pragma once

#include "core/error.h"

namespace baleen::cuda::sampling {

// A row of logits stays on chip, and so needs no scratch.
inline constexpr int kMaxVocabulary = 400'000;

inline void require_supported(int vocabulary) {
  require(vocabulary <= kMaxVocabulary, "sampling on CUDA takes a vocabulary of up to {} tokens, not {}",
          kMaxVocabulary, vocabulary);
}

}  // namespace baleen::cuda::sampling
