#pragma once

#include <string>
#include <vector>

#include "text/reply/calls.h"

namespace baleen {

// Each part only grows.
struct ParsedReply {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;

  bool operator==(const ParsedReply&) const = default;
};

struct ReplyRules {
  ReplySyntax syntax;
  Opening opening = Opening::kFresh;
  bool takes_calls = false;  // otherwise they stay text
  bool one_call = false;
};

// Sorts an answer's text as it arrives. The result does not depend on how the text was cut up.
//
// A call is given out only once it is whole and its arguments are a JSON object, since a stream could not
// take back half of one. A call that is malformed or cut off goes to the content, as it was written.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplyRules& rules);

  void push(std::string_view text);
  // If the model itself ended its turn while still reasoning, that was its answer, and is the content too.
  void finish(bool by_model);

  const ParsedReply& reply() const { return reply_; }

 private:
  // kQuoted is a string or a parameter within a call, where the call's end is mere text.
  enum class State : uint8_t { kStart, kReasoning, kContent, kSection, kHeader, kCall, kQuoted };

  void enter(State state);
  void scan(bool at_end);
  void take_text(std::string_view text);
  void take_marker(std::string_view marker);
  void take_header();
  void end_call(std::string_view marker);
  void release_gap();

  ReplyRules rules_;
  CallMarkers calls_;
  std::string spaced_section_;  // DSML's begins with a blank line, which is no part of the content
  State state_ = State::kStart;
  std::vector<std::string> markers_;  // of this state; none begins another
  std::string unread_;                // may begin one of them
  std::string held_;                  // a header, a call, or what lies between calls
  bool closed_reasoning_ = false;
  ParsedReply reply_;
};

}  // namespace baleen
