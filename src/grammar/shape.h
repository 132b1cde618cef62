#pragma once

#include <string>
#include <vector>

#include "text/reply/parser.h"

namespace baleen {

// What an answer must look like once its reasoning is over. Schemas are JSON text from enforceable_schema.
struct Shape {
  struct Function {
    std::string name;
    std::string schema;  // of its arguments
  };

  std::string schema;               // of the content; empty for any text
  std::vector<Function> functions;  // that it may call
  bool must_call = false;

  bool is_free() const { return schema.empty() && functions.empty(); }
};

// As one of XGrammar's structural tags, with the markers that a ReplyParser with these rules reads.
std::string structural_tag(const Shape& shape, const ReplyRules& rules);

}  // namespace baleen
