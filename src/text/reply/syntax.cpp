#include "text/reply/syntax.h"

#include <algorithm>
#include <cctype>

namespace baleen {

CallMarkers markers_of(CallSyntax syntax) {
  CallMarkers plain{"<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>", "<｜tool▁call▁begin｜>",
                    "<｜tool▁call▁end｜>"};
  constexpr std::string_view kInvoke = "<｜DSML｜invoke name=\"";
  constexpr std::string_view kInvokeEnd = "</｜DSML｜invoke>";
  switch (syntax) {
    case CallSyntax::kDeepseekV3:
      plain.before_name = "function<｜tool▁sep｜>";
      plain.after_name = "\n```json\n";
      plain.after_arguments = "\n```";
      return plain;
    case CallSyntax::kDeepseekV31:
      plain.after_name = "<｜tool▁sep｜>";
      return plain;
    case CallSyntax::kDeepseekV32:
      return {"<｜DSML｜function_calls>", "</｜DSML｜function_calls>", kInvoke, kInvokeEnd, "", "\">"};
    case CallSyntax::kDeepseekV4:
      return {"<｜DSML｜tool_calls>", "</｜DSML｜tool_calls>", kInvoke, kInvokeEnd, "", "\">"};
    case CallSyntax::kKimi:
      return {"<|tool_calls_section_begin|>",
              "<|tool_calls_section_end|>",
              "<|tool_call_begin|>",
              "<|tool_call_end|>",
              "functions.",
              "<|tool_call_argument_begin|>"};
    default:
      return {};
  }
}

bool ReplySyntax::needs(std::string_view token) const {
  using namespace harmony;
  const auto in_any = [&](std::initializer_list<std::string_view> markers) {
    return std::ranges::any_of(markers,
                               [&](auto marker) { return marker.find(token) != std::string_view::npos; });
  };
  if (is_harmony()) return in_any({kStart, kChannel, kConstrain, kMessage, kEnd, kCall, kReturn});
  const CallMarkers own = markers_of(calls);
  return (reasons && in_any({kThinkBegin, kThinkEnd})) ||
         in_any({own.section_begin, own.section_end, own.begin, own.end, own.before_name, own.after_name});
}

bool is_function_name(std::string_view name) {
  constexpr size_t kLongest = 128;
  return !name.empty() && name.size() <= kLongest && std::ranges::all_of(name, [](unsigned char c) {
    return (c < 0x80 && std::isalnum(c) != 0) ||
           std::string_view("_-.:/").find(static_cast<char>(c)) != std::string_view::npos;
  });
}

}  // namespace baleen
