#include <nlohmann/json.hpp>

#include "server/job_fields.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

// The template's variables: chat_template_kwargs, over the fields that templates also read.
Json template_arguments(const Field& root) {
  Json arguments = Json::object();
  if (const auto effort = root["reasoning_effort"].string()) arguments["reasoning_effort"] = *effort;
  if (const Field documents = root["documents"]; documents.size() > 0)
    arguments["documents"] = *documents.json();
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

std::vector<TokenId> read_chat_prompt(const Body& body, const ServedModel& model, bool must_fit_context) {
  const Field root = body.root();
  const Field messages = root["messages"];
  if (!messages.is_array()) messages.reject_type("an array");
  require_tokenizer(model, messages.name());

  const Json arguments = template_arguments(root);
  const bool leave_open = root["continue_final_message"].boolean().value_or(false);
  const Chat chat{.messages = *messages.json(),
                  .arguments = &arguments,
                  .add_generation_prompt = root["add_generation_prompt"].boolean().value_or(!leave_open),
                  .continue_final_message = leave_open,
                  .add_special_tokens = root["add_special_tokens"].boolean().value_or(false)};
  // A template may drop text, so only what it renders can be judged. That is quick beside tokenizing it.
  if (must_fit_context && is_suspiciously_long(body.bytes(), model)) {
    check_text_fits(model.prompt_encoder->render(chat).str(), messages.name(), model);
  }
  return model.prompt_encoder->encode(chat);
}

}  // namespace baleen
