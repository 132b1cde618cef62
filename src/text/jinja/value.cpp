#include "text/jinja/value.h"

#include <algorithm>

#include "core/error.h"

namespace baleen::jinja {
namespace {

void enclose(int& depth, const Value& member) {
  depth = std::max(depth, member.depth() + 1);
  require(depth <= kMaxValueDepth, "values are nested more than {} deep", kMaxValueDepth);
}

}  // namespace

Value::Value(MarkedText text) : data_(std::make_shared<const MarkedText>(std::move(text))) {}

Value::Value(List list) {
  for (const Value& item : list.items) enclose(list.depth, item);
  data_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Dict dict) {
  for (const auto& [key, value] : dict.entries) {
    enclose(dict.depth, key);
    enclose(dict.depth, value);
  }
  data_ = std::make_shared<const Dict>(std::move(dict));
}

int Value::depth() const {
  if (const auto* list = as<List>()) return list->depth;
  if (const auto* map = as<Dict>()) return map->depth;
  if (const auto* loop = as<Loop>()) return loop->list->depth;
  return 0;
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  if (const auto* string = as<MarkedText>()) return string->size() > 0;
  if (const auto* list = as<List>()) return !list->items.empty() || list->kind == List::Kind::kGenerator;
  if (const auto* map = as<Dict>()) return !map->entries.empty();
  return !is<Undefined>() && !is<None>();
}

int64_t Value::integer() const {
  if (const auto* value = as<int64_t>()) return *value;
  if (const auto* value = as<bool>()) return *value ? 1 : 0;
  fail("expected an integer, not {}", describe());
}

double Value::number() const {
  if (const auto* value = as<double>()) return *value;
  if (is_integer()) return static_cast<double>(integer());
  fail("expected a number, not {}", describe());
}

const MarkedText& Value::text() const {
  if (const auto* value = as<MarkedText>()) return *value;
  fail("expected a string, not {}", describe());
}

const Dict& Value::dict() const {
  if (const auto* value = as<Dict>()) return *value;
  fail("expected a mapping, not {}", describe());
}

std::string Value::describe() const {
  if (const auto* undefined = as<Undefined>()) {
    return undefined->name.empty() ? "an undefined value"
                                   : fmt::format("the undefined value '{}'", undefined->name);
  }
  if (is<None>()) return "none";
  if (is<bool>()) return "a boolean";
  if (is_number()) return "a number";
  if (is<MarkedText>()) return "a string";
  if (is<List>()) return "a list";
  if (is<Dict>()) return "a mapping";
  if (is<Namespace*>()) return "a namespace";
  return is<Loop>() ? "a loop" : "a function";
}

}  // namespace baleen::jinja
