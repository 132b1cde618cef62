#pragma once

// Clients send tools, calls and reasoning in OpenAI's form, and each prompt format expects its own.

#include <nlohmann/json_fwd.hpp>

#include "text/prompt_encoder.h"

namespace baleen {

// Finds out, by rendering a sample, what a template does with tools and with a call's arguments.
Habits habits_of(const PromptEncoder& encoder, ReplySyntax reply);

// Whether `adapt` would leave the messages as they are, if there are no tools.
bool is_plain(const nlohmann::ordered_json& messages);

// Rewrites both for the format. `tools` is a checked array, or null. Throws BadRequest.
void adapt(nlohmann::ordered_json& messages, nlohmann::ordered_json& tools, const Habits& habits);

}  // namespace baleen
