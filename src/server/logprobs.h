#pragma once

#include <algorithm>
#include <limits>
#include <span>

#include "request/request.h"

namespace baleen {

// JSON has no infinity, and clients add these up, so an impossible token gets the number that OpenAI gives
// it.
inline double reportable(float logprob) {
  return logprob == -std::numeric_limits<float>::infinity() ? -9999.0 : logprob;
}

// The engine gives as many as the most demanding field asked for.
inline std::span<const TokenLogprob> alternatives(const ScoredToken& score, int count) {
  return std::span(score.top).first(std::min(score.top.size(), static_cast<size_t>(count)));
}

}  // namespace baleen
