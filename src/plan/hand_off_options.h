#pragma once

#include <cstddef>

namespace baleen {

// A server's part in handing prompts' KV over. Whatever that is, it also serves whole requests.
struct HandOffOptions {
  bool gives = false;  // prefill
  bool takes = false;  // decode
  // How long KV is kept unclaimed, and how long a claim waits for a request that has not reached prefill.
  double lease_seconds = 30;
  double silence_seconds = 10;  // after which the other server counts as frozen
  bool recompute = false;       // a request whose claim fails computes its own prompt, and does not fail
  size_t parcel_bytes = size_t{2} << 20;  // KV travels in parts of about this size

  bool any() const { return gives || takes; }
};

}  // namespace baleen
