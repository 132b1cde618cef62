#include "cli/chat/conversation.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>

#include "text/utf8.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kGuide =
    "/reset starts afresh, /quit or Ctrl-D leaves, Ctrl-C stops an answer, and \\ continues a line.";

// A path such as /etc/hosts is a message.
bool is_command(std::string_view message) {
  return message.starts_with('/') &&
         std::ranges::all_of(message.substr(1), [](unsigned char c) { return std::isalpha(c) != 0; });
}

// Without white space at its end.
std::optional<std::string> read_message(Terminal& terminal) {
  std::optional<std::string> message = terminal.read_line("> ");
  while (message && message->ends_with('\\')) {
    message->back() = '\n';
    const auto more = terminal.read_line("  ");
    if (terminal.interrupted()) return "";
    *message += more.value_or("");
  }
  if (message) message->erase(message->find_last_not_of(" \t\n") + 1);
  return message;
}

Json message_from(std::string_view role, const std::string& text) {
  require(is_utf8(text), "the {} message is not UTF-8 text", role);
  return {{"role", role}, {"content", text}};
}

// Returns the history with the new turn, or without it if nothing was said in reply.
Json take_turn(Responder& responder, Terminal& terminal, const Json& history, const std::string& message) {
  Json messages = history;
  messages.push_back(message_from("user", message));
  std::string answer;
  const Responder::Listener listener{.text =
                                         [&](std::string_view text) {
                                           answer += text;
                                           terminal.show_answer(text);
                                         },
                                     .interrupted = [&] { return terminal.interrupted(); }};
  Responder::End end{};
  try {
    end = responder.answer(messages, listener);
  } catch (const Error&) {
    if (!answer.empty()) terminal.show_answer("\n");
    throw;
  }
  terminal.show_answer("\n");
  if (end == Responder::End::kTooLong) terminal.show_notice("[cut off at the token limit]");
  if (end == Responder::End::kInterrupted) terminal.show_notice("[stopped]");
  if (end == Responder::End::kInterrupted && answer.empty()) return history;
  messages.push_back(message_from("assistant", answer));
  return messages;
}

}  // namespace

void converse(Responder& responder, Terminal& terminal, const std::string& system) {
  Json opening = Json::array();
  if (!system.empty()) opening.push_back(message_from("system", system));
  Json history = opening;
  if (terminal.interactive())
    terminal.show_notice(fmt::format("Chatting with {}.\n{}\n", responder.name(), kGuide));

  while (const auto message = read_message(terminal)) {
    if (*message == "/quit" || *message == "/exit") return;
    if (*message == "/reset") {
      history = opening;
      if (terminal.interactive()) terminal.show_notice("[a new conversation]");
    } else if (is_command(*message) || terminal.interrupted()) {
      terminal.show_notice(kGuide);
    } else if (!message->empty()) {
      try {
        history = take_turn(responder, terminal, history, *message);
      } catch (const Error& error) {
        if (!terminal.interactive()) throw;
        terminal.show_notice(fmt::format("[{}]", error.what()));
      }
      if (terminal.interactive()) terminal.show_notice("");
    }
  }
}

}  // namespace baleen
