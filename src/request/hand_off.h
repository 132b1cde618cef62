#pragma once

// How a request is shared between two servers: one computes its prompt, and the other generates from that.

#include <cstdint>
#include <string>

namespace baleen {

// Names one prompt's KV on a prefill server.
struct HandOffKey {
  uint64_t room = 0;
  uint64_t part = 0;  // tells apart the choices that came with one room

  auto operator<=>(const HandOffKey&) const = default;
};

// Asks a prefill server to keep the prompt's KV on a lease, for one decode server to take. The request may
// generate one token at most.
struct KvOffer {
  HandOffKey key;
  // The request's only update waits until the KV has been taken, and is an error if the lease runs out. Until
  // then, cancelling it ends the lease. Otherwise the request ends as soon as the KV is ready.
  bool held_open = false;
};

// Asks a decode server to take the prompt's KV from a prefill server, which need not have its request yet.
// The engine connects wherever this says, so the caller must have checked that it may.
struct KvClaim {
  HandOffKey key;
  std::string host;
  int port = 0;
};

// Of one attention group, or of all.
struct HandOffStats {
  int leased = 0;   // prompts whose KV is waiting to be taken, or is being taken
  int awaited = 0;  // requests whose KV has not arrived; they also count as waiting
  // Totals since start-up.
  int64_t given = 0;
  int64_t expired = 0;  // leases that ran out
  int64_t taken = 0;
  int64_t failed = 0;  // claims
  int64_t taken_bytes = 0;
};

}  // namespace baleen
