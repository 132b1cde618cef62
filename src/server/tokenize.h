#pragma once

// The routes that expose the tokenizer. Each returns JSON, or throws BadRequest or UnknownModel.

#include <string>

#include "server/body.h"
#include "server/served_model.h"

namespace baleen {

std::string tokenize(const Body& body, const ServedModel& model);
std::string detokenize(const Body& body, const ServedModel& model);
std::string tokenizer_info(const ServedModel& model);

}  // namespace baleen
