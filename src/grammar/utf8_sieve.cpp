#include "grammar/utf8_sieve.h"

#include <optional>

namespace baleen {
namespace {

using State = Utf8Sieve::State;

// States 1 to 3 await so many bytes. The rest follow E0, ED, F0 and F4, whose second byte has a narrower
// range.
std::optional<State> step(State state, uint8_t byte) {
  struct Rule {
    uint8_t low;
    uint8_t high;
    State next;
  };
  constexpr Rule kFirst[] = {{0x00, 0x7F, 0}, {0xC2, 0xDF, 1}, {0xE0, 0xE0, 4}, {0xED, 0xED, 5},
                             {0xE1, 0xEF, 2}, {0xF0, 0xF0, 6}, {0xF1, 0xF3, 3}, {0xF4, 0xF4, 7}};
  constexpr Rule kLater[] = {{0x80, 0xBF, 0}, {0x80, 0xBF, 1}, {0x80, 0xBF, 2}, {0xA0, 0xBF, 1},
                             {0x80, 0x9F, 1}, {0x90, 0xBF, 2}, {0x80, 0x8F, 2}};
  for (const Rule& rule :
       state == 0 ? std::span<const Rule>(kFirst) : std::span(kLater).subspan(state - 1, 1)) {
    if (byte >= rule.low && byte <= rule.high) return rule.next;
  }
  return std::nullopt;
}

}  // namespace

Utf8Sieve::Utf8Sieve(std::span<const std::string> tokens) : next_(tokens.size()) {
  for (int first = 0; first < kStates; ++first) {
    masks_[first].resize((tokens.size() + 31) / 32);
    for (size_t token = 0; token < tokens.size(); ++token) {
      std::optional<State> state = first;
      for (size_t at = 0; state && at < tokens[token].size(); ++at) state = step(*state, tokens[token][at]);
      if (!state) continue;
      masks_[first][token / 32] |= 1U << (token % 32);
      next_[token][first] = *state;
    }
  }
}

}  // namespace baleen
