#include "text/reply/parser.h"

#include <algorithm>
#include <utility>

namespace baleen {
namespace {

constexpr std::string_view kQuote = "\"";

// Whether a header that never got its message says anything of its own.
bool is_mere_markup(std::string header) {
  using namespace harmony;
  for (const std::string_view word : std::initializer_list<std::string_view>{
           kStart, kChannel, "assistant", "analysis", "commentary", "final"}) {
    if (const size_t at = header.find(word); at != std::string::npos) header.erase(at, word.size());
  }
  return trimmed(header).empty();
}

}  // namespace

ReplyParser::ReplyParser(const ReplyRules& rules)
    : rules_(rules), calls_(markers_of(rules.takes_calls ? rules.syntax.calls : CallSyntax::kNone)) {
  if (rules.takes_calls && rules.syntax.is_dsml())
    spaced_section_.append("\n\n").append(calls_.section_begin);
  if (rules.syntax.is_harmony()) {
    enter(rules.opening == Opening::kAnswering ? State::kContent : State::kHeader);
  } else {
    enter(rules.syntax.reasons && rules.opening != Opening::kAnswering ? State::kStart : State::kContent);
  }
}

void ReplyParser::enter(State state) {
  state_ = state;
  markers_.clear();
  const auto add = [&](std::initializer_list<std::string_view> markers) {
    for (const std::string_view marker : markers) {
      if (!marker.empty()) markers_.emplace_back(marker);
    }
  };
  const ReplySyntax& syntax = rules_.syntax;
  if (state == State::kQuoted)
    return syntax.is_dsml() ? add({dsml::kParameterEnd}) : add({kQuote, "\\\"", "\\\\"});
  if (state == State::kCall) add({syntax.is_dsml() ? dsml::kParameterBegin : kQuote, calls_.end});
  if (state == State::kHeader) return add({harmony::kMessage});
  if (syntax.is_harmony()) return add({harmony::kEnd, harmony::kCall, harmony::kReturn});
  if (state == State::kStart) add({kThinkBegin, "\n<think>", kThinkEnd});
  if (state == State::kReasoning) add({kThinkEnd});
  if (state == State::kReasoning || state == State::kContent) add({calls_.section_begin, spaced_section_});
  if (state == State::kSection) add({calls_.begin, calls_.section_end});
}

void ReplyParser::push(std::string_view text) {
  unread_ += text;
  scan(false);
}

void ReplyParser::scan(bool at_end) {
  const std::string_view text = unread_;
  size_t taken = 0;
  size_t at = 0;
  while (at < text.size()) {
    const std::string_view rest = text.substr(at);
    const auto found = std::ranges::find_if(markers_, [&](const std::string& marker) {
      return rest.starts_with(marker) || (!at_end && marker.starts_with(rest));
    });
    if (found == markers_.end() && state_ == State::kStart) {
      enter(rules_.opening == Opening::kReasoning ? State::kReasoning : State::kContent);
    } else if (found == markers_.end()) {
      ++at;
    } else if (found->size() > rest.size()) {
      break;
    } else {
      const std::string_view marker = rest.substr(0, found->size());
      take_text(text.substr(taken, at - taken));
      take_marker(marker);
      taken = at += marker.size();
    }
  }
  take_text(text.substr(taken, at - taken));
  unread_.erase(0, at);
}

void ReplyParser::take_text(std::string_view text) {
  const bool reasoning = state_ == State::kReasoning;
  (reasoning && rules_.syntax.reasons       ? reply_.reasoning
   : reasoning || state_ == State::kContent ? reply_.content
                                            : held_) += text;
}

void ReplyParser::take_marker(std::string_view marker) {
  switch (state_) {
    case State::kStart:
      return enter(marker == kThinkEnd ? State::kContent : State::kReasoning);
    case State::kReasoning:
    case State::kContent:
      closed_reasoning_ = true;
      return enter(rules_.syntax.is_harmony() ? State::kHeader
                   : marker == kThinkEnd      ? State::kContent
                                              : State::kSection);
    case State::kSection:
      release_gap();
      return enter(marker == calls_.begin ? State::kCall : State::kContent);
    case State::kHeader:
      return take_header();
    case State::kCall:
      if (marker != kQuote && marker != dsml::kParameterBegin) return end_call(marker);
      held_ += marker;
      return enter(State::kQuoted);
    case State::kQuoted:
      held_ += marker;
      if (!marker.starts_with('\\')) enter(State::kCall);
  }
}

void ReplyParser::take_header() {
  if (held_.find("to=") != std::string::npos) {
    held_ += harmony::kMessage;
    return enter(State::kCall);
  }
  const std::string header = std::exchange(held_, {});
  const size_t channel = header.find(harmony::kChannel);
  if (!is_mere_markup(header.substr(0, channel))) reply_.content += header.substr(0, channel);
  enter(header.find("analysis", channel) != std::string::npos ? State::kReasoning : State::kContent);
}

// Harmony's last call has no marker here, as that is the token that stops the answer.
void ReplyParser::end_call(std::string_view marker) {
  const bool harmony = rules_.syntax.is_harmony();
  const std::string text = std::exchange(held_, {});
  std::optional<ToolCall> call;
  if (rules_.takes_calls && (harmony || !marker.empty())) call = read_call(rules_.syntax.calls, text);
  if (call) {
    reply_.calls.push_back(std::move(*call));
  } else {
    reply_.content.append(calls_.begin).append(text).append(marker);
  }
  enter(harmony ? State::kHeader : State::kSection);
}

void ReplyParser::release_gap() {
  if (const std::string gap = std::exchange(held_, {}); !trimmed(gap).empty()) reply_.content += gap;
}

void ReplyParser::finish(bool by_model) {
  scan(true);
  if (state_ == State::kCall || state_ == State::kQuoted) end_call({});
  if (state_ == State::kHeader && is_mere_markup(held_)) held_.clear();
  release_gap();
  if (state_ == State::kReasoning && by_model && !closed_reasoning_) reply_.content += reply_.reasoning;
}

}  // namespace baleen
