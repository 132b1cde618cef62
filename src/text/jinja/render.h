#pragma once

// The part of Jinja that chat templates use, rendered as transformers renders it: sandboxed and immutable,
// with `trim_blocks`, `lstrip_blocks` and loop controls. Strings keep their marks through every operation.

#include "text/jinja/budget.h"
#include "text/jinja/syntax.h"

namespace baleen::jinja {

// Throws Raised if the template calls `raise_exception`, and otherwise Error with the line.
MarkedText render(const Block& program, const Dict& variables, const Limits& limits = {});

}  // namespace baleen::jinja
