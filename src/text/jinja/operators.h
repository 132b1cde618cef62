#pragma once

// What Python's operators do to values. All throw Error where Python would raise.

#include <cstdint>

#include "text/jinja/budget.h"
#include "text/jinja/value.h"

namespace baleen::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kIn,
  kNotIn,
};

Value apply(Operator op, const Value& left, const Value& right, Budget& budget);
bool equal(const Value& left, const Value& right, Budget& budget);
bool less(const Value& left, const Value& right, Budget& budget);

}  // namespace baleen::jinja
