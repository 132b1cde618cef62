#include "grammar/schema.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <span>

#include "core/error.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;
using Keywords = std::span<const char* const>;

constexpr size_t kLongestName = 256;  // that a reference can use

constexpr const char* kIgnored[] = {"not",
                                    "if",
                                    "dependencies",
                                    "dependentRequired",
                                    "dependentSchemas",
                                    "contains",
                                    "propertyNames",
                                    "patternProperties",
                                    "additionalItems",
                                    "unevaluatedItems",
                                    "unevaluatedProperties",
                                    "$dynamicRef",
                                    "$recursiveRef"};
// XGrammar takes the first of these that it finds, and nothing beside it.
constexpr const char* kAlone[] = {"$ref", "const", "enum", "anyOf", "oneOf", "allOf"};
constexpr const char* kCounts[] = {"minLength", "maxLength",     "minItems",
                                   "maxItems",  "minProperties", "maxProperties"};
constexpr const char* kBounds[] = {"minimum",          "maximum",    "exclusiveMinimum",
                                   "exclusiveMaximum", "multipleOf", "pattern"};
constexpr const char* kOfObjects[] = {"properties", "additionalProperties", "required"};
constexpr const char* kOfArrays[] = {"items", "prefixItems"};

// The first that it has, but for `other_than`.
const char* any_of(const Json& schema, Keywords keywords, std::string_view other_than = {}) {
  const auto found = std::ranges::find_if(
      keywords, [&](const char* key) { return key != other_than && schema.contains(key); });
  return found == keywords.end() ? nullptr : *found;
}

bool allows_type(const Json& schema, const char* name) {
  const Json type = schema.value("type", Json());
  return std::ranges::count(type, Json(name)) > 0;
}

bool fits_type(const Json& value, const Json& schema) {
  if (!schema.contains("type")) return true;
  return allows_type(schema, value.type_name()) ||
         (value.is_number_integer() && allows_type(schema, "integer"));
}

class Walk {
 public:
  explicit Walk(const std::string& param) : param_(param) {}

  void visit(Json& schema, const std::string& path, int depth) {
    if (depth > kMaxSchemaDepth) refuse(path, fmt::format("schemas may be nested {} deep", kMaxSchemaDepth));
    count(path, 1);
    visited_.insert(path);
    if (schema.is_boolean()) return;
    if (!schema.is_object()) refuse(path, "a schema must be an object or a boolean");
    if (const char* key = any_of(schema, kIgnored)) refuse(path, fmt::format("{} is not supported", key));
    if (schema.value("uniqueItems", Json()) == true) refuse(path, "uniqueItems is not supported");
    if (const char* key = any_of(schema, kAlone)) {
      check_alone(schema, key, path);
    } else {
      complete(schema, path);
    }
    for (const char* key : {"items", "additionalProperties"}) {
      if (schema.contains(key)) visit(schema[key], path + "/" + key, depth + 1);
    }
    for (const char* key : {"properties", "$defs", "definitions", "prefixItems", "anyOf", "oneOf", "allOf"}) {
      if (!schema.contains(key)) continue;
      for (const auto& [name, part] : schema[key].items()) {
        const bool plain =
            !name.empty() && name.size() <= kLongestName && name.find('/') == std::string::npos;
        visit(part, fmt::format("{}/{}/{}", path, key, plain ? name : "?"), depth + 1);
      }
    }
  }

  // Anywhere else, what they lead to has not been checked.
  void check_references() const {
    for (const auto& [target, path] : references_) {
      if (!visited_.contains(target))
        refuse(path, fmt::format("$ref must lead to a part of this schema, and {:.80?} does not", target));
    }
  }

 private:
  [[noreturn]] void refuse(const std::string& path, const std::string& why) const {
    reject(param_, "the schema in {} cannot be enforced: {}, at {:.400}", param_, why, path);
  }

  void count(const std::string& path, size_t parts) {
    parts_ += parts;
    if (parts_ > kMaxSchemaParts)
      refuse(path, fmt::format("it may have {} subschemas and enum values", kMaxSchemaParts));
  }

  void check_alone(Json& schema, std::string_view key, const std::string& path) {
    for (const Keywords others :
         std::initializer_list<Keywords>{kAlone, kCounts, kBounds, kOfObjects, kOfArrays}) {
      if (const char* other = any_of(schema, others, key))
        refuse(path, fmt::format("{} beside {} is not supported", other, key));
    }
    Json& value = schema[std::string(key)];
    if (key == "$ref") references_.emplace_back(value.is_string() ? value.get<std::string>() : "", path);
    if (key == "allOf" && value.size() > 1) refuse(path, "allOf with several schemas is not supported");
    if (key == "const" && !fits_type(value, schema)) refuse(path, "const is not of its type");
    if (key == "enum" && value.is_array()) {
      count(path, value.size());
      std::erase_if(value.get_ref<Json::array_t&>(),
                    [&](const Json& each) { return !fits_type(each, schema); });
      if (value.empty()) refuse(path, "enum has no value of its type");
    }
    if (key == "const" || key == "enum" || !schema.contains("type")) return;
    const auto has_same_type = [&](const Json& branch) {
      return branch.contains("type") && branch.at("type") == schema.at("type");
    };
    if (!std::ranges::all_of(value, has_same_type))
      refuse(path, fmt::format("type beside {} must be in each branch too", key));
  }

  void complete(Json& schema, const std::string& path) const {
    for (const char* key : kCounts) {
      if (!schema.contains(key)) continue;
      if (const Json& bound = schema[key]; !bound.is_number_integer() || bound < 0 || bound > kMaxSchemaCount)
        refuse(path, fmt::format("{} must be from 0 to {}", key, kMaxSchemaCount));
    }
    if (!schema.contains("type")) {
      const bool object = any_of(schema, kOfObjects) != nullptr;
      if (object || any_of(schema, kOfArrays) != nullptr) {
        schema["type"] = object ? "object" : "array";
      } else if (any_of(schema, kCounts) != nullptr || any_of(schema, kBounds) != nullptr) {
        refuse(path, "a bound needs a type beside it");
      }
    }
    // With nothing listed, XGrammar would allow only the empty one.
    if (allows_type(schema, "object") && !schema.contains("properties"))
      schema.emplace("additionalProperties", true);
    if (allows_type(schema, "array") && !schema.contains("prefixItems")) schema.emplace("items", true);
    for (const Json& name : schema.value("required", Json::array())) {
      if (!name.is_string() || !schema.emplace("properties", Json::object()).first->is_object())
        refuse(path, "required must list properties");
      schema["properties"].emplace(name.get<std::string>(), schema.value("additionalProperties", Json(true)));
    }
    // XGrammar recurses into a pattern's brackets, and makes a rule for every property at every count.
    if (schema.value("pattern", Json()).dump().size() > kMaxPatternBytes)
      refuse(path, fmt::format("a pattern may have {} bytes", kMaxPatternBytes));
    if ((schema.contains("minProperties") || schema.contains("maxProperties")) &&
        schema.contains("properties") && schema["properties"].size() > kMaxCountedProperties)
      refuse(path, fmt::format("a bound on the number of properties may have {} listed beside it",
                               kMaxCountedProperties));
    if (schema.contains("pattern")) schema.erase("format");
  }

  const std::string& param_;
  size_t parts_ = 0;
  std::set<std::string> visited_;
  std::vector<std::pair<std::string, std::string>> references_;  // and where each is
};

}  // namespace

Json enforceable_schema(Json schema, const std::string& param) {
  Walk walk(param);
  walk.visit(schema, "#", 0);
  walk.check_references();
  return schema;
}

}  // namespace baleen
