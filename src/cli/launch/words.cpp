#include "cli/launch/words.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"

namespace baleen::launch {

Words split_words(std::string_view text) {
  Words words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const char next = i + 1 < text.size() ? text[i + 1] : '\0';
    const bool escapes =
        c == '\\' && next != 0 &&
        (quote == 0 || (quote == '"' && std::string_view("\"\\$`\n").find(next) != std::string_view::npos));
    if (escapes && next == '\n') {
      ++i;
    } else if (quote == 0 && std::isspace(static_cast<unsigned char>(c)) != 0) {
      in_word = false;
    } else {
      if (!std::exchange(in_word, true)) words.emplace_back();
      if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
        quote = quote == 0 ? c : '\0';
      } else {
        words.back() += escapes ? text[++i] : c;
      }
    }
  }
  require(quote == 0, "a {} is never closed", quote);
  return words;
}

std::string quoted(std::span<const std::string> words) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("%+,-./:=@_").find(static_cast<char>(c)) != std::string_view::npos;
  };
  std::string line;
  for (const std::string& word : words) {
    if (!line.empty()) line += ' ';
    const char* quote = !word.empty() && std::ranges::all_of(word, is_plain) ? "" : "'";
    line += quote;
    for (const char c : word) line += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
    line += quote;
  }
  return line;
}

}  // namespace baleen::launch
