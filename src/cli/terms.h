#pragma once

// What nodes, and servers, must have in common, as names and values that an error can quote.

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baleen {

struct ModelFiles;
struct TextOptions;

struct Terms {
  template <class T>
  void add(const char* name, const T& value) {
    all.emplace_back(name, fmt::to_string(value));
  }
  template <class T>
  void add(const char* name, const std::optional<T>& value) {
    all.emplace_back(name, value ? fmt::to_string(*value) : "not given");
  }

  std::vector<std::pair<std::string, std::string>> all;
};

// The standard hash will do, since different builds refuse each other anyway.
template <class T>
uint64_t digest(const std::vector<T>& values) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
}

// The weights and the config, and no name or path. It reads a few rows of the weights.
Terms model_terms(const ModelFiles& model, bool dummy_weights);
// What turns a request's fields into tokens, and tokens into an answer.
Terms text_terms(const ModelFiles& model, const TextOptions& text);
// 16 hexadecimal digits.
std::string fingerprint(const Terms& terms);

}  // namespace baleen
