#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace baleen::jinja {
namespace {

Value call_method(const Value& self, std::string_view name, const Call& call) {
  return find_method(self, name)
      ->run({.self = self, .positional = call.positional, .named = call.named, .budget = call.budget});
}

Value self_text(const Call& call) { return to_text(call.self, call.budget); }

template <Case kCase>
Value case_filter(const Call& call) {
  call.bind({});
  return change_case(self_text(call).text(), kCase, call.budget);
}

Value replace_filter(const Call& call) {
  const auto given = call.bind({{"old"}, {"new"}, {"count", int64_t{-1}}});
  return replace(self_text(call).text(), to_text(given[0], call.budget).text().str(),
                 to_text(given[1], call.budget).text(), given[2].integer(), call.budget);
}

Value default_filter(const Call& call) {
  const auto given = call.bind({{"default_value", literal("")}, {"boolean", false}});
  return call.self.is<Undefined>() || (given[1].truthy() && !call.self.truthy()) ? given[0] : call.self;
}

// A string, or so many spaces.
Value indentation(const Value& width, Budget& budget) {
  return width.is<MarkedText>() ? width : apply(Operator::kMultiply, literal(" "), width, budget);
}

Value indent(const Call& call) {
  const auto given = call.bind({{"width", int64_t{4}}, {"first", false}, {"blank", false}});
  const Value margin = indentation(given[0], call.budget);
  const Value lines =
      split_lines(apply(Operator::kAdd, call.self, literal("\n"), call.budget).text(), call.budget);
  Writer writer(call.budget);
  bool first = true;
  for (const Value& line : lines.as<List>()->items) {
    if (!first) writer.write("\n");
    if (first ? given[1].truthy() : line.truthy() || given[2].truthy()) writer.write(margin.text());
    writer.write(line.text());
    first = false;
  }
  return writer.take();
}

Value to_json(const Call& call) {
  const auto given = call.bind({{"ensure_ascii"}, {"indent"}, {"separators"}, {"sort_keys"}});
  JsonStyle style{.ensure_ascii = given[0].truthy(), .sort_keys = given[3].truthy()};
  if (!given[1].is<None>()) {
    style.indent = indentation(given[1], call.budget).text().str();
    style.item_separator = ",";
  }
  if (!given[2].is<None>()) {
    style.item_separator = get_item(given[2], int64_t{0}, call.budget).text().str();
    style.key_separator = get_item(given[2], int64_t{1}, call.budget).text().str();
  }
  Writer writer(call.budget);
  print_json(call.self, style, writer);
  return writer.take();
}

std::optional<double> read_number(const Call& call) {
  if (call.self.is_number() || call.self.is<Undefined>()) return call.self.number();
  if (!call.self.is<MarkedText>()) return std::nullopt;
  call.budget.spend(call.self.text().size());
  std::string_view text = strip(call.self.text().str(), Ends::kBoth);
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

Value to_integer(const Call& call) {
  if (call.self.is_integer()) return call.self.integer();
  const auto number = read_number(call);
  if (!number || std::isnan(*number)) return call.bind({{"default", int64_t{0}}})[0];
  require(std::abs(*number) < 0x1p53, "{} is too large to convert exactly", *number);
  return static_cast<int64_t>(*number);
}

Value to_float(const Call& call) {
  const auto number = read_number(call);
  return number ? *number : call.bind({{"default", 0.0}})[0];
}

Value absolute(const Call& call) {
  return call.self.number() < 0 ? apply(Operator::kSubtract, int64_t{0}, call.self, call.budget) : call.self;
}

Value generator(std::vector<Value> items) {
  return List{.items = std::move(items), .kind = List::Kind::kGenerator};
}

// The member of `item` that a path such as "function.name" or "0" leads to. None is the item itself.
Value follow(Value item, const Value& path, Budget& budget) {
  if (path.is<None>()) return item;
  if (!path.is<MarkedText>()) return get_item(item, path, budget);
  for (const Value& part : items_of(split(path.text(), ".", -1, false, budget), budget)) {
    const std::string& name = part.text().str();
    int64_t index = 0;
    const bool numeric =
        !name.empty() &&
        std::from_chars(name.data(), name.data() + name.size(), index).ptr == name.data() + name.size();
    item = get_item(item, numeric ? Value(index) : part, budget);
  }
  return item;
}

template <int64_t kIndex>
Value end_item(const Call& call) {
  return get_item(call.self.is<List>() ? call.self : List{.items = items_of(call.self, call.budget)}, kIndex,
                  call.budget);
}

Value reverse(const Call& call) {
  if (call.self.is<MarkedText>()) return get_slice(call.self, None{}, None{}, int64_t{-1}, call.budget);
  auto items = items_of(call.self, call.budget);
  std::ranges::reverse(items);
  return generator(std::move(items));
}

Value join(const Call& call) {
  const auto given = call.bind({{"d", literal("")}, {"attribute"}});
  Writer writer(call.budget);
  bool first = true;
  for (const Value& item : items_of(call.self, call.budget)) {
    if (!std::exchange(first, false)) print(given[0], writer);
    print(follow(item, given[1], call.budget), writer);
  }
  return writer.take();
}

Value items(const Call& call) {
  if (call.self.is<Undefined>()) return generator({});
  call.self.dict();
  return generator(items_of(call_method(call.self, "items", call), call.budget));
}

// Jinja's filters that take another's name pass over none, and anything else that is false, as empty.
std::vector<Value> lenient_items(const Call& call) {
  return call.self.truthy() ? items_of(call.self, call.budget) : std::vector<Value>{};
}

// Runs the filter or test that argument `index` names, with the arguments after it.
Value run_named(const Builtin* (*find)(std::string_view), const Call& call, size_t index, Value item) {
  call.budget.step();
  const std::string& name = call.positional[index].text().str();
  const Builtin* builtin = find(name);
  require(builtin != nullptr && name != "map", "the filter or test '{:.40}' is not supported here", name);
  return builtin->run(
      {.self = std::move(item),
       .positional = {call.positional.begin() + static_cast<ptrdiff_t>(index) + 1, call.positional.end()},
       .named = call.named,
       .budget = call.budget});
}

Value map(const Call& call) {
  auto mapped = lenient_items(call);
  for (Value& item : mapped) {
    if (call.positional.empty()) {
      const auto given = call.bind({{"attribute"}, {"default"}});
      item = follow(item, given[0], call.budget);
      if (item.is<Undefined>() && !given[1].is<None>()) item = given[1];
    } else {
      item = run_named(find_filter, call, 0, item);
    }
  }
  return generator(std::move(mapped));
}

template <bool kKeep, bool kByAttribute>
Value select(const Call& call) {
  constexpr size_t kTest = kByAttribute ? 1 : 0;
  require(!kByAttribute || !call.positional.empty(), "the attribute's name is missing");
  std::vector<Value> kept;
  for (const Value& item : lenient_items(call)) {
    Value verdict = kByAttribute ? follow(item, call.positional[0], call.budget) : item;
    if (call.positional.size() > kTest) verdict = run_named(find_test, call, kTest, verdict);
    if (verdict.truthy() == kKeep) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value key_of(const Value& item, const Value& path, const Value& case_sensitive, Budget& budget) {
  const Value key = follow(item, path, budget);
  return key.is<MarkedText>() && !case_sensitive.truthy() ? change_case(key.text(), Case::kLower, budget)
                                                          : key;
}

Value sorted(const Value& source, const Value& path, const Value& case_sensitive, bool descending,
             Budget& budget) {
  std::vector<std::pair<Value, Value>> keyed;
  for (const Value& item : items_of(source, budget))
    keyed.emplace_back(key_of(item, path, case_sensitive, budget), item);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return descending ? less(b.first, a.first, budget) : less(a.first, b.first, budget);
  });
  List list;
  for (auto& entry : keyed) list.items.push_back(std::move(entry.second));
  return list;
}

Value sort(const Call& call) {
  const auto given = call.bind({{"reverse"}, {"case_sensitive"}, {"attribute"}});
  return sorted(call.self, given[2], given[1], given[0].truthy(), call.budget);
}

Value dict_sort(const Call& call) {
  const auto given = call.bind({{"case_sensitive"}, {"by", literal("key")}, {"reverse"}});
  call.self.dict();
  const int64_t side = given[1].text().str() == "key" ? 0 : 1;
  return sorted(items({.self = call.self, .budget = call.budget}), side, given[0], given[2].truthy(),
                call.budget);
}

template <bool kLargest>
Value extreme(const Call& call) {
  const auto given = call.bind({{"case_sensitive"}, {"attribute"}});
  return get_item(sorted(call.self, given[1], given[0], kLargest, call.budget), int64_t{0}, call.budget);
}

Value unique(const Call& call) {
  const auto given = call.bind({{"case_sensitive"}, {"attribute"}});
  Dict seen;
  std::vector<Value> kept;
  for (const Value& item : items_of(call.self, call.budget)) {
    set_key(seen, key_of(item, given[1], given[0], call.budget), None{}, call.budget);
    if (seen.entries.size() > kept.size()) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value sum(const Call& call) {
  const auto given = call.bind({{"attribute"}, {"start", int64_t{0}}});
  Value total = given[1];
  for (const Value& item : items_of(call.self, call.budget)) {
    total = apply(Operator::kAdd, total, follow(item, given[0], call.budget), call.budget);
  }
  return total;
}

Value length(const Call& call) { return length_of(call.self, call.budget); }

constexpr auto kFilters = std::to_array<Builtin>({
    {"abs", absolute},
    {"capitalize", case_filter<Case::kCapital>},
    {"count", length},
    {"d", default_filter},
    {"default", default_filter},
    {"dictsort", dict_sort},
    {"first", end_item<0>},
    {"float", to_float},
    {"indent", indent},
    {"int", to_integer},
    {"items", items},
    {"join", join},
    {"last", end_item<-1>},
    {"length", length},
    {"list", [](const Call& call) -> Value { return List{.items = items_of(call.self, call.budget)}; }},
    {"lower", case_filter<Case::kLower>},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"replace", replace_filter},
    {"reverse", reverse},
    {"safe", self_text},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"string", self_text},
    {"sum", sum},
    {"title", case_filter<Case::kJinjaTitle>},
    {"tojson", to_json},
    {"trim", [](const Call& call) { return call_method(self_text(call), "strip", call); }},
    {"unique", unique},
    {"upper", case_filter<Case::kUpper>},
});

}  // namespace

const Builtin* find_filter(std::string_view name) { return find_builtin(kFilters, name); }

}  // namespace baleen::jinja
