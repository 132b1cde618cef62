#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "ops/backend.h"

namespace baleen::test {

// Makes a host back end behave like the slowest possible GPU: nothing runs until the host waits for it,
// graphs replay the arguments they were captured with, and new memory is full of NaNs. So overlap, capture
// and padding are tested on any machine, and the host cannot get away with reading early or reusing a buffer.
struct Lag {
  std::function<void()> before_waiting;  // on the waiting thread; may block or throw
  std::atomic<int> replays = 0;
  std::atomic<int> most_steps_ahead = 0;  // downloads queued at once
};

std::unique_ptr<Backend> make_lagging_backend(std::unique_ptr<Backend> inner, Lag& lag);

}  // namespace baleen::test
