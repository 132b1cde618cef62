#include "server/shape_fields.h"

#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/units.h"
#include "grammar/schema.h"
#include "server/request_limits.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kAnyObject = R"({"type":"object","additionalProperties":true})";

void check_size(size_t bytes, const std::string& param) {
  if (bytes > kMaxSchemaBytes)
    reject(param, "{} has more than {} of schemas", param, format_bytes(kMaxSchemaBytes));
}

// SGLang's clients send it as text.
std::string read_schema(const Field& field, const std::string& param) {
  if (!field) field.reject_type("a JSON Schema");
  if (field.is_string()) {
    try {
      return read_schema(Field(Body(*field.string()).root().json(), field.name()), param);
    } catch (const BadRequest& error) {
      if (!error.param().empty()) throw;
      reject(param, "{} is text that does not hold a JSON object", field.name());
    }
  }
  check_size(field.json()->dump().size(), param);
  return enforceable_schema(*field.json(), param).dump();
}

std::string name_of(const Field& tool) { return std::string(tool["function"]["name"].string().value_or("")); }

// The names that `tool_choice` limits the calls to, if it does.
std::optional<std::set<std::string>> read_choice(const Field& choice, std::string_view& mode) {
  if (choice.is_blank() || choice.is_string()) {
    mode = choice.is_blank() ? "auto" : *choice.string();
    return std::nullopt;
  }
  mode = "required";
  if (choice["type"].string() != "allowed_tools") return std::set{name_of(choice)};
  const Field allowed = choice["allowed_tools"];
  mode = allowed["mode"].string().value_or("auto");
  std::set<std::string> names;
  for (size_t i = 0; i < allowed["tools"].size(); ++i) names.insert(name_of(allowed["tools"].at(i)));
  return names;
}

std::string arguments_schema(const Field& function) {
  const Field parameters = function["parameters"];
  if (parameters.is_blank()) return R"({"type":"object","properties":{},"additionalProperties":false})";
  std::string schema = read_schema(parameters, "tools");
  if (const Json parsed = Json::parse(schema); !parsed.contains("type") || parsed.at("type") != "object")
    reject("tools", "the parameters of {} must be a schema of type object", *function["name"].string());
  return schema;
}

}  // namespace

AskedShape read_content_shape(const Field& object) {
  AskedShape asked;
  const auto take = [&](const std::string& param, std::string schema) {
    if (!asked.param.empty()) reject(param, "give either {} or {}, not both", asked.param, param);
    asked = {{.schema = std::move(schema)}, param};
  };
  if (const Field format = object["response_format"]; !format.is_blank()) {
    const std::optional<std::string_view> type = format["type"].string();
    if (type == "json_object") {
      take(format.name(), std::string(kAnyObject));
    } else if (type == "json_schema") {
      take(format.name(), read_schema(format["json_schema"]["schema"], format.name()));
    } else if (type != "text") {
      reject(format.name(), "{} is not supported, except with the type text, json_object or json_schema",
             format.name());
    }
  }
  for (const Field& field : {object["guided_json"], object["json_schema"]}) {
    if (!field.is_blank()) take(field.name(), read_schema(field, field.name()));
  }
  const Field outputs = object["structured_outputs"];
  if (outputs.is_blank()) return asked;
  for (const auto& [key, field] : outputs.members()) {
    if (field.is_blank()) continue;
    if (key != "json" && key != "json_object")
      reject(outputs.name(), "{} is not supported, except for json and json_object", outputs.name());
    take(outputs.name(), key == "json" ? read_schema(field, outputs.name()) : std::string(kAnyObject));
  }
  return asked;
}

Field read_tools(const Field& root, const ServedModel& model) {
  Field tools = root["tools"];
  if (tools.is_blank()) return {nullptr, tools.name()};
  if (model.prompt_encoder == nullptr || model.prompt_encoder->habits().reply.calls == CallSyntax::kNone)
    reject("tools",
           "tools is not supported for this model, whose calls no --tool-call-parser is set to read");
  if (tools.size() > kMaxTools)
    reject("tools", "there are {} tools; the limit is {}", tools.size(), kMaxTools);
  std::set<std::string> names;
  for (size_t i = 0; i < tools.size(); ++i) {
    if (tools.at(i)["type"].string().value_or("function") != "function")
      reject("tools", "tools[{}] is not a function", i);
    const std::string name = name_of(tools.at(i));
    if (!is_function_name(name))
      reject("tools", "tools[{}].function.name must be 1 to 128 letters, digits or any of _-.:/", i);
    if (!names.insert(name).second) reject("tools", "two tools are called {}", name);
  }
  return tools;
}

ReplyRules read_call_rules(const Field& root, const ServedModel& model, AskedShape& asked) {
  const Field tools = read_tools(root, model);
  std::string_view mode;
  const std::optional<std::set<std::string>> only = read_choice(root["tool_choice"], mode);
  if (mode != "none" && mode != "auto" && mode != "required")
    reject("tool_choice", "tool_choice must be none, auto, required, a function or allowed_tools");
  const bool named = only && root["tool_choice"]["type"].string() != "allowed_tools";
  const ReplyRules rules{.syntax = model.prompt_encoder->habits().reply,
                         .takes_calls = tools && mode != "none",
                         .one_call = named || !root["parallel_tool_calls"].boolean().value_or(true)};
  if (!tools && (mode == "required" || only))
    reject("tool_choice", "tool_choice is not supported without tools");
  if (!rules.takes_calls) return rules;

  Shape& shape = asked.shape;
  shape.must_call = mode == "required";
  bool guided = shape.must_call || only || !shape.schema.empty();
  size_t bytes = 0;
  for (size_t i = 0; i < tools.size(); ++i) {
    if (only && !only->contains(name_of(tools.at(i)))) continue;
    const Field function = tools.at(i)["function"];
    const bool strict = function["strict"].boolean().value_or(shape.must_call);
    guided |= strict;
    shape.functions.push_back(
        {name_of(tools.at(i)), strict ? arguments_schema(function) : std::string(kAnyObject)});
    check_size(bytes += shape.functions.back().schema.size(), "tools");
  }
  if (only && (only->empty() || only->size() != shape.functions.size()))
    reject("tool_choice", "tool_choice must name functions that are among the tools");
  if (!guided) shape.functions.clear();
  if (guided && (shape.must_call || asked.param.empty())) asked.param = "tools";
  return rules;
}

void refuse_tools(const Field& object) {
  const Field choice = object["tool_choice"];
  const bool asks =
      !choice.is_blank() && !(choice.is_string() && (choice.string() == "none" || choice.string() == "auto"));
  if (const Field tools = object["tools"]; asks || !tools.is_blank()) {
    const std::string& name = asks ? choice.name() : tools.name();
    reject(name, "{} is not supported here; use /v1/chat/completions", name);
  }
}

}  // namespace baleen
