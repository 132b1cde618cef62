#include "checkpoint/fields.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "checkpoint/file.h"
#include "core/error.h"

namespace baleen {
namespace {

using nlohmann::json;

// JSON has other characters than ASCII only in strings, where an escape can stand for each UTF-16 unit.
std::string narrow_utf16(std::string_view text, bool big_endian) {
  std::string narrow;
  for (size_t i = 0; i + 1 < text.size(); i += 2) {
    const int unit =
        static_cast<uint8_t>(text[i + !big_endian]) << 8 | static_cast<uint8_t>(text[i + big_endian]);
    narrow += unit < 0x80 ? std::string(1, static_cast<char>(unit)) : fmt::format("\\u{:04x}", unit);
  }
  return narrow;
}

// Copying and printing a value recurse, so depth is bounded before there is one.
void check_depth(std::string_view text, std::string_view origin) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\';
    } else if (c == '[' || c == '{') {
      require(++depth <= kMaxJsonDepth, "{} is nested more than {} deep", origin, kMaxJsonDepth);
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
}

// Some tools write 4096 as 4096.0.
std::optional<int64_t> as_integer(const json& value) {
  if (!value.is_number()) return std::nullopt;
  const auto number = value.get<double>();
  if (std::abs(number) >= 0x1p53 || number != std::floor(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

std::string printable(std::string text) {
  constexpr size_t kLongest = 240;
  if (text.size() > kLongest) text.replace(kLongest, std::string::npos, "...");
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return text;
}

}  // namespace

json parse_json(std::string_view text, std::string_view origin) {
  std::string narrow;
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    narrow = narrow_utf16(text.substr(2), text[0] == '\xFE');
    text = narrow;
  }
  require(!text.empty(), "{} is empty", origin);
  refuse_lfs_pointer(text, origin);
  check_depth(text, origin);
  try {
    return json::parse(text);
  } catch (const json::exception& error) {
    const std::string message = error.what();
    fail("{} is not valid JSON: {}", origin, printable(message.substr(message.find(' ') + 1)));
  }
}

Fields::Fields(const json& object, std::string origin, std::string prefix)
    : object_(&object), origin_(std::move(origin)), prefix_(std::move(prefix)) {
  require(object.is_object(), "{} must be a JSON object, and is of type {}", origin_, object.type_name());
}

const json* Fields::find(std::string_view key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Fields::is_null(std::string_view key) const { return object_->contains(key) && !has(key); }

std::vector<std::string> Fields::keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : object_->get_ref<const json::object_t&>()) {
    if (!value.is_null()) keys.push_back(key);
  }
  return keys;
}

void Fields::refuse(std::string_view key, std::string_view reason) const {
  const json* value = find(key);
  fail("{}: {} is {}; {}", origin_, printable(prefix_ + std::string(key)),
       value != nullptr ? printable(value->dump(-1, ' ', true)) : "missing", reason);
}

int64_t Fields::count(std::string_view key, int64_t low, int64_t high,
                      std::optional<int64_t> fallback) const {
  const json* value = find(key);
  const std::optional<int64_t> result = value != nullptr ? as_integer(*value) : fallback;
  if (result && *result >= low && *result <= high) return *result;
  refuse(key, low == high ? fmt::format("only {} is supported", low)
                          : fmt::format("it must be a whole number from {} to {}", low, high));
}

double Fields::number(std::string_view key, double low, double high, std::optional<double> fallback) const {
  const json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value != nullptr && value->is_number()) {
    if (const auto result = value->get<double>(); result >= low && result <= high) return result;
  }
  refuse(key, low == high ? fmt::format("only {} is supported", low)
                          : fmt::format("it must be a number from {} to {}", low, high));
}

bool Fields::flag(std::string_view key, bool fallback) const {
  const json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse(key, "it must be true or false");
  return value->get<bool>();
}

std::string Fields::text(std::string_view key, std::optional<std::string_view> fallback) const {
  const json* value = find(key);
  if (value == nullptr && fallback) return std::string(*fallback);
  if (value == nullptr || !value->is_string()) refuse(key, "it must be a string");
  return value->get<std::string>();
}

std::string Fields::choice(std::string_view key, std::initializer_list<std::string_view> supported,
                           std::optional<std::string_view> fallback) const {
  std::string value = text(key, fallback);
  if (std::ranges::find(supported, value) == supported.end()) {
    refuse(key, fmt::format("supported: {}", fmt::join(supported, ", ")));
  }
  return value;
}

std::vector<const json*> Fields::items(std::string_view key) const {
  const json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const json*> items;
  for (const json& item : *value) items.push_back(&item);
  return items;
}

std::vector<int64_t> Fields::integers(std::string_view key) const {
  std::vector<int64_t> integers;
  for (const json* item : items(key)) {
    const std::optional<int64_t> integer = as_integer(*item);
    if (!integer) refuse(key, "it must hold whole numbers");
    integers.push_back(*integer);
  }
  return integers;
}

std::vector<std::string> Fields::texts(std::string_view key) const {
  std::vector<std::string> texts;
  for (const json* item : items(key)) {
    if (!item->is_string()) refuse(key, "it must hold strings");
    texts.push_back(item->get<std::string>());
  }
  return texts;
}

std::optional<Fields> Fields::object(std::string_view key) const {
  const json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) refuse(key, "it must be an object");
  return Fields(*value, origin_, fmt::format("{}{}.", prefix_, key));
}

}  // namespace baleen
