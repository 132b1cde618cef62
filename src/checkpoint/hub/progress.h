#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

#include "checkpoint/hub.h"

namespace baleen::hub {

// Reports on a set of downloads. Several threads may use it, and the observer hears from one at a time.
class Progress {
 public:
  Progress(const HubObserver& observer, uint64_t total_bytes, uint64_t done_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Negative when bytes had to be thrown away.
  void advance(int64_t bytes);
  void log(HubLevel level, const std::string& message);

 private:
  using Clock = std::chrono::steady_clock;

  std::string describe(Clock::time_point now) const;
  void erase_bar();

  const HubObserver& observer_;
  const bool on_terminal_;
  const uint64_t total_bytes_;
  const Clock::time_point start_ = Clock::now();

  std::mutex mutex_;
  uint64_t done_bytes_;
  uint64_t received_bytes_ = 0;  // since the start, for the rate
  int logged_tenths_ = 0;
  Clock::time_point last_report_ = start_;
  bool bar_shown_ = false;
};

}  // namespace baleen::hub
