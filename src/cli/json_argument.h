#pragma once

// Flags whose value is a JSON object, given whole or key by key, as in --compilation-config.mode=3.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/argument.h"

namespace baleen {

// Merges `given` into the object `so_far`, which may be empty. With a dotted `path`, `given` is that key's
// value: JSON, Python's True, False or None, or else a string.
std::string merge_json(std::string_view so_far, const Argument& given, std::string_view path);

// Each key, with its value as an argument of its own.
std::vector<std::pair<std::string, Argument>> members_of(const Argument& object);

std::string json_string(std::string_view text);

}  // namespace baleen
