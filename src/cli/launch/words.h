#pragma once

#include <span>
#include <string_view>

#include "cli/launch/options.h"

namespace baleen::launch {

// Reads quotes and backslashes as a shell does, and expands nothing. Throws Error for a quote left open.
Words split_words(std::string_view text);
// For a shell, which reads back the same words.
std::string quoted(std::span<const std::string> words);

inline void append(Words& words, const Words& more) { words.insert(words.end(), more.begin(), more.end()); }

}  // namespace baleen::launch
