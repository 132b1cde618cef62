#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace baleen {

bool is_utf8(std::string_view bytes);

// Replaces each ill-formed sequence with U+FFFD, one for each "maximal subpart" as Unicode recommends.
std::string repair_utf8(std::string_view bytes);

// How many bytes at the end begin a character that more bytes could complete: 0 to 3.
size_t unfinished_utf8(std::string_view bytes);

// The rest take valid UTF-8.
size_t count_characters(std::string_view text);
// Returns the character that starts at `at`, and moves `at` past it.
char32_t next_character(std::string_view text, size_t& at);
// Returns the character that ends at `at`, and moves `at` to its start.
char32_t previous_character(std::string_view text, size_t& at);
void append_character(std::string& text, char32_t character);

// Unicode's White_Space property.
bool is_white_space(char32_t character);

}  // namespace baleen
