#include "text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace baleen {
namespace {

bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

// The start of some bytes: how many of them a character could begin with, and how many it needs in all.
struct Sequence {
  size_t valid = 0;
  size_t needed = 1;
};

// The second byte's range is what rules out overlong forms, surrogates and anything past U+10FFFF.
Sequence scan(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {.valid = 1};
  if (lead < 0xC2 || lead > 0xF4) return {};
  Sequence sequence{.valid = 1, .needed = lead < 0xE0 ? 2U : lead < 0xF0 ? 3U : 4U};
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (; sequence.valid < std::min(sequence.needed, bytes.size()); ++sequence.valid) {
    const int byte = static_cast<uint8_t>(bytes[sequence.valid]);
    if (byte < low || byte > high) break;
    low = 0x80;
    high = 0xBF;
  }
  return sequence;
}

size_t valid_prefix(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    const Sequence sequence = scan(bytes.substr(at));
    if (sequence.valid < sequence.needed) break;
    at += sequence.valid;
  }
  return at;
}

}  // namespace

bool is_utf8(std::string_view bytes) { return valid_prefix(bytes) == bytes.size(); }

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t valid = valid_prefix(bytes);
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return text;
    text += "\uFFFD";
    bytes.remove_prefix(std::max<size_t>(scan(bytes).valid, 1));
  }
}

size_t unfinished_utf8(std::string_view bytes) {
  for (size_t length = 1; length <= std::min<size_t>(3, bytes.size()); ++length) {
    const Sequence sequence = scan(bytes.substr(bytes.size() - length));
    if (sequence.valid == length && sequence.needed > length) return length;
  }
  return 0;
}

size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation);
}

char32_t next_character(std::string_view text, size_t& at) {
  const auto lead = static_cast<uint8_t>(text[at++]);
  if (lead < 0x80) return lead;
  char32_t character = lead & (lead < 0xE0 ? 0x1F : lead < 0xF0 ? 0x0F : 0x07);
  while (at < text.size() && is_continuation(text[at])) character = character << 6 | (text[at++] & 0x3F);
  return character;
}

char32_t previous_character(std::string_view text, size_t& at) {
  do {
    --at;
  } while (at > 0 && is_continuation(text[at]));
  size_t start = at;
  return next_character(text, start);
}

void append_character(std::string& text, char32_t character) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
  text.append(bytes.begin(), bytes.begin() + length);
}

bool is_white_space(char32_t character) {
  if (character < 0xA0)
    return character == ' ' || (character >= '\t' && character <= '\r') || character == 0x85;
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

}  // namespace baleen
