#pragma once

// Looking inside values: iteration, attributes, subscripts and slices.

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/value.h"

namespace baleen::jinja {

// What a loop over the value visits: a list's items, a mapping's keys, a string's characters.
std::vector<Value> items_of(const Value& value, Budget& budget);
int64_t length_of(const Value& value, Budget& budget);

const Value* find_key(const Dict& dict, const Value& key, Budget& budget);
void set_key(Dict& dict, Value key, Value value, Budget& budget);

// In Jinja `a.b` and `a['b']` each fall back on the other, and give an undefined value when both miss.
Value get_attribute(const Value& value, std::string_view name, Budget& budget);
Value get_item(const Value& value, const Value& key, Budget& budget);
// Bounds are integers or none.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step, Budget& budget);

}  // namespace baleen::jinja
