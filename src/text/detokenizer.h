#pragma once

#include <string>
#include <utility>

#include "core/ids.h"
#include "text/tokenizer.h"

namespace baleen {

// Turns one answer's tokens into text as they arrive. Every piece is valid UTF-8, and the pieces join to
// Tokenizer::decode of the whole.
class Detokenizer {
 public:
  Detokenizer(Tokenizer tokenizer, bool skip_special_tokens)
      : tokenizer_(std::move(tokenizer)), skip_special_tokens_(skip_special_tokens) {}

  // Empty while a character is incomplete, and for a token that is skipped or has no text.
  std::string push(TokenId token);
  // U+FFFD if the answer ended inside a character, and otherwise empty.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  bool skip_special_tokens_;
  std::string unfinished_;
};

}  // namespace baleen
