#pragma once

// Signals as the host writes and waits for them.

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>

#include "ops/wire.h"

namespace baleen {

inline uint64_t read_stamp(Signal& signal) {
  return std::atomic_ref(signal.stamp).load(std::memory_order_acquire);
}
inline Fault read_fault(Signal& signal) {
  return std::atomic_ref(signal.fault).load(std::memory_order_acquire);
}

// As SignalArgs describes.
inline void publish(Signal& signal, const Signal& news) {
  if (news.fault.kind == Fault::Kind::kNone) {
    signal.count = news.count;
    signal.record_bytes = news.record_bytes;
  } else {
    std::atomic_ref(signal.fault).store(news.fault, std::memory_order_release);
  }
  std::atomic_ref(signal.stamp).store(news.stamp, std::memory_order_release);
  syscall(SYS_futex, &signal.stamp, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

// Sleeps while the stamp is `seen`, for at most `limit`, which is under a second. It may return early. Only
// `publish` wakes it, and a device does not.
inline void sleep_on(Signal& signal, uint64_t seen, std::chrono::nanoseconds limit) {
  const timespec time{.tv_sec = 0, .tv_nsec = limit.count()};
  syscall(SYS_futex, &signal.stamp, FUTEX_WAIT_PRIVATE, static_cast<uint32_t>(seen), &time, nullptr, 0);
}

}  // namespace baleen
