#include "eval/progress.h"

#include <fmt/format.h>
#include <unistd.h>

namespace baleen::eval {
namespace {

constexpr int kBarWidth = 24;
constexpr double kBarSeconds = 0.1;
constexpr double kLogSeconds = 10;
constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

Progress::Progress(const Setting& setting, std::string label, int total)
    : setting_(setting),
      label_(std::move(label)),
      total_(total),
      on_terminal_(setting.terminal != nullptr && isatty(fileno(setting.terminal)) != 0) {
  if (on_terminal_) show();
}

Progress::~Progress() {
  if (on_terminal_) std::fputs(kEraseLine, setting_.terminal);
}

void Progress::advance(bool failed) {
  ++done_;
  failed_ += failed ? 1 : 0;
  if (client::seconds_in(client::Clock::now() - shown_) >= (on_terminal_ ? kBarSeconds : kLogSeconds)) show();
}

void Progress::show() {
  shown_ = client::Clock::now();
  const std::string counts =
      fmt::format("{} of {} in {:.0f} s{}", done_, total_, client::seconds_in(shown_ - start_),
                  failed_ > 0 ? fmt::format(", {} failed", failed_) : "");
  if (on_terminal_) {
    const auto full = static_cast<size_t>(int64_t{kBarWidth} * done_ / std::max(total_, 1));
    fmt::print(setting_.terminal, "{}{} [{:<{}}] {}", kEraseLine, label_, std::string(full, '='), kBarWidth,
               counts);
    std::fflush(setting_.terminal);
  } else if (setting_.note) {
    setting_.note(fmt::format("{}: {}", label_, counts));
  }
}

}  // namespace baleen::eval
