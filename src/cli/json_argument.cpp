#include "cli/json_argument.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "text/utf8.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kMaxDepth = 32;

Json parse(const Argument& given) {
  const auto check_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kMaxDepth) given.invalid(fmt::format("nested at most {} deep", kMaxDepth));
    return true;
  };
  return Json::parse(given.text(), check_depth, false);
}

Json key_value(const Argument& given) {
  if (given.is({"true", "false"})) return given.on();
  if (given.text() == "None") return nullptr;
  const Json value = parse(given);
  return value.is_discarded() ? Json(given.text()) : value;
}

}  // namespace

std::string merge_json(std::string_view so_far, const Argument& given, std::string_view path) {
  if (!is_utf8(path) || !is_utf8(given.text())) given.invalid("UTF-8 text");
  if (std::ranges::count(path, '.') >= kMaxDepth)
    given.invalid(fmt::format("nested at most {} deep", kMaxDepth));
  Json patch = path.empty() ? parse(given) : key_value(given);
  while (!path.empty()) {
    const size_t dot = path.rfind('.');
    Json outer;
    outer[std::string(path.substr(dot + 1))] = std::move(patch);
    patch = std::move(outer);
    path = path.substr(0, dot == std::string_view::npos ? 0 : dot);
  }
  if (!patch.is_object()) given.invalid("a JSON object");
  Json merged = so_far.empty() ? Json::object() : Json::parse(so_far);
  for (const auto& [key, value] : patch.items()) {
    if (merged[key].is_object() && value.is_object()) {
      merged[key].update(value, true);
    } else {
      merged[key] = value;
    }
  }
  return merged.dump();
}

std::vector<std::pair<std::string, Argument>> members_of(const Argument& object) {
  const Json parsed = parse(object);
  std::vector<std::pair<std::string, Argument>> members;
  for (const auto& [key, value] : parsed.items()) {
    members.emplace_back(key, Argument{object.name + "." + key,
                                       {value.is_string() ? value.get<std::string>() : value.dump()}});
  }
  return members;
}

std::string json_string(std::string_view text) { return Json(repair_utf8(text)).dump(); }

}  // namespace baleen
