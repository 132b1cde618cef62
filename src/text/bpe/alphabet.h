#pragma once

// Tokenizer files spell each of the 256 bytes as a printable character: the visible Latin-1 characters stand
// for themselves, and the other 68 bytes take U+0100 onward in order.

#include <optional>
#include <string>
#include <string_view>

namespace baleen::bpe {

std::string to_alphabet(std::string_view bytes);
// Nothing if the token has a character from outside the alphabet.
std::optional<std::string> from_alphabet(std::string_view token);

}  // namespace baleen::bpe
