#pragma once

// The fields that ask for tool calls or for structured output. Everything here throws BadRequest.

#include "grammar/shape.h"
#include "server/body.h"
#include "server/served_model.h"

namespace baleen {

// A shape, and the field that errors about it name.
struct AskedShape {
  Shape shape;
  std::string param;
};

// response_format, and the peers' other names for a schema. It has no functions.
AskedShape read_content_shape(const Field& object);

// The checked `tools`, or an unset field where there are none.
Field read_tools(const Field& root, const ServedModel& model);

// By `tools`, `tool_choice` and `parallel_tool_calls`. The opening is left to the caller.
ReplyRules read_call_rules(const Field& root, const ServedModel& model, AskedShape& asked);

// For the routes that take a prompt as it is.
void refuse_tools(const Field& object);

}  // namespace baleen
