#include "text/detokenizer.h"

#include "text/utf8.h"

namespace baleen {

std::string Detokenizer::push(TokenId token) {
  if (skip_special_tokens_ && tokenizer_.is_special(token)) return {};
  unfinished_ += tokenizer_.bytes(token);
  const size_t ready = unfinished_.size() - unfinished_utf8(unfinished_);
  std::string text = repair_utf8(std::string_view(unfinished_).substr(0, ready));
  unfinished_.erase(0, ready);
  return text;
}

std::string Detokenizer::finish() { return repair_utf8(std::exchange(unfinished_, {})); }

}  // namespace baleen
