#pragma once

#include <sys/prctl.h>

#include <algorithm>
#include <chrono>
#include <thread>

namespace baleen {

// Tells a thread that polls when to stop spinning. Sleeping costs tens of microseconds at each end, which
// matters in the middle of a step; spinning costs a core, which matters if another thread wants it.
class Patience {
 public:
  using Clock = std::chrono::steady_clock;

  // The thread has found something to do.
  void renew() {
    since_ = Clock::now();
    crowded_ = false;
  }

  // Yields once, or returns false because the thread should sleep.
  bool spin() {
    const Clock::time_point before = Clock::now();
    if (crowded_ || before - since_ > kLongestSpin) return false;
    std::this_thread::yield();
    crowded_ = Clock::now() - before > kLoneYield;
    return true;
  }

  Clock::duration idle_for() const { return Clock::now() - since_; }

  // How long to sleep when nothing will wake the thread, as while UCX's sends wait for room at a peer.
  Clock::duration nap() const {
    return std::clamp<Clock::duration>(idle_for() / kNapShare, kShortestNap, kLongestNap);
  }

 private:
  static constexpr int kNapShare = 16;
  static constexpr std::chrono::microseconds kShortestNap{50};
  static constexpr std::chrono::milliseconds kLongestNap{10};
  static constexpr std::chrono::microseconds kLongestSpin{1000};
  // A yield that takes longer has let another thread run.
  static constexpr std::chrono::microseconds kLoneYield{20};

  Clock::time_point since_;
  bool crowded_ = false;
};

// By default Linux lets each of a thread's sleeps run 50 microseconds over.
inline void wake_punctually() { prctl(PR_SET_TIMERSLACK, 1000UL); }

}  // namespace baleen
