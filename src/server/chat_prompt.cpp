#include <nlohmann/json.hpp>

#include "server/job_fields.h"
#include "text/tool_history.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

// The template's variables: chat_template_kwargs, over the fields that templates also read.
Json template_arguments(const Field& root) {
  Json arguments = Json::object();
  if (const auto effort = root["reasoning_effort"].string()) arguments["reasoning_effort"] = *effort;
  if (const Field documents = root["documents"]; documents.size() > 0)
    arguments["documents"] = *documents.json();
  if (const Field format = root["response_format"];
      !format.is_blank() && format["type"].string() == "json_schema") {
    if (const Field schema = format["json_schema"]["schema"]) arguments["response_format"] = *schema.json();
  }
  for (const auto& [key, value] : root["chat_template_kwargs"].members()) {
    if (value) arguments[std::string(key)] = *value.json();
  }
  // Clients use either name for this switch, and a template reads only one.
  for (const auto& [from, to] : {std::pair{"enable_thinking", "thinking"}, {"thinking", "enable_thinking"}}) {
    if (arguments.contains(from) && !arguments.contains(to)) arguments.emplace(to, Json(arguments[from]));
  }
  return arguments;
}

}  // namespace

ChatPrompt read_chat_prompt(const Body& body, const ServedModel& model, bool must_fit_context) {
  const Field root = body.root();
  const Field messages = root["messages"];
  if (!messages.is_array()) messages.reject_type("an array");
  require_tokenizer(model, messages.name());

  const PromptEncoder& encoder = *model.prompt_encoder;
  Json arguments = template_arguments(root);
  std::optional<Json> adapted;
  if (const Field given = read_tools(root, model); given || !is_plain(*messages.json())) {
    Json tools = given ? *given.json() : Json();
    adapt(adapted.emplace(*messages.json()), tools, encoder.habits());
    if (given) arguments["tools"] = std::move(tools);
  }
  const bool leave_open = root["continue_final_message"].boolean().value_or(false);
  const Chat chat{.messages = adapted ? *adapted : *messages.json(),
                  .arguments = &arguments,
                  .add_generation_prompt = root["add_generation_prompt"].boolean().value_or(!leave_open),
                  .continue_final_message = leave_open,
                  .add_special_tokens = root["add_special_tokens"].boolean().value_or(false)};
  // A template may drop text, so only what it renders can be judged. That is quick beside tokenizing it.
  const MarkedText prompt = encoder.render(chat);
  if (must_fit_context && is_suspiciously_long(body.bytes(), model))
    check_text_fits(prompt.str(), messages.name(), model);
  return {encoder.encode(prompt, chat.add_special_tokens), encoder.opening_of(chat, prompt)};
}

}  // namespace baleen
