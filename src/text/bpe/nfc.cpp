#include "text/bpe/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "text/utf8.h"

namespace baleen::bpe {
namespace {

int combining_class(utf8proc_int32_t character) { return utf8proc_get_property(character)->combining_class; }
bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

// utf8proc_map does all three steps, but orders the marks in quadratic time, and a client chooses how many.
std::string compose(std::string_view text) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  std::vector<utf8proc_int32_t> characters;
  for (size_t at = 0; at < text.size();) {
    std::array<utf8proc_int32_t, 8> parts{};  // no canonical decomposition has more than four
    const auto character = static_cast<utf8proc_int32_t>(next_character(text, at));
    const auto count = utf8proc_decompose_char(character, parts.data(), parts.size(), kOptions, nullptr);
    characters.insert(characters.end(), parts.begin(), parts.begin() + count);
  }
  for (auto run = characters.begin(); run != characters.end();) {
    const auto starter = std::ranges::find(run, characters.end(), 0, combining_class);
    if (starter - run > 1) std::ranges::stable_sort(run, starter, {}, combining_class);
    run = starter == characters.end() ? starter : starter + 1;
  }
  characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters), kOptions));
  std::string composed;
  for (const auto character : characters) append_character(composed, character);
  return composed;
}

}  // namespace

MarkedText to_nfc(const MarkedText& text) {
  const std::string_view source = text.str();
  MarkedText result;
  // Nothing combines with an ASCII character from the left, so the text can be cut before each.
  for (size_t begin = 0, end = 0; begin < source.size(); begin = end) {
    end = std::find_if(source.begin() + begin + 1, source.end(), is_ascii) - source.begin();
    const std::string_view before = source.substr(begin, end - begin);
    const std::string after = before.size() == 1 ? std::string(before) : compose(before);
    // The ends that did not change keep their own marks.
    const size_t head = std::ranges::mismatch(before, after).in1 - before.begin();
    const size_t tail =
        std::mismatch(before.rbegin(), before.rend() - head, after.rbegin(), after.rend() - head).first -
        before.rbegin();
    result.append(text, begin, begin + head);
    result.append(std::string_view(after).substr(head, after.size() - head - tail),
                  text.any_quoted(begin, end));
    result.append(text, end - tail, end);
  }
  return result;
}

}  // namespace baleen::bpe
