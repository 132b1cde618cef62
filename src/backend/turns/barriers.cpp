#include "backend/turns/barriers.h"

#include <algorithm>
#include <atomic>

#include "core/error.h"

namespace baleen::turns {
namespace {

// Nothing announces a stop.
constexpr std::chrono::milliseconds kStopInterval{20};

}  // namespace

bool Patience::stopped() const {
  return stop != nullptr &&
         std::atomic_ref(*const_cast<uint32_t*>(stop)).load(std::memory_order_acquire) != 0;
}

std::vector<int> Barriers::meet(int rank, Range party, const Patience& patience) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  std::unique_lock lock(mutex_);
  if (abandoned_) throw Error(*abandoned_);
  std::vector<uint64_t>& arrivals =
      arrivals_.try_emplace({party.first, party.count}, ranks_.count).first->second;
  const uint64_t own = ++arrivals[rank - ranks_.first];
  given_up_[rank - ranks_.first] = false;

  for (bool waited = false;; waited = true) {
    std::vector<int> absent;
    for (int other = ranks_.first; other < ranks_.end(); ++other) {
      if (party.holds(other) && arrivals[other - ranks_.first] < own) absent.push_back(other);
    }
    if (Clock::now() - start >= patience.timeout) {
      for (const int other : absent) given_up_[other - ranks_.first] = true;
    }
    if (std::ranges::all_of(absent, [&](int other) -> bool { return given_up_[other - ranks_.first]; })) {
      if (!waited) changed_.notify_all();
      return absent;
    }
    if (abandoned_) throw Error(*abandoned_);
    if (patience.stopped()) return absent;
    changed_.wait_for(lock, kStopInterval);
  }
}

void Barriers::abandon(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (!abandoned_) abandoned_ = reason;
  changed_.notify_all();
}

void Barriers::throw_if_abandoned() {
  const std::scoped_lock lock(mutex_);
  if (abandoned_) throw Error(*abandoned_);
}

}  // namespace baleen::turns
