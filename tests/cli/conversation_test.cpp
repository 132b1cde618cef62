#include "cli/chat/conversation.h"

#include <nlohmann/json.hpp>

#include <deque>

#include "text/matchers.h"

namespace baleen {
namespace {

using testing::ElementsAre;

// Plays both the person and the model. The answer to a message is its first letter, and it is told by the
// message whether to fail or be interrupted.
class Script final : public Terminal, public Responder {
 public:
  Script(bool interactive, std::deque<std::string> lines)
      : interactive_(interactive), lines_(std::move(lines)) {}

  bool interactive() const override { return interactive_; }
  std::optional<std::string> read_line(std::string_view /*prompt*/) override {
    if (lines_.empty()) return std::nullopt;
    std::string line = lines_.front();
    lines_.pop_front();
    return line;
  }
  void show_answer(std::string_view text) override { shown += text; }
  void show_notice(std::string_view line) override { notices += line; }
  bool interrupted() const override { return false; }

  std::string name() const override { return "script"; }
  End answer(const nlohmann::ordered_json& messages, const Listener& listener) override {
    std::string& transcript = asked.emplace_back();
    for (const auto& message : messages) {
      transcript +=
          fmt::format("{:.1}:{} ", message["role"].get<std::string>(), message["content"].get<std::string>());
    }
    const auto last = messages.back()["content"].get<std::string>();
    require(last != "fail", "it failed");
    if (last != "early") listener.text(last.substr(0, 1));
    return last == "early" || last == "late" ? End::kInterrupted : End::kComplete;
  }

  std::vector<std::string> asked;
  std::string shown;
  std::string notices;

 private:
  bool interactive_;
  std::deque<std::string> lines_;
};

TEST(Conversation, KeepsHistoryUntilResetAndEndsAtQuit) {
  Script script(false, {"one", "", "two\\", "lines", "/reset ", "/etc/hosts", "/quit", "never"});
  converse(script, script, "S");
  EXPECT_THAT(script.asked, ElementsAre("s:S u:one ", "s:S u:one a:o u:two\nlines ", "s:S u:/etc/hosts "));
  EXPECT_EQ(script.shown, "o\nt\n/\n");
  EXPECT_EQ(script.notices, "");
}

TEST(Conversation, KeepsWhatWasSaidBeforeAnInterruption) {
  Script script(true, {"early", "late", "x"});
  converse(script, script, "");
  EXPECT_EQ(script.asked.back(), "u:late a:l u:x ");
}

TEST(Conversation, AFailedTurnIsForgottenAtATerminalAndFatalInAPipe) {
  Script typed(true, {"fail", "\xFF", "/unknown", "x"});
  converse(typed, typed, "");
  EXPECT_THAT(typed.asked, ElementsAre("u:fail ", "u:x "));
  EXPECT_THAT(typed.notices, testing::HasSubstr("[it failed]"));

  Script piped(false, {"fail", "x"});
  EXPECT_THAT([&] { converse(piped, piped, ""); }, FailsWith("it failed"));
}

TEST(Conversation, AModelCannotSendCommandsToATerminal) {
  EXPECT_EQ(printable("a\x1B[2J\r\u009B\té\n"), "a[2J\té\n");
}

}  // namespace
}  // namespace baleen
