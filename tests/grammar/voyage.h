#pragma once

// A nested schema, and a check of a value against it that owes nothing to the grammar.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

namespace baleen::test {

inline constexpr const char* kVoyageSchema = R"({
  "type": "object", "required": ["ship", "crew", "stop"], "additionalProperties": false,
  "properties": {
    "ship": {"type": "string", "minLength": 2, "maxLength": 6},
    "crew": {"type": "array", "minItems": 1, "maxItems": 3, "items": {"type": "integer", "minimum": -5, "maximum": 120}},
    "flag": {"type": "string", "enum": ["red", "a \"blue\" one", 7]},
    "stop": {"$ref": "#/$defs/stop"}},
  "$defs": {"stop": {"type": "object", "required": ["code", "next"], "properties": {
    "code": {"type": "string", "pattern": "^[A-F]{2}$"},
    "next": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/stop"}]}}}}})";

inline bool is_stop(const nlohmann::json& stop) {
  const std::string code = stop.at("code");
  return stop.size() == 2 && code.size() == 2 && code.find_first_not_of("ABCDEF") == std::string::npos &&
         (stop.at("next").is_null() || is_stop(stop.at("next")));
}

// Throws if it is not even of the right types.
inline bool is_voyage(const std::string& text) {
  const auto voyage = nlohmann::json::parse(text);
  const auto letters =
      std::ranges::count_if(voyage.at("ship").get<std::string>(), [](char c) { return (c & 0xC0) != 0x80; });
  const nlohmann::json& crew = voyage.at("crew");
  const std::string flag = voyage.value("flag", "red");
  return letters >= 2 && letters <= 6 && crew.is_array() && !crew.empty() && crew.size() <= 3 &&
         std::ranges::all_of(
             crew, [](const auto& age) { return age.is_number_integer() && age >= -5 && age <= 120; }) &&
         (flag == "red" || flag == "a \"blue\" one") && is_stop(voyage.at("stop")) &&
         voyage.size() == (voyage.contains("flag") ? 4 : 3);
}

}  // namespace baleen::test
