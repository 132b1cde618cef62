#include <algorithm>

#include "eval/gsm8k.h"

namespace baleen::eval {
namespace {

constexpr std::string_view kMark = "#### ";

// A minus sign or none, and then at least `fewest` of these characters. Empty if the text does not begin so.
std::string_view number_at(std::string_view text, std::string_view characters, size_t fewest) {
  const size_t sign = text.starts_with('-') ? 1 : 0;
  const size_t end = std::min(text.find_first_not_of(characters, sign), text.size());
  return text.substr(0, end >= sign + fewest ? end : 0);
}

}  // namespace

std::optional<std::string_view> strict_answer(std::string_view text) {
  for (size_t at = 0; (at = text.find(kMark, at)) != std::string_view::npos; ++at) {
    const std::string_view number = number_at(text.substr(at + kMark.size()), "0123456789.,", 1);
    if (!number.empty()) return number;
  }
  return std::nullopt;
}

std::optional<std::string_view> flexible_answer(std::string_view text) {
  std::optional<std::string_view> last;
  while (!text.empty()) {
    std::string_view number = number_at(text, "$0123456789.,", 2);
    if (number.empty()) number = number_at(text, "0123456789", 1);
    if (!number.empty()) last = number;
    text.remove_prefix(std::max<size_t>(number.size(), 1));
  }
  return last;
}

std::string bare_answer(std::string_view text) {
  if (const size_t at = text.rfind(kMark); at != std::string_view::npos)
    text.remove_prefix(at + kMark.size());
  std::string bare(text);
  std::erase_if(bare, [](char c) { return c == ',' || c == '$'; });
  if (bare.ends_with('.')) bare.pop_back();
  return bare;
}

}  // namespace baleen::eval
