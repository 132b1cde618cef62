#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace baleen::jinja {

struct Token {
  // kOpen is "{{" or "{%", and kClose is either's end.
  enum class Kind : uint8_t { kText, kOpen, kClose, kName, kString, kInteger, kFloat, kSymbol, kEnd };

  Kind kind = Kind::kEnd;
  std::string text;  // a string's without its quotes and escapes
  int line = 0;
};

// Drops comments and applies white-space control, with `trim_blocks` and `lstrip_blocks` on. Line ends become
// LF and one at the very end is dropped. The last token is kEnd. Throws Error with the line.
std::vector<Token> lex(std::string_view source);

}  // namespace baleen::jinja
