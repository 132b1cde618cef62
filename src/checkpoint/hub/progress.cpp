#include "checkpoint/hub/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "core/units.h"

namespace baleen::hub {
namespace {

using namespace std::chrono_literals;

constexpr int kBarCells = 20;  // the whole line then fits 80 columns
constexpr auto kBarInterval = 100ms;
constexpr auto kLineInterval = 30s;
constexpr uint64_t kQuietBytes = 16 * kMiB;  // smaller downloads are over before lines about them could help
constexpr const char* kEraseLine = "\r\033[K";

}  // namespace

Progress::Progress(const HubObserver& observer, uint64_t total_bytes, uint64_t done_bytes)
    : observer_(observer),
      on_terminal_(observer.terminal != nullptr && ::isatty(::fileno(observer.terminal)) != 0),
      total_bytes_(std::max<uint64_t>(total_bytes, 1)),
      done_bytes_(done_bytes) {}

Progress::~Progress() { erase_bar(); }

std::string Progress::describe(Clock::time_point now) const {
  const double seconds = std::max(std::chrono::duration<double>(now - start_).count(), 1e-3);
  const double rate = std::max(static_cast<double>(received_bytes_) / seconds, 1.0);
  const auto left = static_cast<int64_t>(static_cast<double>(total_bytes_ - done_bytes_) / rate);
  return fmt::format("{}% of {}, {}/s, {}:{:02} left", done_bytes_ * 100 / total_bytes_,
                     format_bytes(total_bytes_), format_bytes(static_cast<size_t>(rate)), left / 60,
                     left % 60);
}

void Progress::advance(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  done_bytes_ =
      std::clamp<int64_t>(static_cast<int64_t>(done_bytes_) + bytes, 0, static_cast<int64_t>(total_bytes_));
  received_bytes_ += std::max<int64_t>(bytes, 0);
  const Clock::time_point now = Clock::now();
  const auto tenths = static_cast<int>(done_bytes_ * 10 / total_bytes_);

  if (on_terminal_) {
    if (bar_shown_ && now - last_report_ < kBarInterval && done_bytes_ < total_bytes_) return;
    const std::string filled(done_bytes_ * kBarCells / total_bytes_, '#');
    std::fputs(fmt::format("{}[{:<{}}] {}", kEraseLine, filled, kBarCells, describe(now)).c_str(),
               observer_.terminal);
    std::fflush(observer_.terminal);
    bar_shown_ = true;
  } else {
    const bool milestone = total_bytes_ >= kQuietBytes && tenths > logged_tenths_;
    if (!observer_.log || (!milestone && now - last_report_ < kLineInterval)) return;
    observer_.log(HubLevel::kInfo, "Downloaded " + describe(now));
    logged_tenths_ = tenths;
  }
  last_report_ = now;
}

void Progress::log(HubLevel level, const std::string& message) {
  const std::scoped_lock lock(mutex_);
  erase_bar();
  if (observer_.log) observer_.log(level, message);
}

void Progress::erase_bar() {
  if (!bar_shown_) return;
  std::fputs(kEraseLine, observer_.terminal);
  std::fflush(observer_.terminal);
  bar_shown_ = false;
}

}  // namespace baleen::hub
