#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "text/jinja/access.h"
#include "text/jinja/printing.h"

namespace baleen::jinja {
namespace {

[[noreturn]] void mismatch(std::string_view verb, const Value& left, const Value& right) {
  fail("cannot {} {} and {}", verb, left.describe(), right.describe());
}

// Python's integers have no limit, so overflow is an error and never a different number.
Value integer_arithmetic(Operator op, int64_t left, int64_t right) {
  int64_t result = 1;
  bool overflow = false;
  if (op == Operator::kAdd) {
    overflow = __builtin_add_overflow(left, right, &result);
  } else if (op == Operator::kSubtract) {
    overflow = __builtin_sub_overflow(left, right, &result);
  } else if (op == Operator::kMultiply) {
    overflow = __builtin_mul_overflow(left, right, &result);
  } else if (op == Operator::kPower) {
    // Past the 64th power only the sign can still change.
    for (int64_t count = std::min(right, 64 + right % 2); count > 0; --count) {
      overflow |= __builtin_mul_overflow(result, left, &result);
    }
  } else if (left == std::numeric_limits<int64_t>::min()) {
    overflow = true;
  } else {
    const bool round_down = left % right != 0 && (left < 0) != (right < 0);
    result = op == Operator::kModulo ? left % right + (round_down ? right : 0)
                                     : left / right - (round_down ? 1 : 0);
  }
  require(!overflow, "an integer does not fit in 64 bits");
  return result;
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) {
    mismatch(op == Operator::kAdd ? "add" : "do arithmetic on", left, right);
  }
  const double a = left.number();
  const double b = right.number();
  const bool divides = op == Operator::kDivide || op == Operator::kFloorDivide || op == Operator::kModulo;
  require(!divides || b != 0, "division by zero");
  if (left.is_integer() && right.is_integer() && op != Operator::kDivide &&
      !(op == Operator::kPower && b < 0)) {
    return integer_arithmetic(op, left.integer(), right.integer());
  }
  switch (op) {
    case Operator::kAdd:
      return a + b;
    case Operator::kSubtract:
      return a - b;
    case Operator::kMultiply:
      return a * b;
    case Operator::kDivide:
      return a / b;
    case Operator::kFloorDivide:
      return std::floor(a / b);
    case Operator::kModulo:
      return a - b * std::floor(a / b);
    default:
      return std::pow(a, b);
  }
}

Value concatenate(const Value& left, const Value& right, Budget& budget) {
  Writer writer(budget);
  print(left, writer);
  print(right, writer);
  return writer.take();
}

void extend(List& list, const List& more, Budget& budget) {
  budget.spend(more.items.size(), sizeof(Value));
  list.items.insert(list.items.end(), more.items.begin(), more.items.end());
}

Value add(const Value& left, const Value& right, Budget& budget) {
  if (left.is<MarkedText>() && right.is<MarkedText>()) return concatenate(left, right, budget);
  if (!left.is<List>() || !right.is<List>()) return arithmetic(Operator::kAdd, left, right);
  List sum{.kind = left.as<List>()->kind};
  extend(sum, *left.as<List>(), budget);
  extend(sum, *right.as<List>(), budget);
  return sum;
}

Value multiply(const Value& left, const Value& right, Budget& budget) {
  if (left.is_number() == right.is_number()) return arithmetic(Operator::kMultiply, left, right);
  const Value& unit = left.is_number() ? right : left;
  const int64_t count = std::max<int64_t>((left.is_number() ? left : right).integer(), 0);
  budget.spend(count);
  if (const auto* list = unit.as<List>()) {
    List repeated{.kind = list->kind};
    for (int64_t done = 0; done < count; ++done) extend(repeated, *list, budget);
    return repeated;
  }
  const MarkedText& text = unit.text();
  Writer writer(budget);
  for (int64_t done = 0; done < count && text.size() > 0; ++done) writer.write(text);
  return writer.take();
}

bool contains(const Value& container, const Value& item, Budget& budget) {
  if (const auto* text = container.as<MarkedText>()) {
    budget.spend(text->size());
    // Both sides may be a client's, and unlike std::string::find this is linear in the worst case.
    return memmem(text->str().data(), text->size(), item.text().str().data(), item.text().size()) != nullptr;
  }
  return std::ranges::any_of(items_of(container, budget),
                             [&](const Value& member) { return equal(member, item, budget); });
}

}  // namespace

bool equal(const Value& left, const Value& right, Budget& budget) {
  budget.spend(sizeof(Value));
  if (left.is_integer() && right.is_integer()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.is<MarkedText>() && right.is<MarkedText>()) {
    budget.spend(std::min(left.text().size(), right.text().size()));
    return left.text().str() == right.text().str();
  }
  if (left.is<List>() && right.is<List>()) {
    return left.as<List>()->kind == right.as<List>()->kind &&
           std::ranges::equal(left.as<List>()->items, right.as<List>()->items,
                              [&](const Value& a, const Value& b) { return equal(a, b, budget); });
  }
  if (left.is<Dict>() && right.is<Dict>()) {
    return left.dict().entries.size() == right.dict().entries.size() &&
           std::ranges::all_of(left.dict().entries, [&](const auto& entry) {
             const Value* other = find_key(right.dict(), entry.first, budget);
             return other != nullptr && equal(entry.second, *other, budget);
           });
  }
  if (left.is<Namespace*>() && right.is<Namespace*>())
    return *left.as<Namespace*>() == *right.as<Namespace*>();
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

bool less(const Value& left, const Value& right, Budget& budget) {
  budget.spend(sizeof(Value));
  if (left.is_integer() && right.is_integer()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) {
    require(!std::isnan(left.number()) && !std::isnan(right.number()), "cannot order NaN");
    return left.number() < right.number();
  }
  if (left.is<MarkedText>() && right.is<MarkedText>()) {
    budget.spend(std::min(left.text().size(), right.text().size()));
    return left.text().str() < right.text().str();
  }
  if (!left.is<List>() || !right.is<List>()) mismatch("order", left, right);
  const auto& a = left.as<List>()->items;
  const auto& b = right.as<List>()->items;
  const auto [x, y] =
      std::ranges::mismatch(a, b, [&](const Value& p, const Value& q) { return equal(p, q, budget); });
  return y != b.end() && (x == a.end() || less(*x, *y, budget));
}

Value apply(Operator op, const Value& left, const Value& right, Budget& budget) {
  switch (op) {
    case Operator::kAdd:
      return add(left, right, budget);
    case Operator::kMultiply:
      return multiply(left, right, budget);
    case Operator::kConcatenate:
      return concatenate(left, right, budget);
    case Operator::kEqual:
      return equal(left, right, budget);
    case Operator::kNotEqual:
      return !equal(left, right, budget);
    case Operator::kLess:
      return less(left, right, budget);
    case Operator::kLessEqual:
      return !less(right, left, budget);
    case Operator::kGreater:
      return less(right, left, budget);
    case Operator::kGreaterEqual:
      return !less(left, right, budget);
    case Operator::kIn:
      return contains(right, left, budget);
    case Operator::kNotIn:
      return !contains(right, left, budget);
    default:
      return arithmetic(op, left, right);
  }
}

}  // namespace baleen::jinja
