#pragma once

// A client's JSON as a template's values, checked, with the client's text quoted.

#include <nlohmann/json_fwd.hpp>

#include <string_view>

#include "text/jinja/value.h"

namespace baleen {

// Content parts are joined, and a tool call's arguments are left as they came. `final_suffix` is added to the
// last message's content. Throws BadRequest.
jinja::Value message_values(const nlohmann::ordered_json& messages, std::string_view final_suffix = {});

// The members of a JSON object, or none for null. Throws BadRequest.
jinja::Dict argument_values(const nlohmann::ordered_json& arguments);
// The same from text. Throws Error.
jinja::Dict parse_argument_values(std::string_view json);

}  // namespace baleen
