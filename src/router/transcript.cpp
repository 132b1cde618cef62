#include "router/transcript.h"

#include <algorithm>
#include <charconv>

#include "server/body.h"
#include "server/request_limits.h"

namespace baleen::router {

ApiError read_error(std::string_view json, int status) {
  try {
    const Body body(json);
    const Field error = body.root()["error"];
    const Field code = error["code"];
    if (const auto message = error["message"].string()) {
      return {.status = code.is_string() ? status : code.integer(400, 599).value_or(status),
              .message = std::string(*message),
              .param = std::string(error["param"].string().value_or("")),
              .code = code.is_string() ? std::string(*code.string()) : ""};
    }
  } catch (const BadRequest&) {  // NOLINT(bugprone-empty-catch): it is not ours, so the status must do
  }
  return {status, fmt::format("it answered with status {}", status)};
}

std::optional<ApiError> Transcript::read(std::string_view bytes, std::string& out) {
  size_t searched = partial_.empty() ? 0 : partial_.size() - 1;
  partial_ += bytes;
  size_t begin = 0;
  for (size_t end = 0; (end = partial_.find("\n\n", searched)) != std::string::npos;
       searched = begin = end + 2) {
    std::string_view event = std::string_view(partial_).substr(begin, end + 2 - begin);
    if (event.starts_with(R"(data: {"error":)")) return read_error(event.substr(event.find('{')), 502);
    if (const size_t line = event.find('\n'); event.starts_with(": ") && note(event.substr(2, line - 2))) {
      event.remove_prefix(line + 1);
    } else {
      has_bare_event_ = true;
      done_ = done_ || event == "data: [DONE]\n\n";
    }
    out += event;
  }
  partial_.erase(0, begin);
  return std::nullopt;
}

// "CHOICE ENDED ID ID ...". Returns false for any other comment.
bool Transcript::note(std::string_view comment) {
  size_t choice = 0;
  const auto [next, error] = std::from_chars(comment.data(), comment.data() + comment.size(), choice);
  comment.remove_prefix(next - comment.data());
  if (error != std::errc() || choice >= kMaxChoices || comment.size() < 2 ||
      comment.find_first_not_of("0123456789 ") != std::string_view::npos) {
    return false;
  }
  choices_.resize(std::max(choices_.size(), choice + 1));
  Sent& sent = choices_[choice];
  sent.ended = comment[1] == '1';
  comment.remove_prefix(std::min<size_t>(comment.size(), sent.ids.empty() ? 3 : 2));
  std::ranges::replace_copy(comment, std::back_inserter(sent.ids), ' ', ',');
  return true;
}

std::string Transcript::resume() const {
  std::string text = "[";
  for (const Sent& sent : choices_) {
    text +=
        fmt::format(R"({}{{"token_ids":[{}],"ended":{}}})", text.size() > 1 ? "," : "", sent.ids, sent.ended);
  }
  return text + "]";
}

}  // namespace baleen::router
