#include "text/jinja/access.h"

#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace baleen::jinja {
namespace {

// Where each character starts, and then the end.
std::vector<uint32_t> character_offsets(std::string_view text, Budget& budget) {
  budget.spend(text.size(), sizeof(uint32_t));
  std::vector<uint32_t> offsets{0};
  for (size_t at = 0; at < text.size();) {
    next_character(text, at);
    offsets.push_back(static_cast<uint32_t>(at));
  }
  return offsets;
}

Value loop_attribute(const Loop& loop, std::string_view name) {
  const auto& items = loop.list->items;
  const auto index = static_cast<int64_t>(loop.index);
  const int64_t length = std::ssize(items);
  if (name == "index0") return index;
  if (name == "index") return index + 1;
  if (name == "revindex0") return length - index - 1;
  if (name == "revindex") return length - index;
  if (name == "first") return index == 0;
  if (name == "last") return index + 1 == length;
  if (name == "length") return length;
  if (name == "depth0") return int64_t{0};
  if (name == "depth") return int64_t{1};
  if (name == "previtem" && index > 0) return items[index - 1];
  if (name == "nextitem" && index + 1 < length) return items[index + 1];
  return {};
}

Value member(const Value& value, std::string_view name, Budget& budget) {
  if (const auto* dict = value.as<Dict>()) {
    for (const auto& [key, item] : dict->entries) {
      budget.spend(sizeof(Value) + name.size());
      if (key.is<MarkedText>() && key.text().str() == name) return item;
    }
  } else if (const auto* space = value.as<Namespace*>()) {
    for (const auto& [key, item] : (*space)->attributes) {
      if (key == name) return item;
    }
  } else if (const auto* loop = value.as<Loop>()) {
    return loop_attribute(*loop, name);
  }
  return {};
}

void require_defined(const Value& value) {
  if (value.is<Undefined>()) fail("cannot look inside {}", value.describe());
}

std::optional<size_t> position(int64_t index, int64_t length) {
  if (index < -length || index >= length) return std::nullopt;
  return index < 0 ? index + length : index;
}

// Calls `take` with each index that the slice selects from `length` items.
template <class Take>
void walk_slice(int64_t length, const Value& start, const Value& stop, const Value& step, Take take) {
  const int64_t stride = step.is<None>() ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  require(stride != 0, "a slice's step cannot be zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = length + lowest;
  const auto bound = [&](const Value& given, int64_t absent) {
    if (given.is<None>()) return absent;
    return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t end = bound(stop, stride > 0 ? highest : lowest);
  for (int64_t at = bound(start, stride > 0 ? lowest : highest); stride > 0 ? at < end : at > end;
       at += stride)
    take(at);
}

}  // namespace

std::vector<Value> items_of(const Value& value, Budget& budget) {
  std::vector<Value> items;
  if (const auto* list = value.as<List>()) {
    items = list->items;
  } else if (const auto* dict = value.as<Dict>()) {
    for (const auto& entry : dict->entries) items.push_back(entry.first);
  } else if (const auto* text = value.as<MarkedText>()) {
    const std::string_view all = text->str();
    for (size_t at = 0, begin = 0; at < all.size(); begin = at) {
      next_character(all, at);
      items.push_back(substring(*text, all.substr(begin, at - begin), budget));
    }
  } else if (!value.is<Undefined>()) {
    fail("cannot loop over {}", value.describe());
  }
  budget.spend(items.size(), sizeof(Value));
  return items;
}

int64_t length_of(const Value& value, Budget& budget) {
  if (const auto* list = value.as<List>()) return std::ssize(list->items);
  if (const auto* dict = value.as<Dict>()) return std::ssize(dict->entries);
  if (const auto* text = value.as<MarkedText>()) {
    budget.spend(text->size());
    return static_cast<int64_t>(count_characters(text->str()));
  }
  if (!value.is<Undefined>()) fail("{} has no length", value.describe());
  return 0;
}

const Value* find_key(const Dict& dict, const Value& key, Budget& budget) {
  for (const auto& [candidate, value] : dict.entries) {
    if (equal(candidate, key, budget)) return &value;
  }
  return nullptr;
}

void set_key(Dict& dict, Value key, Value value, Budget& budget) {
  const auto entry =
      std::ranges::find_if(dict.entries, [&](const auto& old) { return equal(old.first, key, budget); });
  if (entry != dict.entries.end()) {
    entry->second = std::move(value);
  } else {
    dict.entries.emplace_back(std::move(key), std::move(value));
  }
}

Value get_attribute(const Value& value, std::string_view name, Budget& budget) {
  require_defined(value);
  if (const Builtin* method = find_method(value, name)) return Callable{.name = method->name};
  const Value found = member(value, name, budget);
  return found.is<Undefined>() ? Undefined{name} : found;
}

Value get_item(const Value& value, const Value& key, Budget& budget) {
  require_defined(value);
  if (const auto* name = key.as<MarkedText>()) {
    const Value found = member(value, name->str(), budget);
    const Builtin* method = found.is<Undefined>() ? find_method(value, name->str()) : nullptr;
    return method != nullptr ? Callable{.name = method->name} : found;
  }
  if (const auto* dict = value.as<Dict>()) {
    if (const Value* found = find_key(*dict, key, budget)) return *found;
  } else if (const auto* list = value.as<List>(); list != nullptr && key.is_integer()) {
    if (const auto at = position(key.integer(), std::ssize(list->items))) return list->items[*at];
  } else if (const auto* text = value.as<MarkedText>(); text != nullptr && key.is_integer()) {
    const auto offsets = character_offsets(text->str(), budget);
    if (const auto at = position(key.integer(), std::ssize(offsets) - 1))
      return text->slice(offsets[*at], offsets[*at + 1]);
  }
  return {};
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step,
                Budget& budget) {
  if (const auto* list = value.as<List>()) {
    List slice{.kind = list->kind};
    walk_slice(std::ssize(list->items), start, stop, step,
               [&](int64_t at) { slice.items.push_back(list->items[at]); });
    budget.spend(slice.items.size(), sizeof(Value));
    return slice;
  }
  const MarkedText& text = value.text();
  const auto offsets = character_offsets(text.str(), budget);
  Writer writer(budget);
  walk_slice(std::ssize(offsets) - 1, start, stop, step,
             [&](int64_t at) { writer.write(text, offsets[at], offsets[at + 1]); });
  return writer.take();
}

}  // namespace baleen::jinja
