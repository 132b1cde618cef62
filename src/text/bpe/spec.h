#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ids.h"

namespace baleen::bpe {

// A token that is matched as a whole before the text is split.
struct AddedToken {
  TokenId id = 0;
  std::string content;
  bool special = false;      // decoding may skip it
  bool normalized = false;   // matched after the others, and after normalization
  bool single_word = false;  // not next to a letter or digit
  bool lstrip = false;       // takes the white space before it
  bool rstrip = false;
};

// Cuts each piece of text at the matches of a regular expression in Oniguruma's syntax.
struct Split {
  enum class Keep : uint8_t { kAll, kMatches, kGaps };

  std::string pattern;
  Keep keep = Keep::kAll;
};

// What a tokenizer.json says, in the order in which it applies to text. Tokens are in the byte-level
// alphabet.
struct Spec {
  std::vector<AddedToken> added_tokens;
  bool nfc = false;
  std::vector<Split> splits;
  bool add_prefix_space = false;
  bool split_words = false;  // as GPT-2 does

  std::vector<std::pair<std::string, TokenId>> vocabulary;
  std::vector<std::pair<std::string, std::string>> merges;
  bool ignore_merges = false;     // a piece that is a token already is not built up from its bytes
  bool ranked_by_result = false;  // a merge comes before another if it makes a lower id
  bool replaces_unknown = false;  // names a stand-in for bytes that have no token

  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
};

// Throws Error for a damaged file, and for any stage or setting that Spec cannot express, by name.
Spec parse_spec(std::string_view json);

// Kimi's tiktoken.model, which holds neither its markers nor how its text is split. Throws Error.
Spec parse_tiktoken(std::string_view text, std::vector<AddedToken> added_tokens);

}  // namespace baleen::bpe
