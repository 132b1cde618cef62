#pragma once

#include <optional>
#include <string>

#include "text/reply/syntax.h"

namespace baleen {

struct ToolCall {
  std::string id;  // only where the model writes one
  std::string name;
  std::string arguments;  // a JSON object

  bool operator==(const ToolCall&) const = default;
};

// What lies between a call's markers; in Harmony, its header and its message. Empty if it is malformed.
std::optional<ToolCall> read_call(CallSyntax syntax, std::string_view text);

std::string_view trimmed(std::string_view text);

}  // namespace baleen
