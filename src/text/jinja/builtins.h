#pragma once

// The filters, tests, methods and functions that a template can call.

#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/value.h"

namespace baleen::jinja {

// The values that a built-in is called with. A filter's, test's or method's subject is `self`.
struct Call {
  Value self;
  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> named;
  Budget& budget;

  struct Parameter {
    std::string_view name;
    Value absent = None{};
  };
  // One value for each parameter, by position or by name. Throws Error for an argument that matches none.
  std::vector<Value> bind(std::initializer_list<Parameter> parameters) const;
};

struct Builtin {
  std::string_view name;
  Value (*run)(const Call&);
};

// Each is null for an unknown name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_function(std::string_view name);
const Builtin* find_method(const Value& self, std::string_view name);

// Whether some type has the method. Those that would change a value count too: transformers parses them, and
// refuses them only when they are reached.
bool is_method_name(std::string_view name);

// Thrown by `raise_exception`: the template's own verdict on its input.
class Raised : public Error {
 public:
  using Error::Error;
};

}  // namespace baleen::jinja
