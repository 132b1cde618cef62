#include "text/tool_history.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "text/reply/calls.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kDeepestArguments = 56;

bool has(const Json& object, const char* key) {
  return object.contains(key) && !object.at(key).empty() && object.at(key) != "";
}

// Some clients call it one thing, and most templates the other.
void name_reasoning(Json& message) {
  if (has(message, "reasoning") && !has(message, "reasoning_content"))
    message.emplace("reasoning_content", Json(message.at("reasoning")));
}

// What is not an object is wrapped in one, as DeepSeek's encoder does, so that a past mistake stays visible.
Json parsed_arguments(const std::string& text) {
  if (trimmed(text).empty()) return Json::object();
  const auto within_depth = [](int depth, Json::parse_event_t, const Json&) {
    if (depth > kDeepestArguments)
      reject("messages", "a tool call's arguments are nested more than {} deep", kDeepestArguments);
    return true;
  };
  Json parsed = Json::parse(text, within_depth, false);
  if (parsed.is_object()) return parsed;
  return {{"arguments", text}};
}

void adapt_calls(Json& calls, bool as_text) {
  if (!calls.is_array()) reject("messages", "tool_calls must be an array");
  for (Json& call : calls) {
    if (!call.contains("function") || !call["function"].contains("name") ||
        !call["function"]["name"].is_string())
      reject("messages", "each of tool_calls needs a function with a name");
    call.emplace("type", "function");
    Json& arguments = call["function"]["arguments"];
    if (arguments.is_null()) arguments = Json::object();
    if (as_text && !arguments.is_string()) arguments = arguments.dump();
    if (!as_text && arguments.is_string()) arguments = parsed_arguments(arguments.get<std::string>());
  }
}

// Kimi was trained on these ids, and imitates any others that it sees.
void renumber_calls(Json& messages) {
  std::map<std::string, std::string> renamed;
  int count = 0;
  for (Json& message : messages) {
    if (has(message, "tool_call_id")) {
      if (const auto id = renamed.find(message["tool_call_id"].dump()); id != renamed.end())
        message["tool_call_id"] = id->second;
    }
    if (!has(message, "tool_calls")) continue;
    for (Json& call : message["tool_calls"]) {
      const std::string id =
          fmt::format("functions.{}:{}", call["function"]["name"].get<std::string>(), count++);
      renamed[call["id"].dump()] = id;
      call["id"] = id;
    }
  }
}

// Harmony's template shows a message's first call alone, and gives each result to the latest call.
Json one_call_at_a_time(Json messages) {
  Json out = Json::array();
  for (auto at = messages.begin(); at != messages.end();) {
    Json message = std::move(*at++);
    const bool calls = has(message, "tool_calls");
    if (has(message, "reasoning_content") && !(calls && has(message, "content")))
      message.emplace("thinking", Json(message["reasoning_content"]));
    if (!calls) {
      out.push_back(std::move(message));
      continue;
    }
    std::multimap<std::string, Json> results;
    for (; at != messages.end() && at->contains("role") && (*at)["role"] == "tool"; ++at)
      results.emplace((*at)["tool_call_id"].dump(), *at);
    if (message["content"].is_null()) message["content"] = "";
    for (Json& call : Json(std::move(message["tool_calls"]))) {
      message["tool_calls"] = Json::array({call});
      out.push_back(std::exchange(message, {{"role", "assistant"}, {"content", ""}}));
      if (auto result = results.extract(call["id"].dump())) out.push_back(std::move(result.mapped()));
    }
    if (!results.empty())
      reject("messages", "a tool's result has a tool_call_id that is not among the calls before it");
  }
  return out;
}

// For a template that would leave the tools out.
void describe_tools(Json& messages, const Json& tools) {
  std::string text =
      "You can call these functions, by name and with a JSON object that fits their parameters:\n";
  for (const Json& tool : tools) text += "\n" + tool.at("function").dump();
  if (messages.empty() || !messages[0].contains("role") || messages[0]["role"] != "system")
    messages.insert(messages.begin(), Json{{"role", "system"}});
  Json& content = messages[0]["content"];
  if (content.is_array()) return content.push_back("\n" + text);
  if (content.is_string()) content = content.get<std::string>() + "\n\n" + text;
  if (content.is_null()) content = text;
}

}  // namespace

Habits habits_of(const PromptEncoder& encoder, ReplySyntax reply) {
  const Json arguments =
      Json::parse(R"({"tools": [{"type": "function", "function": {"name": "f", "description": "a-probe",
                                         "parameters": {"type": "object", "properties": {}}}}]})");
  const Json history = Json::parse(R"([{"role": "user", "content": "q"},
      {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "type": "function",
                                                           "function": {"name": "f", "arguments": "{\"probe\":  1}"}}]},
      {"role": "tool", "tool_call_id": "c", "content": "r"}])");
  const auto shows = [&](const Json& messages, std::string_view text) {
    try {
      return encoder.render({messages, &arguments}).str().find(text) != std::string::npos;
    } catch (const Error&) {
      return false;
    }
  };
  // DeepSeek's own templates show calls only where the content is null.
  Json silent = history;
  silent[1]["content"] = nullptr;
  constexpr std::string_view kVerbatim = R"({"probe":  1})";
  return {.reply = reply,
          .shows_tools = shows(Json::array({history[0]}), "a-probe"),
          .arguments_as_text = shows(history, kVerbatim) || shows(silent, kVerbatim),
          .calls_need_null = !shows(history, kVerbatim) && shows(silent, kVerbatim)};
}

bool is_plain(const Json& messages) {
  return std::ranges::none_of(messages, [](const Json& message) {
    return has(message, "tool_calls") || has(message, "reasoning") || has(message, "reasoning_content");
  });
}

void adapt(Json& messages, Json& tools, const Habits& habits) {
  const CallSyntax syntax = habits.reply.calls;
  for (Json& message : messages) {
    name_reasoning(message);
    if (syntax == CallSyntax::kNone || !has(message, "tool_calls")) continue;
    adapt_calls(message["tool_calls"], habits.arguments_as_text);
    if (habits.calls_need_null) message["content"] = nullptr;
  }
  if (syntax == CallSyntax::kKimi) renumber_calls(messages);
  if (syntax == CallSyntax::kHarmony) {
    messages = one_call_at_a_time(std::move(messages));
    for (Json& tool : tools) {
      if (Json& description = tool["function"]["description"]; description.is_null()) description = "";
    }
  }
  if (!tools.empty() && !habits.shows_tools) describe_tools(messages, tools);
}

}  // namespace baleen
