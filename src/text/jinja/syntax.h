#pragma once

// A parsed template.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace baleen::jinja {

struct Builtin;

struct Expression {
  // With what `operands` holds.
  enum class Kind : uint8_t {
    kLiteral,
    kVariable,
    kList,         // the items
    kTuple,        // the items
    kDict,         // keys and values in turn
    kAttribute,    // the subject
    kItem,         // the subject and the key
    kSlice,        // the subject, start, stop and step
    kCall,         // the function, then arguments
    kMethod,       // the subject, then arguments
    kBuiltin,      // a filter's or test's subject, then arguments
    kNamed,        // an argument's value
    kUnpacked,     // a mapping of arguments
    kNot,          // one
    kAnd,          // two
    kOr,           // two
    kOperator,     // two
    kConditional,  // the condition, the value if true, and the value if false
  };

  Kind kind = Kind::kLiteral;
  std::vector<Expression> operands;
  std::string name;  // of the variable, attribute, method or argument
  Value value;
  Operator op = Operator::kAdd;
  const Builtin* builtin = nullptr;
  int height = 1;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind : uint8_t {
    kPrint,  // `value`; plain text is a literal
    kIf,     // `body` if `value`, else `otherwise`
    kFor,    // `body` with `target` as each item of `value` that passes `condition`; `otherwise` if none did
    kSet,    // `target` = `value`
    kCapture,  // `target` = what `body` prints
    kMacro,    // `target` is the call as declared: its name, then variables and named defaults
    kGroup,    // `body`, in a scope of its own
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kPrint;
  int line = 0;
  Expression target;  // a variable, a tuple of targets, or a namespace's attribute
  Expression value;
  std::optional<Expression> condition;
  Block body;
  Block otherwise;
};

// Throws Error with the line, naming any tag, filter, test or method that is not supported.
Block parse(std::string_view source);

}  // namespace baleen::jinja
