#include "server/body.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "server/request_limits.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

// Builds the tree in place of the library's own builder, to enforce the limits as it goes, and because adding
// to an ordered_json object searches it, and copies every member whenever it grows.
class TreeBuilder final : public Json::json_sax_t {
 public:
  Json take() { return std::move(root_); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string&) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t&) override { return false; }
  bool start_object(size_t) override { return open(); }
  bool start_array(size_t) override { return open(); }

  bool key(std::string& name) override {
    std::vector<std::string>& keys = open_.back().keys;
    if (keys.size() == kMaxJsonKeys) reject("", "an object in the body has more than {} keys", kMaxJsonKeys);
    keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override { return add(std::move(close().values)); }

  // Of two equal keys the later value wins, as it does in the peers.
  bool end_object() override {
    Open object = close();
    Json::object_t members;
    members.reserve(object.keys.size());
    std::map<std::string_view, Json*> seen;
    for (size_t i = 0; i < object.keys.size(); ++i) {
      Json*& slot = seen[object.keys[i]];
      if (!slot) slot = &members.emplace_back(object.keys[i], nullptr).second;
      *slot = std::move(object.values[i]);
    }
    return add(std::move(members));
  }

  bool parse_error(size_t position, const std::string&, const Json::exception& error) override {
    // The library's message is "[id] where - reason; last read: the input", and that input has no bound.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    reason = reason.substr(0, std::min({reason.find("; last read"), reason.find(" parsing '"), size_t{300}}));
    if (const size_t dash = reason.find(" - "); dash != std::string_view::npos)
      reason.remove_prefix(dash + 3);
    reject("", "the body is not valid JSON at byte {}: {}", position, reason);
  }

 private:
  struct Open {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    if (++count_ > kMaxJsonValues) reject("", "the body holds more than {} values", kMaxJsonValues);
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().values.push_back(std::move(value));
    }
    return true;
  }

  bool open() {
    if (open_.size() == kMaxJsonDepth) reject("", "the body is nested more than {} deep", kMaxJsonDepth);
    open_.emplace_back();
    return true;
  }

  Open close() {
    Open closed = std::move(open_.back());
    open_.pop_back();
    return closed;
  }

  std::vector<Open> open_;
  Json root_;
  size_t count_ = 0;
};

std::optional<int64_t> as_integer(const Json& value) {
  if (value.is_number_unsigned() && value.get<uint64_t>() > uint64_t{INT64_MAX}) return std::nullopt;
  if (value.is_number_integer()) return value.get<int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  const auto real = value.get<double>();
  // Past 2^53 digits may have been lost.
  if (real != std::trunc(real) || std::abs(real) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(real);
}

std::string describe(const Json& value) {
  if (value.is_number() || value.is_boolean() || value.is_null()) return value.dump();
  return value.is_string() ? "a string" : value.is_array() ? "an array" : "an object";
}

}  // namespace

Body::Body(std::string_view text) : bytes_(text.size()) {
  if (text.empty()) reject("", "the body is empty; it must be a JSON object");
  // The library would take a zero byte for the end, and ignore the rest.
  if (text.find('\0') != std::string_view::npos) {
    reject("", "the body holds a zero byte; it must be JSON in UTF-8, not UTF-16");
  }
  TreeBuilder builder;
  Json::sax_parse(text, &builder);
  json_ = std::make_unique<Json>(builder.take());
  if (!json_->is_object()) reject("", "the body must be a JSON object, not {}", describe(*json_));
}

Body::~Body() = default;

Field::Field(const Json* value, std::string name)
    : value_(value && !value->is_null() ? value : nullptr), name_(std::move(name)) {}

bool Field::is_string() const { return value_ && value_->is_string(); }

bool Field::is_array() const { return value_ && value_->is_array(); }

bool Field::is_blank() const {
  if (!value_) return true;
  if (value_->is_boolean()) return !value_->get<bool>();
  return is_string() ? string()->empty() : value_->empty();
}

Field Field::operator[](std::string_view key) const {
  std::string name = name_.empty() ? std::string(key) : fmt::format("{}.{}", name_, key);
  if (!value_) return {nullptr, std::move(name)};
  if (!value_->is_object()) reject_type("an object");
  const auto found = value_->find(key);
  return {found == value_->end() ? nullptr : &*found, std::move(name)};
}

Field Field::either(std::string_view key, std::string_view other_key) const {
  Field first = (*this)[key];
  Field second = (*this)[other_key];
  return first || !second ? std::move(first) : std::move(second);
}

std::vector<std::pair<std::string_view, Field>> Field::members() const {
  std::vector<std::pair<std::string_view, Field>> members;
  if (!value_) return members;
  if (!value_->is_object()) reject_type("an object");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, Field(&value, name_));
  }
  return members;
}

size_t Field::size() const {
  if (value_ && !value_->is_array()) reject_type("an array");
  return value_ ? value_->size() : 0;
}

Field Field::at(size_t index) const { return {index < size() ? &(*value_)[index] : nullptr, name_}; }

std::optional<bool> Field::boolean() const {
  if (!value_) return std::nullopt;
  if (!value_->is_boolean()) reject_type("true or false");
  return value_->get<bool>();
}

std::optional<std::string_view> Field::string() const {
  if (!value_) return std::nullopt;
  if (!value_->is_string()) reject_type("a string");
  return value_->get_ref<const std::string&>();
}

std::optional<float> Field::number() const {
  if (!value_) return std::nullopt;
  if (!value_->is_number()) reject_type("a number");
  const auto real = value_->get<double>();
  if (std::abs(real) > std::numeric_limits<float>::max())
    reject(name_, "{} is out of range: {}", name_, real);
  return static_cast<float>(real);
}

std::optional<int64_t> Field::wide_integer() const {
  if (!value_) return std::nullopt;
  const auto result = as_integer(*value_);
  if (!result) reject_type(value_->is_number() ? "an integer that fits 64 bits" : "an integer");
  return result;
}

std::optional<int> Field::integer(int low, int high) const {
  const auto wide = wide_integer();
  if (!wide) return std::nullopt;
  if (*wide < low || *wide > high) reject(name_, "{} must be from {} to {}, not {}", name_, low, high, *wide);
  return static_cast<int>(*wide);
}

std::optional<uint64_t> Field::bits() const {
  if (!value_) return std::nullopt;
  return value_->is_number_unsigned() ? value_->get<uint64_t>() : static_cast<uint64_t>(*wide_integer());
}

std::vector<TokenId> Field::tokens() const {
  std::vector<TokenId> tokens(size());
  for (size_t i = 0; i < tokens.size(); ++i) {
    const Json& element = (*value_)[i];
    const auto id = as_integer(element);
    if (!id || !std::in_range<TokenId>(*id)) {
      reject(name_, "{} must hold token ids, but element {} is {}", name_, i, describe(element));
    }
    tokens[i] = static_cast<TokenId>(*id);
  }
  return tokens;
}

void Field::reject_type(std::string_view expected) const {
  reject(name_, "{} must be {}, not {}", name_, expected, value_ ? describe(*value_) : "null or missing");
}

}  // namespace baleen
