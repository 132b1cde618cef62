#pragma once

#include <csignal>
#include <optional>
#include <string>
#include <string_view>

namespace baleen {

// Where a conversation is typed and shown.
class Terminal {
 public:
  virtual ~Terminal() = default;

  // Whether a person is typing, as opposed to a pipe or a file.
  virtual bool interactive() const = 0;
  // Without its line end. Nothing at the end of input, and an empty line after Ctrl-C.
  virtual std::optional<std::string> read_line(std::string_view prompt) = 0;
  virtual void show_answer(std::string_view text) = 0;
  virtual void show_notice(std::string_view line) = 0;
  // Whether Ctrl-C has been pressed since a line was last read.
  virtual bool interrupted() const = 0;
};

// Answers go to standard output, and all else to standard error. If standard input is a terminal, Ctrl-C does
// not end the process while this exists.
class StandardTerminal final : public Terminal {
 public:
  StandardTerminal();
  StandardTerminal(const StandardTerminal&) = delete;
  StandardTerminal& operator=(const StandardTerminal&) = delete;
  ~StandardTerminal() override;

  bool interactive() const override { return interactive_; }
  std::optional<std::string> read_line(std::string_view prompt) override;
  void show_answer(std::string_view text) override;
  void show_notice(std::string_view line) override;
  bool interrupted() const override;

 private:
  bool interactive_;
  struct sigaction previous_{};
  std::string unread_;
  bool ended_ = false;
};

// Less its control characters, other than tab and line feed, so that a model cannot send commands to a
// terminal.
std::string printable(std::string_view text);

}  // namespace baleen
