#include <algorithm>
#include <array>
#include <charconv>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/utf8.h"

namespace baleen::jinja {
namespace {

constexpr auto kNowhere = std::string_view::npos;

// The subject of a method that reads it through.
const MarkedText& subject(const Call& call) {
  call.budget.spend(call.self.text().size());
  return call.self.text();
}

std::optional<std::string_view> optional_text(const Value& value) {
  return value.is<None>() ? std::nullopt : std::optional<std::string_view>(value.text().str());
}

template <Ends kEnds>
Value strip_method(const Call& call) {
  const Value characters = call.bind({{"chars"}})[0];
  return substring(call.self.text(), strip(subject(call).str(), kEnds, optional_text(characters)),
                   call.budget);
}

template <bool kFromRight>
Value split_method(const Call& call) {
  const auto given = call.bind({{"sep"}, {"maxsplit", int64_t{-1}}});
  return split(call.self.text(), optional_text(given[0]), given[1].integer(), kFromRight, call.budget);
}

Value split_lines_method(const Call& call) {
  call.bind({});
  return split_lines(subject(call), call.budget);
}

template <bool kAtEnd>
Value has_affix(const Call& call) {
  const Value given = call.bind({{"affix"}})[0];
  const std::string& text = call.self.text().str();
  return std::ranges::any_of(
      given.is<List>() ? items_of(given, call.budget) : std::vector{given}, [&](const Value& affix) {
        call.budget.spend(affix.text().size());
        return kAtEnd ? text.ends_with(affix.text().str()) : text.starts_with(affix.text().str());
      });
}

template <bool kAtEnd>
Value remove_affix(const Call& call) {
  if (!has_affix<kAtEnd>(call).truthy()) return call.self;
  const std::string_view text = call.self.text().str();
  const size_t length = call.bind({{"affix"}})[0].text().size();
  return substring(call.self.text(), text.substr(kAtEnd ? 0 : length, text.size() - length), call.budget);
}

template <Case kCase>
Value case_method(const Call& call) {
  call.bind({});
  return change_case(call.self.text(), kCase, call.budget);
}

template <bool kFromRight>
Value find_in_text(const Call& call) {
  const Value part = call.bind({{"sub"}})[0];
  const std::string_view text = subject(call).str();
  const size_t at = kFromRight ? text.rfind(part.text().str()) : text.find(part.text().str());
  return at == kNowhere ? int64_t{-1} : static_cast<int64_t>(count_characters(text.substr(0, at)));
}

Value count_in_text(const Call& call) {
  const Value part = call.bind({{"sub"}})[0];
  return length_of(split(call.self.text(), part.text().str(), -1, false, call.budget), call.budget) - 1;
}

Value replace_method(const Call& call) {
  const auto given = call.bind({{"old"}, {"new"}, {"count", int64_t{-1}}});
  return replace(call.self.text(), given[0].text().str(), given[1].text(), given[2].integer(), call.budget);
}

Value join_method(const Call& call) {
  Writer writer(call.budget);
  bool first = true;
  for (const Value& item : items_of(call.bind({{"items"}})[0], call.budget)) {
    if (!std::exchange(first, false)) writer.write(call.self.text());
    writer.write(item.text());
  }
  return writer.take();
}

const Value& format_field(const Call& call, std::string_view field, size_t& next) {
  for (const auto& [name, value] : call.named) {
    if (name == field) return value;
  }
  size_t index = field.empty() ? next++ : call.positional.size();
  const char* const end = field.data() + field.size();
  require(std::from_chars(field.data(), end, index).ptr == end && index < call.positional.size(),
          "format has no value for {{{:.40}}}; only plain numbered and named fields are supported", field);
  return call.positional[index];
}

Value format_method(const Call& call) {
  const MarkedText& format = subject(call);
  const std::string_view text = format.str();
  Writer writer(call.budget);
  size_t begin = 0;
  size_t next = 0;
  for (size_t at = 0; (at = text.find_first_of("{}", begin)) != kNowhere;) {
    const bool doubled = at + 1 < text.size() && text[at + 1] == text[at];
    const size_t close = doubled ? at + 1 : text.find('}', at + 1);
    require(doubled || (text[at] == '{' && close != kNowhere), "format has an unmatched brace");
    writer.write(format, begin, doubled ? close : at);
    if (!doubled) print(format_field(call, text.substr(at + 1, close - at - 1), next), writer);
    begin = close + 1;
  }
  writer.write(format, begin, text.size());
  return writer.take();
}

constexpr auto kStringMethods = std::to_array<Builtin>({
    {"strip", strip_method<Ends::kBoth>},
    {"lstrip", strip_method<Ends::kLeft>},
    {"rstrip", strip_method<Ends::kRight>},
    {"split", split_method<false>},
    {"rsplit", split_method<true>},
    {"splitlines", split_lines_method},
    {"startswith", has_affix<false>},
    {"endswith", has_affix<true>},
    {"removeprefix", remove_affix<false>},
    {"removesuffix", remove_affix<true>},
    {"lower", case_method<Case::kLower>},
    {"upper", case_method<Case::kUpper>},
    {"capitalize", case_method<Case::kCapital>},
    {"title", case_method<Case::kPythonTitle>},
    {"find", find_in_text<false>},
    {"rfind", find_in_text<true>},
    {"count", count_in_text},
    {"replace", replace_method},
    {"join", join_method},
    {"format", format_method},
});

template <class Select>
Value list_entries(const Call& call, Select select) {
  call.bind({});
  call.budget.spend(call.self.dict().entries.size(), 4 * sizeof(Value));
  List list;
  for (const auto& [key, value] : call.self.dict().entries) list.items.push_back(select(key, value));
  return list;
}

Value dict_items(const Call& call) {
  return list_entries(call, [](const Value& key, const Value& value) {
    return Value(List{.items = {key, value}, .kind = List::Kind::kTuple});
  });
}

template <bool kKeys>
Value dict_side(const Call& call) {
  return list_entries(call, [](const Value& key, const Value& value) { return kKeys ? key : value; });
}

Value dict_get(const Call& call) {
  const auto given = call.bind({{"key"}, {"default"}});
  const Value* found = find_key(call.self.dict(), given[0], call.budget);
  return found != nullptr ? *found : given[1];
}

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"items", dict_items},
    {"keys", dict_side<true>},
    {"values", dict_side<false>},
    {"get", dict_get},
});

Value cycle(const Call& call) {
  require(!call.positional.empty(), "cycle needs values");
  return call.positional[call.self.as<Loop>()->index % call.positional.size()];
}

constexpr auto kLoopMethods = std::to_array<Builtin>({{"cycle", cycle}});

constexpr auto kMutatingMethods =
    std::to_array<std::string_view>({"append", "extend", "insert", "pop", "remove", "setdefault", "update"});

}  // namespace

const Builtin* find_method(const Value& self, std::string_view name) {
  if (self.is<MarkedText>()) return find_builtin(kStringMethods, name);
  if (self.is<Dict>()) return find_builtin(kDictMethods, name);
  return self.is<Loop>() ? find_builtin(kLoopMethods, name) : nullptr;
}

bool is_method_name(std::string_view name) {
  return find_builtin(kStringMethods, name) != nullptr || find_builtin(kDictMethods, name) != nullptr ||
         find_builtin(kLoopMethods, name) != nullptr || std::ranges::count(kMutatingMethods, name) > 0;
}

}  // namespace baleen::jinja
