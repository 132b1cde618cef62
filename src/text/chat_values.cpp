#include "text/chat_values.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <limits>

#include "core/error.h"
#include "text/utf8.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;
using jinja::Value;

constexpr int kMaxDepth = 64;

// Templates build markers from the role, as in "<|" + role + "|>", so these few are not quoted.
constexpr auto kRoles = std::to_array<std::string_view>({"system", "developer", "user", "assistant", "tool"});

// An assistant's turn may hold the model's own reasoning, or the start of it for the model to continue.
constexpr auto kAssistantMarkers = std::to_array<std::string_view>({"<think>", "</think>"});

const std::string& checked(const std::string& text, const std::string& param) {
  if (!is_utf8(text)) reject(param, "{} holds text that is not valid UTF-8", param);
  return text;
}

Value convert(const Json& json, const std::string& param, int depth) {
  if (depth > kMaxDepth) reject(param, "{} is nested more than {} deep", param, kMaxDepth);
  if (json.is_string()) return MarkedText::quoted(checked(json.get_ref<const std::string&>(), param));
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number()) {
    const bool huge = json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
    return json.is_number_float() || huge ? Value(json.get<double>()) : Value(json.get<int64_t>());
  }
  if (json.is_array()) {
    jinja::List list;
    for (const Json& item : json) list.items.push_back(convert(item, param, depth + 1));
    return list;
  }
  if (!json.is_object()) return jinja::None{};
  jinja::Dict dict;
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    dict.entries.emplace_back(MarkedText::quoted(checked(key, param)), convert(item, param, depth + 1));
  }
  return dict;
}

const std::string* string_member(const Json& object, const char* key) {
  const auto member = object.find(key);
  return member == object.end() ? nullptr : member->get_ptr<const std::string*>();
}

std::string content_text(const Json& content, size_t index) {
  if (content.is_string()) return content.get<std::string>();
  if (!content.is_array())
    reject("messages", "messages[{}].content must be a string or a list of text parts", index);
  std::string text;
  std::string_view separator;
  for (const Json& part : content) {
    const std::string* type = string_member(part, "type");
    if (type != nullptr && *type != "text") {
      reject("messages", "messages[{}] has a part of type \"{:.40}\"; only text is supported", index, *type);
    }
    const std::string* piece =
        part.is_string() ? part.get_ptr<const std::string*>() : string_member(part, "text");
    if (piece == nullptr) reject("messages", "messages[{}] has a content part without text", index);
    text.append(std::exchange(separator, "\n")).append(*piece);
  }
  return text;
}

MarkedText quote_assistant(std::string_view text) {
  MarkedText marked;
  while (!text.empty()) {
    const auto marker =
        std::ranges::find_if(kAssistantMarkers, [&](auto known) { return text.starts_with(known); });
    const bool quoted = marker == kAssistantMarkers.end();
    const std::string_view piece = text.substr(0, quoted ? text.find('<', 1) : marker->size());
    marked.append(piece, quoted);
    text.remove_prefix(piece.size());
  }
  return marked;
}

Value message_value(const Json& message, size_t index, std::string_view suffix) {
  const std::string* role = string_member(message, "role");
  if (role == nullptr) reject("messages", "messages[{}] must be an object with a string \"role\"", index);
  const bool known_role = std::ranges::count(kRoles, *role) > 0;

  // Many templates add the content to a string, so its absence is an empty one. Beside tool calls it is none,
  // which is what DeepSeek's templates look for.
  const auto given = message.find("content");
  const bool absent = given == message.end() || given->is_null();
  const bool calls_tools = message.contains("tool_calls") && !message.at("tool_calls").empty();
  const std::string text = (absent ? "" : content_text(*given, index)) + std::string(suffix);
  Value content = *role == "assistant" ? quote_assistant(checked(text, "messages"))
                                       : MarkedText::quoted(checked(text, "messages"));
  if (absent && calls_tools) content = jinja::None{};

  jinja::Dict dict{
      .entries = {{jinja::literal("role"),
                   known_role ? MarkedText(*role) : MarkedText::quoted(checked(*role, "messages"))},
                  {jinja::literal("content"), content}}};
  for (const auto& [key, item] : message.get_ref<const Json::object_t&>()) {
    // Clients send null for "unset", and templates test for presence.
    if (key == "role" || key == "content" || item.is_null() || (key == "tool_calls" && !calls_tools))
      continue;
    dict.entries.emplace_back(MarkedText::quoted(checked(key, "messages")), convert(item, "messages", 2));
  }
  return dict;
}

}  // namespace

Value message_values(const Json& messages, std::string_view final_suffix) {
  if (!messages.is_array() || messages.empty())
    reject("messages", "messages must be a list of at least one message");
  jinja::List list;
  for (size_t index = 0; index < messages.size(); ++index) {
    list.items.push_back(
        message_value(messages[index], index, index + 1 == messages.size() ? final_suffix : ""));
  }
  return list;
}

jinja::Dict argument_values(const Json& arguments) {
  const std::string param = "chat_template_kwargs";
  if (arguments.is_null()) return {};
  if (!arguments.is_object()) reject(param, "{} must be an object", param);
  return convert(arguments, param, 0).dict();
}

jinja::Dict parse_argument_values(std::string_view json) {
  const Json arguments = Json::parse(json, nullptr, false);
  require(arguments.is_object(), "the chat template's default arguments must be a JSON object, not {:.60}",
          json);
  return argument_values(arguments);
}

}  // namespace baleen
