#include "grammar/shape.h"

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

// Without a limit, a model that is kept from what it wants to say may fill its answer with white space.
constexpr int kMostSpaces = 32;

Json literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }
Json pattern(const char* regex) { return {{"type", "regex"}, {"pattern", regex}}; }
Json all_of(const std::vector<Json>& parts) { return {{"type", "sequence"}, {"elements", parts}}; }
Json one_of(const std::vector<Json>& parts) { return {{"type", "or"}, {"elements", parts}}; }
Json maybe(const Json& part) { return {{"type", "optional"}, {"content", part}}; }
Json repeated(const Json& part) { return {{"type", "plus"}, {"content", part}}; }

Json text_without(std::vector<std::string_view> markers) {
  std::erase(markers, "");
  return {{"type", "any_text"}, {"excludes", markers}};
}

Json value_of(const std::string& schema, const char* style = "json") {
  return {{"type", "json_schema"},
          {"json_schema", Json::parse(schema)},
          {"style", style},
          {"max_whitespace_cnt", kMostSpaces}};
}

Json call_of(const Shape::Function& function, const ReplySyntax& syntax) {
  using namespace harmony;
  if (syntax.is_harmony()) {
    return all_of({literal(fmt::format("{}commentary {}{} {}json{}", kChannel, kToFunction, function.name,
                                       kConstrain, kMessage)),
                   value_of(function.schema)});
  }
  const CallMarkers markers = markers_of(syntax.calls);
  const char* line = syntax.is_dsml() ? "\n" : "";
  std::vector<Json> parts = {
      literal(fmt::format("{}{}{}", markers.begin, markers.before_name, function.name))};
  if (syntax.calls == CallSyntax::kKimi) parts.push_back(pattern(":[0-9]{1,4}"));
  parts.push_back(literal(fmt::format("{}{}", markers.after_name, line)));
  parts.push_back(value_of(function.schema, syntax.is_dsml() ? "deepseek_xml" : "json"));
  parts.push_back(literal(fmt::format("{}{}{}", markers.after_arguments, markers.end, line)));
  return all_of(parts);
}

Json any_call(const Shape& shape, const ReplySyntax& syntax) {
  std::vector<Json> calls;
  calls.reserve(shape.functions.size());
  for (const Shape::Function& function : shape.functions) calls.push_back(call_of(function, syntax));
  return one_of(calls);
}

// Its turn ends with its first call.
Json in_harmony(const Shape& shape, const ReplyRules& rules) {
  using namespace harmony;
  const Json text = text_without({kEnd, kCall, kReturn});
  const auto header = [](const char* channel) {
    return literal(fmt::format("{}{}{}", kChannel, channel, kMessage));
  };
  std::vector<Json> endings;
  if (!shape.must_call)
    endings.push_back(all_of({header("final"), shape.schema.empty() ? text : value_of(shape.schema)}));
  if (!shape.functions.empty()) endings.push_back(any_call(shape, rules.syntax));
  return all_of(
      {maybe(all_of({header("analysis"), text, literal(fmt::format("{}{}assistant", kEnd, kStart))})),
       one_of(endings)});
}

Json in_sections(const Shape& shape, const ReplyRules& rules) {
  const CallMarkers markers = markers_of(rules.takes_calls ? rules.syntax.calls : CallSyntax::kNone);
  const Json gap = pattern("\\n{0,2}");
  std::vector<Json> endings;
  if (!shape.functions.empty()) {
    const Json call = any_call(shape, rules.syntax);
    const Json section =
        all_of({literal(fmt::format("{}{}", markers.section_begin, rules.syntax.is_dsml() ? "\n" : "")),
                rules.one_call ? call : repeated(call), literal(markers.section_end)});
    endings.push_back(shape.must_call || !shape.schema.empty()
                          ? all_of({gap, section})
                          : all_of({text_without({markers.section_begin}), maybe(section)}));
  }
  if (!shape.must_call && !shape.schema.empty()) endings.push_back(value_of(shape.schema));
  Json answer = one_of(endings);
  if (!rules.syntax.reasons || rules.opening == Opening::kAnswering) return answer;
  const Json reasoning = all_of({text_without({kThinkEnd, markers.section_begin}), literal(kThinkEnd), gap});
  return all_of(
      {rules.opening == Opening::kReasoning ? reasoning : maybe(all_of({literal(kThinkBegin), reasoning})),
       answer});
}

}  // namespace

std::string structural_tag(const Shape& shape, const ReplyRules& rules) {
  return Json{{"type", "structural_tag"},
              {"format", rules.syntax.is_harmony() ? in_harmony(shape, rules) : in_sections(shape, rules)}}
      .dump();
}

}  // namespace baleen
