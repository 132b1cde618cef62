#pragma once

#include <optional>
#include <string>

#include "text/jinja/strings.h"

namespace baleen::jinja {

// As Python's str: a string itself, nothing for an undefined value, and otherwise its repr.
void print(const Value& value, Writer& writer);
Value to_text(const Value& value, Budget& budget);

// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
};

void print_json(const Value& value, const JsonStyle& style, Writer& writer);

}  // namespace baleen::jinja
