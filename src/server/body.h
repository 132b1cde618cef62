#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ids.h"

namespace baleen {

// A value in a request's body, with the name by which errors call it. Missing and null are alike: both are
// unset, and read as nothing. A value of the wrong type throws BadRequest.
class Field {
 public:
  Field(const nlohmann::ordered_json* value, std::string name);

  explicit operator bool() const { return value_ != nullptr; }
  const std::string& name() const { return name_; }
  const nlohmann::ordered_json* json() const { return value_; }

  bool is_string() const;
  bool is_array() const;
  // Unset, false, or an empty string, array or object.
  bool is_blank() const;

  Field operator[](std::string_view key) const;
  // The first of the two that is set, or else the first.
  Field either(std::string_view key, std::string_view other_key) const;
  // Members and elements keep this field's name, so that a name never holds a client's text.
  std::vector<std::pair<std::string_view, Field>> members() const;
  size_t size() const;  // of an array
  Field at(size_t index) const;

  std::optional<bool> boolean() const;
  std::optional<std::string_view> string() const;
  std::optional<float> number() const;
  // 3.0 counts as an integer.
  std::optional<int64_t> wide_integer() const;
  std::optional<int> integer(int low = std::numeric_limits<int>::min(),
                             int high = std::numeric_limits<int>::max()) const;
  // Any 64-bit integer, signed or not.
  std::optional<uint64_t> bits() const;
  std::vector<TokenId> tokens() const;

  [[noreturn]] void reject_type(std::string_view expected) const;

 private:
  const nlohmann::ordered_json* value_;
  std::string name_;
};

// A request's body: one JSON object within the limits of request_limits.h, or BadRequest.
class Body {
 public:
  explicit Body(std::string_view text);
  ~Body();

  Field root() const { return {json_.get(), ""}; }
  size_t bytes() const { return bytes_; }

 private:
  std::unique_ptr<nlohmann::ordered_json> json_;
  size_t bytes_;
};

}  // namespace baleen
