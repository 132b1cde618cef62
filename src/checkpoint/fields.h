#pragma once

// Typed reading of a checkpoint's JSON files, with errors that name the file and the key.

#include <cstdint>
#include <initializer_list>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baleen {

inline constexpr int kMaxJsonDepth = 64;

// Takes UTF-8, and UTF-16 with a byte-order mark. `origin` names the text in errors.
nlohmann::json parse_json(std::string_view text, std::string_view origin);

// A view of one JSON object. A key whose value is null counts as absent.
class Fields {
 public:
  // Throws unless `object` is one. `prefix` is put before keys in errors.
  Fields(const nlohmann::json& object, std::string origin, std::string prefix = {});

  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool is_null(std::string_view key) const;  // present, as null
  std::vector<std::string> keys() const;

  // Without a fallback the key is required.
  int64_t count(std::string_view key, int64_t low, int64_t high, std::optional<int64_t> fallback = {}) const;
  int integer(std::string_view key, int low, int high, std::optional<int> fallback = {}) const {
    return static_cast<int>(count(key, low, high, fallback));
  }
  double number(std::string_view key, double low, double high, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  // Text that must be one of `supported`.
  std::string choice(std::string_view key, std::initializer_list<std::string_view> supported,
                     std::optional<std::string_view> fallback = {}) const;

  // A lone value reads as a list of one, and an absent key as an empty list.
  std::vector<int64_t> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  std::optional<Fields> object(std::string_view key) const;

  // Throws "ORIGIN: KEY is VALUE; REASON".
  [[noreturn]] void refuse(std::string_view key, std::string_view reason) const;

 private:
  const nlohmann::json* find(std::string_view key) const;
  std::vector<const nlohmann::json*> items(std::string_view key) const;

  const nlohmann::json* object_;
  std::string origin_;
  std::string prefix_;
};

}  // namespace baleen
