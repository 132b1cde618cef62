#pragma once

// Ten animals among common nouns. The words are in haystack.json, which the test model is trained on too.

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baleen::eval {

inline constexpr int kNeedles = 10;

std::span<const std::string> needle_pool();
// Nouns, most of which are one token in most vocabularies.
std::vector<std::string_view> filler_words(int count, uint64_t seed);

struct Haystack {
  // The seed alone decides the needles. Needle i lies in the i-th tenth of the words.
  Haystack(int words, int seed);

  std::array<std::string_view, kNeedles> needles;
  std::string_view system;
  std::string user;
};

struct Recall {
  std::array<bool, kNeedles> found = {};
  std::vector<std::string_view> invented;  // the pool's names that were given and were not there

  // Names count as whole words, in any case, and in the plural too.
  static Recall of(std::span<const std::string_view, kNeedles> needles, std::string_view answer);
  int score() const;
};

}  // namespace baleen::eval
