#include "text/reply/calls.h"

#include <nlohmann/json.hpp>

namespace baleen {
namespace {

using nlohmann::json;
constexpr size_t kNowhere = std::string_view::npos;

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Takes the marker too.
std::optional<std::string_view> take_until(std::string_view& text, std::string_view marker) {
  const size_t at = text.find(marker);
  if (at == kNowhere) return std::nullopt;
  const std::string_view before = text.substr(0, at);
  text.remove_prefix(at + marker.size());
  return before;
}

// The library would pass over a byte-order mark, and stop at a NUL.
bool is_json(std::string_view text) {
  return !text.starts_with('\xEF') && text.find('\0') == kNowhere && json::accept(text);
}

std::optional<std::string> read_object(std::string_view text) {
  text = trimmed(text);
  if (text.empty()) return "{}";
  if (!text.starts_with('{') || !is_json(text)) return std::nullopt;
  return std::string(text);
}

std::string quoted(std::string_view text) {
  return json(text).dump(-1, ' ', false, json::error_handler_t::replace);
}

std::optional<std::string> read_parameters(std::string_view text) {
  // The models sometimes write the object itself.
  if (trimmed(text).starts_with('{')) return read_object(text);
  std::string members;
  while (!(text = trimmed(text)).empty()) {
    if (!skip(text, dsml::kParameterBegin)) return std::nullopt;
    const std::string_view key = text.substr(0, text.find('"'));
    text.remove_prefix(key.size());
    const bool as_text = skip(text, dsml::kAsText);
    if (!as_text && !skip(text, dsml::kAsJson)) return std::nullopt;
    const std::optional<std::string_view> value = take_until(text, dsml::kParameterEnd);
    if (!value || (!as_text && !is_json(*value))) return std::nullopt;
    members.append(members.empty() ? "" : ", ").append(quoted(key)).append(": ");
    members += as_text ? quoted(*value) : std::string(trimmed(*value));
  }
  return "{" + members + "}";
}

std::optional<ToolCall> call_of(std::string_view id, std::string_view name,
                                std::optional<std::string> arguments) {
  if (!is_function_name(name) || !arguments) return std::nullopt;
  return ToolCall{std::string(id), std::string(name), std::move(*arguments)};
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::optional<ToolCall> read_call(CallSyntax syntax, std::string_view text) {
  if (syntax == CallSyntax::kHarmony) {
    std::string_view header = take_until(text, harmony::kMessage).value_or("");
    if (!take_until(header, harmony::kToFunction) || trimmed(text).empty()) return std::nullopt;
    return call_of({}, header.substr(0, header.find_first_of(" \n<")), read_object(text));
  }
  const CallMarkers markers = markers_of(syntax);
  std::string_view head = trimmed(take_until(text, markers.after_name).value_or(""));
  const std::string_view whole_head = head;
  if (syntax == CallSyntax::kKimi) {
    const bool usual = skip(head, markers.before_name);
    const size_t colon = head.rfind(':');
    if (colon == kNowhere || head.find_first_not_of("0123456789", colon + 1) != kNowhere) return std::nullopt;
    return call_of(usual ? whole_head : "", head.substr(0, colon), read_object(text));
  }
  if (ReplySyntax{syntax}.is_dsml()) return call_of({}, head, read_parameters(text));
  const std::string_view fence = trimmed(markers.after_arguments);
  text = trimmed(text);
  if (!skip(head, markers.before_name) || !text.ends_with(fence)) return std::nullopt;
  return call_of({}, head, read_object(text.substr(0, text.size() - fence.size())));
}

}  // namespace baleen
