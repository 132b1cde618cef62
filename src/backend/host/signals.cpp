#include <chrono>
#include <utility>

#include "backend/host/operations.h"
#include "ops/host_signal.h"

namespace baleen::host {
namespace {

using Clock = std::chrono::steady_clock;
using enum Fault::Kind;

// A sleeper hears only the one signal that it sleeps on. This often it looks at the others and at `stop`.
constexpr std::chrono::nanoseconds kLongestSleep = std::chrono::milliseconds(10);

struct Silence {
  const Box* box = nullptr;
  uint64_t stamp = 0;  // what its signal said
};

// The first box that has not been signalled. Every box is looked at, because a rank that is silent may be
// waiting for one that another has already blamed.
Silence find_silence(const Clerk& clerk, std::span<const Box> boxes) {
  Silence first;
  for (const Box& box : boxes) {
    if (box.signal == nullptr) continue;
    // A writer with a fault runs ahead, so its stamp must be read before its fault.
    const uint64_t stamp = read_stamp(*box.signal);
    if (const Fault fault = read_fault(*box.signal); fault.kind != kNone) {
      clerk.adopt(fault);
    } else if (stamp > clerk.stamp) {
      clerk.blame(kStale, box.writer);
    } else if (stamp < clerk.stamp && first.box == nullptr) {
      first = {&box, stamp};
    }
  }
  return first;
}

void wait_for_signals(const Clerk& clerk, const AwaitArgs& args) {
  const Clock::time_point deadline = Clock::now() + std::chrono::nanoseconds(args.timeout_ns);
  while (!clerk.faulted()) {
    // Read first, so that a rank which was itself held up does not blame one that has signalled meanwhile.
    const std::chrono::nanoseconds left = deadline - Clock::now();
    const Silence silence = find_silence(clerk, {args.boxes, args.boxes + args.box_count});
    if (silence.box == nullptr || clerk.faulted()) return;
    if (std::atomic_ref(const_cast<uint32_t&>(*args.stop)).load(std::memory_order_acquire) != 0) {
      clerk.blame(kStopped, silence.box->writer);
    } else if (left.count() <= 0) {
      clerk.blame(kSilent, silence.box->writer);
    } else {
      sleep_on(*silence.box->signal, silence.stamp, std::min(left, kLongestSleep));
    }
  }
}

}  // namespace

void run(const Clerk& clerk, const SignalArgs& args) {
  for (int i = 0; i < args.box_count; ++i) {
    const int count = args.counts != nullptr ? std::exchange(args.counts[i], 0) : args.count;
    if (args.boxes[i].signal != nullptr)
      publish(*args.boxes[i].signal, {clerk.stamp, clerk.fault(), count, args.record_bytes});
  }
}

void run(const Clerk& clerk, const AwaitArgs& args) {
  wait_for_signals(clerk, args);
  for (int i = 0; i < args.box_count && !clerk.faulted(); ++i) {
    const Box& box = args.boxes[i];
    const int count = box.signal != nullptr ? box.signal->count : 0;
    if (count < 0 || count > box.capacity || (count > 0 && box.signal->record_bytes != args.record_bytes)) {
      clerk.blame(kDamaged, box.writer);
    } else if (args.counts != nullptr) {
      args.counts[i] = count;
    }
  }
}

}  // namespace baleen::host
