#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/ids.h"

namespace baleen {

// Which tokens keep a text well-formed. XGrammar counts surrogates and overlong forms as characters, and
// their repair would then break a bound on a string's length.
class Utf8Sieve {
 public:
  using State = uint8_t;  // 0 between characters

  explicit Utf8Sieve(std::span<const std::string> tokens);

  bool allows(State state, TokenId token) const {
    return (masks_[state][token / 32] >> (token % 32) & 1) != 0;
  }
  std::span<const uint32_t> mask(State state) const { return masks_[state]; }
  // For a token that it allows.
  State after(State state, TokenId token) const { return next_[token][state]; }

 private:
  static constexpr int kStates = 8;

  std::array<std::vector<uint32_t>, kStates> masks_;
  std::vector<std::array<State, kStates>> next_;
};

}  // namespace baleen
