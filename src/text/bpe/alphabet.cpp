#include "text/bpe/alphabet.h"

#include <array>
#include <cstdint>

#include "text/utf8.h"

namespace baleen::bpe {
namespace {

constexpr auto kCharacterOf = [] {
  std::array<char32_t, 256> table{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < table.size(); ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    table[byte] = visible ? byte : spare++;
  }
  return table;
}();

constexpr auto kByteOf = [] {
  std::array<int, 256 + 68> table{};
  table.fill(-1);
  for (int byte = 0; byte < 256; ++byte) table[kCharacterOf[byte]] = byte;
  return table;
}();

}  // namespace

std::string to_alphabet(std::string_view bytes) {
  std::string token;
  for (const char byte : bytes) append_character(token, kCharacterOf[static_cast<uint8_t>(byte)]);
  return token;
}

std::optional<std::string> from_alphabet(std::string_view token) {
  std::string bytes;
  for (size_t at = 0; at < token.size();) {
    const char32_t character = next_character(token, at);
    if (character >= kByteOf.size() || kByteOf[character] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOf[character]);
  }
  return bytes;
}

}  // namespace baleen::bpe
