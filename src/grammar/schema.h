#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace baleen {

// Of one schema.
inline constexpr int kMaxSchemaDepth = 32;
inline constexpr int kMaxSchemaParts = 5000;   // subschemas and the values of enums
inline constexpr int kMaxSchemaCount = 10000;  // any bound on a length, or on a number of items or properties
inline constexpr size_t kMaxPatternBytes = 1024;
inline constexpr size_t kMaxCountedProperties = 32;

// The same JSON Schema, in the form in which XGrammar enforces all of it. Throws BadRequest, for `param`, if
// it is too large or has a keyword that would be ignored.
nlohmann::ordered_json enforceable_schema(nlohmann::ordered_json schema, const std::string& param);

}  // namespace baleen
