#pragma once

#include <string>

#include "cli/chat/responder.h"
#include "cli/chat/terminal.h"

namespace baleen {

// Takes turns until /quit or the end of input. A turn that fails is reported and forgotten when a person is
// typing, and otherwise throws Error.
void converse(Responder& responder, Terminal& terminal, const std::string& system);

}  // namespace baleen
