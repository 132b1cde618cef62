#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/bpe/spec.h"

namespace baleen::bpe {

// The byte-pair encoding itself. A piece starts as one token for each byte, and neighbours are joined, the
// earliest-learnt pair first and the leftmost among equals. A heap makes that n log n.
class Merger {
 public:
  // Reused from piece to piece.
  struct Scratch {
    struct Symbol {
      TokenId token;
      int32_t previous;
      int32_t next;
    };
    struct Candidate {
      int32_t rank;
      int32_t at;
      auto operator<=>(const Candidate&) const = default;
    };
    std::vector<Symbol> symbols;
    std::vector<Candidate> heap;
  };

  explicit Merger(const Spec& spec);

  // Appends the piece's tokens. A byte that has no token is dropped, as Hugging Face's library drops it.
  void encode(std::string_view piece, Scratch& scratch, std::vector<TokenId>& tokens) const;
  std::optional<TokenId> find(std::string_view bytes) const;

 private:
  struct Merge {
    int32_t rank;
    TokenId result;
  };
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  const Merge* merge_of(TokenId left, TokenId right) const;

  boost::unordered_flat_map<std::string, TokenId, Hash, std::equal_to<>> ids_;  // by their bytes
  std::array<std::optional<TokenId>, 256> byte_tokens_;
  boost::unordered_flat_map<uint64_t, Merge> merges_;
  bool ignore_merges_;
};

}  // namespace baleen::bpe
