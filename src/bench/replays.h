#pragma once

#include <cmath>
#include <functional>

#include "bench/timing.h"
#include "ops/stream.h"

namespace baleen {

// The seconds that what `enqueue` puts on the stream takes, from a graph if the device has those. It is the
// median of `repeats` runs, each of which repeats the work for about `run_seconds`.
inline double time_replays(Stream& stream, bool graphs, int repeats, double run_seconds,
                           const std::function<void()>& enqueue) {
  const std::unique_ptr<Graph> graph = graphs ? stream.capture(enqueue) : nullptr;
  const auto time = [&](int turns) {
    const auto start = std::chrono::steady_clock::now();
    for (int turn = 0; turn < turns; ++turn) graph ? stream.replay(*graph) : enqueue();
    stream.synchronize();
    return seconds_between(start, std::chrono::steady_clock::now()) / turns;
  };
  time(1);
  const int turns = static_cast<int>(std::ceil(run_seconds / time(1)));
  std::vector<double> times(repeats);
  for (double& each : times) each = time(turns);
  return median(times);
}

}  // namespace baleen
