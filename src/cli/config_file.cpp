#include "cli/config_file.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "cli/json_argument.h"
#include "core/units.h"
#include "text/text_file.h"

namespace baleen {
namespace {

// Aliases let a short file stand for a huge or endless value.
constexpr int kMaxDepth = 32;
constexpr size_t kMaxBytes = kMiB;

// The types are those that PyYAML, which the peers use, gives a scalar without quotes.
std::string scalar_json(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() != "?") return json_string(text);
  const char* const end = text.data() + text.size();
  if (int64_t whole = 0; std::from_chars(text.data(), end, whole) == std::from_chars_result{end, {}}) {
    return std::to_string(whole);
  }
  if (double real = 0;
      std::from_chars(text.data(), end, real) == std::from_chars_result{end, {}} && std::isfinite(real)) {
    return real == std::floor(real) ? fmt::format("{:.1f}", real) : fmt::to_string(real);
  }
  const std::string_view boolean = boolean_spelling(text);
  return boolean.empty() ? json_string(text) : std::string(boolean);
}

void append_json(const YAML::Node& node, int depth, std::string& json) {
  require(depth <= kMaxDepth && json.size() <= kMaxBytes, "a value is nested too deeply or is too large");
  if (node.IsNull() || node.IsScalar()) {
    json += node.IsNull() ? "null" : scalar_json(node);
    return;
  }
  json += node.IsMap() ? '{' : '[';
  std::string_view separator;
  for (const auto& member : node) {
    json += std::exchange(separator, ",");
    if (node.IsMap()) {
      require(member.first.IsScalar() && member.first.Scalar() != "<<",
              "merges and compound keys are not supported");
      json += json_string(member.first.Scalar()) + ":";
    }
    append_json(node.IsMap() ? member.second : static_cast<const YAML::Node&>(member), depth + 1, json);
  }
  json += node.IsMap() ? '}' : ']';
}

std::vector<std::string> values_of(const YAML::Node& node) {
  require(!node.IsNull(), "the value is missing");
  if (node.IsScalar()) return {node.Scalar()};
  std::string json;
  append_json(node, 0, json);
  if (node.IsMap()) return {json};
  std::vector<std::string> values;
  for (const YAML::Node& item : node) {
    require(item.IsScalar(), "a list may hold only plain values");
    values.push_back(item.Scalar());
  }
  return values;
}

}  // namespace

std::vector<ConfigEntry> read_config_file(const std::filesystem::path& path) {
  std::string text = read_text_file(path, kMaxBytes);
  // YAML allows lines that end in CR alone, and yaml-cpp does not.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::vector<ConfigEntry> entries;
  int line = 1;
  try {
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (document.IsNull()) continue;
      line = document.Mark().line + 1;
      require(document.IsMap() && entries.empty(),
              "expected one mapping of flags to values, such as \"port: 8000\"");
      for (const auto& member : document) {
        line = member.first.Mark().line + 1;
        entries.push_back({.key = member.first.Scalar(), .values = values_of(member.second), .line = line});
      }
    }
  } catch (const YAML::Exception& error) {
    fail("{}, line {}: not YAML ({}); write \"flag: value\", and indent with spaces", path.string(),
         error.mark.line + 1, error.msg);
  } catch (const Error& error) {
    fail("{}, line {}: {}", path.string(), line, error.what());
  }
  // A file that failed to copy must not start the default model with no key.
  require(!entries.empty(), "{} sets no flag", path.string());
  return entries;
}

}  // namespace baleen
