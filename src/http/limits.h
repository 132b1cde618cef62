#pragma once

#include <chrono>
#include <cstddef>

#include "core/units.h"

namespace baleen::http {

// What clients can make a server hold, and for how long.
struct Limits {
  size_t header_bytes = size_t{32} << 10;
  size_t body_bytes = 32 * kMiB;
  size_t all_bodies_bytes = kGiB;  // of the requests in progress together; small bodies are not counted
  size_t backlog_bytes = size_t{256} << 10;  // unsent output at which a stream's writer is asked to pause
  int connections = 16384;                   // or as many as the open-file limit allows
  std::chrono::milliseconds idle_time = std::chrono::seconds(120);  // between requests
  // For a request's header to arrive, and for a transfer in either direction to make progress.
  std::chrono::milliseconds stall_time = std::chrono::seconds(30);
};

}  // namespace baleen::http
