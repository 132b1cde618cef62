#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "text/bpe/spec.h"
#include "text/marked_text.h"

namespace baleen::bpe {

// Whether the token steers the model. `special` cannot tell, as DeepSeek's role markers lack it, so every
// added token counts except those that only extend the vocabulary: single characters and runs of white space.
bool is_marker(const AddedToken& token);

// Finds added tokens in text: the leftmost, and of those that start there the longest.
class AddedTokens {
 public:
  struct Match {
    TokenId token = 0;
    size_t begin = 0;  // with the white space that the token takes
    size_t end = 0;
  };

  void add(AddedToken token);

  // The first at or after `from`, passing over markers that are quoted.
  std::optional<Match> find(const MarkedText& text, size_t from) const;

 private:
  struct Node {
    std::vector<std::pair<char, uint32_t>> children;
    std::optional<uint32_t> token;
  };

  std::optional<uint32_t> child(uint32_t node, char byte) const;
  const AddedToken* longest_at(const MarkedText& text, size_t at) const;

  std::vector<AddedToken> tokens_;
  std::vector<Node> trie_{1};
};

}  // namespace baleen::bpe
