#include "cli/chat/terminal.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>

#include "core/error.h"
#include "core/units.h"
#include "text/utf8.h"

namespace baleen {
namespace {

constexpr size_t kMaxLineBytes = 32 * kMiB;

// A signal handler can reach nothing but a static, and there is one terminal to a process.
std::atomic<bool> ctrl_c_pressed;

void put(std::FILE* file, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), file);
  std::fflush(file);
}

}  // namespace

std::string printable(std::string_view text) {
  const std::string valid = repair_utf8(text);
  std::string kept;
  for (size_t at = 0; at < valid.size();) {
    const char32_t character = next_character(valid, at);
    const bool control = character < ' ' || (character >= 0x7F && character < 0xA0);
    if (!control || character == '\t' || character == '\n') append_character(kept, character);
  }
  return kept;
}

StandardTerminal::StandardTerminal() : interactive_(isatty(STDIN_FILENO) != 0) {
  if (!interactive_) return;
  struct sigaction action{};
  action.sa_handler = [](int) { ctrl_c_pressed = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &previous_);
}

StandardTerminal::~StandardTerminal() {
  if (interactive_) sigaction(SIGINT, &previous_, nullptr);
}

bool StandardTerminal::interrupted() const { return ctrl_c_pressed; }

std::optional<std::string> StandardTerminal::read_line(std::string_view prompt) {
  ctrl_c_pressed = false;
  if (interactive_) put(stderr, prompt);
  size_t end = unread_.find('\n');
  while (end == std::string::npos && !ended_) {
    if (interrupted()) {
      unread_.clear();
      put(stderr, "\n");
      return "";
    }
    // With a timeout, because the signal may go to another thread.
    pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
    if (poll(&input, 1, 100) <= 0) continue;
    std::array<char, 4096> piece{};
    const ssize_t count = read(STDIN_FILENO, piece.data(), piece.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    require(count >= 0, "cannot read standard input");
    ended_ = count == 0;
    unread_.append(piece.data(), count);
    require(unread_.size() <= kMaxLineBytes, "a line is longer than {}", format_bytes(kMaxLineBytes));
    end = unread_.find('\n', unread_.size() - count);
  }
  if (unread_.empty()) {
    if (interactive_) put(stderr, "\n");
    return std::nullopt;
  }
  std::string line = unread_.substr(0, end);
  unread_.erase(0, line.size() + 1);
  if (line.starts_with("\uFEFF")) line.erase(0, 3);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

void StandardTerminal::show_answer(std::string_view text) {
  put(stdout, isatty(STDOUT_FILENO) != 0 ? printable(text) : std::string(text));
}

void StandardTerminal::show_notice(std::string_view line) { put(stderr, printable(line) + "\n"); }

}  // namespace baleen
