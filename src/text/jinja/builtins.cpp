#include "text/jinja/builtins.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "text/jinja/access.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace baleen::jinja {
namespace {

template <class... Types>
Value is_any(const Call& call) {
  call.bind({});
  return (call.self.is<Types>() || ...);
}

template <bool kValue>
Value is_boolean(const Call& call) {
  return call.self.is<bool>() && call.self.truthy() == kValue;
}

template <Operator kOperator>
Value compare(const Call& call) {
  return apply(kOperator, call.self, call.bind({{"other", {}}})[0], call.budget);
}

bool divides(const Value& divisor, const Call& call) {
  return !apply(Operator::kModulo, call.self, divisor, call.budget).truthy();
}

Value same_as(const Call& call) {
  const Value other = call.bind({{"other"}})[0];
  require(other.is<bool>() || other.is<None>(), "sameas is supported only with true, false and none");
  return call.self.is<bool>() == other.is<bool>() && equal(call.self, other, call.budget);
}

constexpr auto kTests = std::to_array<Builtin>({
    {"defined", [](const Call& call) -> Value { return !call.self.is<Undefined>(); }},
    {"undefined", is_any<Undefined>},
    {"none", is_any<None>},
    {"boolean", is_any<bool>},
    {"true", is_boolean<true>},
    {"false", is_boolean<false>},
    {"integer", is_any<int64_t>},
    {"float", is_any<double>},
    {"number", is_any<bool, int64_t, double>},
    {"string", is_any<MarkedText>},
    {"mapping", is_any<Dict>},
    {"iterable", is_any<MarkedText, List, Dict, Undefined>},
    {"sequence", is_any<MarkedText, List, Dict, Undefined>},
    {"callable", is_any<Callable, Undefined>},
    {"even", [](const Call& call) -> Value { return divides(int64_t{2}, call); }},
    {"odd", [](const Call& call) -> Value { return !divides(int64_t{2}, call); }},
    {"divisibleby", [](const Call& call) -> Value { return divides(call.bind({{"num"}})[0], call); }},
    {"sameas", same_as},
    {"in", compare<Operator::kIn>},
    {"==", compare<Operator::kEqual>},
    {"eq", compare<Operator::kEqual>},
    {"equalto", compare<Operator::kEqual>},
    {"!=", compare<Operator::kNotEqual>},
    {"ne", compare<Operator::kNotEqual>},
    {"<", compare<Operator::kLess>},
    {"lt", compare<Operator::kLess>},
    {"lessthan", compare<Operator::kLess>},
    {"<=", compare<Operator::kLessEqual>},
    {"le", compare<Operator::kLessEqual>},
    {">", compare<Operator::kGreater>},
    {"gt", compare<Operator::kGreater>},
    {"greaterthan", compare<Operator::kGreater>},
    {">=", compare<Operator::kGreaterEqual>},
    {"ge", compare<Operator::kGreaterEqual>},
});

Value range(const Call& call) {
  constexpr size_t kMaxRange = 100'000;  // as in Jinja's sandbox
  const auto given = call.bind({{"start"}, {"stop"}, {"step", int64_t{1}}});
  const bool from_zero = given[1].is<None>();
  const int64_t stop = given[from_zero ? 0 : 1].integer();
  const int64_t step = given[2].integer();
  require(step != 0, "a range's step cannot be zero");
  List numbers;
  for (int64_t at = from_zero ? 0 : given[0].integer(); step > 0 ? at < stop : at > stop;) {
    require(numbers.items.size() < kMaxRange, "a range has more than {} numbers", kMaxRange);
    call.budget.spend(sizeof(Value));
    numbers.items.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return numbers;
}

Value make_dict(const Call& call) {
  Dict dict;
  for (const Value& base : call.positional) {
    for (const auto& [key, value] : base.dict().entries) set_key(dict, key, value, call.budget);
  }
  for (const auto& [name, value] : call.named) {
    // With **, the name may be a client's.
    call.budget.spend(name.size());
    set_key(dict, MarkedText::quoted(std::string(name)), value, call.budget);
  }
  return dict;
}

Value raise_exception(const Call& call) {
  throw Raised(to_text(call.bind({{"message"}})[0], call.budget).text().str());
}

Value strftime_now(const Call& call) {
  const Value format = call.bind({{"format"}})[0];
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::string text(1024, '\0');
  call.budget.spend(text.size() + format.text().size());
  text.resize(std::strftime(text.data(), text.size(), format.text().str().c_str(), &local));
  return format.text().quotes().empty() ? MarkedText(std::move(text)) : MarkedText::quoted(std::move(text));
}

constexpr auto kFunctions = std::to_array<Builtin>({
    {"range", range},
    {"dict", make_dict},
    {"namespace", nullptr},  // the renderer's own, since it owns the result
    {"raise_exception", raise_exception},
    {"strftime_now", strftime_now},
});

}  // namespace

std::vector<Value> Call::bind(std::initializer_list<Parameter> parameters) const {
  require(positional.size() <= parameters.size(), "{} arguments where at most {} fit", positional.size(),
          parameters.size());
  std::vector<Value> values = positional;
  for (const Parameter& parameter : std::span(parameters).subspan(values.size()))
    values.push_back(parameter.absent);
  for (const auto& [name, value] : named) {
    const auto* parameter = std::ranges::find(parameters, name, &Parameter::name);
    require(parameter != parameters.end(), "the argument '{}' is not supported", name);
    values[parameter - parameters.begin()] = value;
  }
  return values;
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto entry = std::ranges::find(table, name, &Builtin::name);
  return entry == table.end() ? nullptr : &*entry;
}

const Builtin* find_test(std::string_view name) { return find_builtin(kTests, name); }
const Builtin* find_function(std::string_view name) { return find_builtin(kFunctions, name); }

}  // namespace baleen::jinja
