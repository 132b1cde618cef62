#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace baleen {

struct RouteBenchOptions {
  int requests = 2000;
  int streams = 2000;
  int stream_tokens = 256;
  int prompt_bytes = 4096;
};

struct RouteBenchResult {
  // Of the time from sending a request to having its whole answer.
  struct Delay {
    double median_seconds = 0;
    double p99_seconds = 0;
  };

  RouteBenchOptions options;
  Delay direct;
  Delay routed;  // to a prefill and a decode server
  double events_per_second = 0;
  size_t peak_bytes = 0;  // that the router had resident
};

// Runs `program route` over servers that do no work, so that all that is measured is the router's. Throws
// Error if any answer is not whole.
RouteBenchResult bench_route(const std::filesystem::path& program, const RouteBenchOptions& options);

std::string to_table(const RouteBenchResult& result);
std::string to_json(const RouteBenchResult& result);

}  // namespace baleen
