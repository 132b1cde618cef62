#pragma once

// How models mark their reasoning and their tool calls.

#include <cstdint>
#include <string_view>

namespace baleen {

// Harmony marks reasoning in its own way. All the others use kThinkBegin and kThinkEnd.
enum class CallSyntax : uint8_t {
  kNone,
  kDeepseekV3,
  kDeepseekV31,
  kDeepseekV32,
  kDeepseekV4,
  kKimi,
  kHarmony
};

struct ReplySyntax {
  CallSyntax calls = CallSyntax::kNone;
  bool reasons = false;

  bool is_harmony() const { return calls == CallSyntax::kHarmony; }
  bool is_dsml() const { return calls == CallSyntax::kDeepseekV32 || calls == CallSyntax::kDeepseekV4; }
  // Whether a token with this text is a marker, or a part of one.
  bool needs(std::string_view token) const;
};

// Where a prompt leaves its answer.
enum class Opening : uint8_t { kFresh, kReasoning, kAnswering };

inline constexpr std::string_view kThinkBegin = "<think>";
inline constexpr std::string_view kThinkEnd = "</think>";

// A section holds calls. A call is `begin`, `before_name`, the name, `after_name`, the arguments,
// `after_arguments` and `end`. Kimi's name is followed by a colon and a number.
struct CallMarkers {
  std::string_view section_begin;
  std::string_view section_end;
  std::string_view begin;
  std::string_view end;
  std::string_view before_name;
  std::string_view after_name;
  std::string_view after_arguments;
};

// Empty for kNone and kHarmony.
CallMarkers markers_of(CallSyntax syntax);

namespace dsml {
inline constexpr std::string_view kToken = "｜DSML｜";
inline constexpr std::string_view kParameterBegin = "<｜DSML｜parameter name=\"";
inline constexpr std::string_view kParameterEnd = "</｜DSML｜parameter>";
// Between a parameter's name and its value.
inline constexpr std::string_view kAsText = R"(" string="true">)";
inline constexpr std::string_view kAsJson = R"(" string="false">)";
}  // namespace dsml

namespace harmony {
inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kConstrain = "<|constrain|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kEnd = "<|end|>";
inline constexpr std::string_view kCall = "<|call|>";
inline constexpr std::string_view kReturn = "<|return|>";
inline constexpr std::string_view kToFunction = "to=functions.";
}  // namespace harmony

// Up to 128 letters, digits and any of "_-.:/", which no syntax can mistake for its own.
bool is_function_name(std::string_view name);

}  // namespace baleen
