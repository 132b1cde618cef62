#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <span>

namespace baleen {

// How one device of each node finds the others.
struct LinkMeeting {
  int node = 0;
  int nodes = 0;
  std::function<void(std::span<std::byte>)> broadcast;  // every node calls it, and gets node 0's bytes
  std::chrono::duration<double> timeout{};
  // If set, it is polled while the link opens, which throws once it is true.
  std::function<bool()> interrupted;
};

// Moves device memory of exactly known size between nodes, beside the rank's own stream. One thread uses it.
// Destroying it abandons what is unfinished, and does not wait for a peer.
class DeviceLink {
 public:
  struct Transfer {
    int node = 0;
    std::span<std::byte> memory;  // never empty
  };

  virtual ~DeviceLink() = default;

  // Starts a batch and returns. All nodes start their batches in one order, with sizes that match.
  virtual void start(std::span<const Transfer> sends, std::span<const Transfer> receives) = 0;
  // Whether every batch so far is complete. Throws Error if one has failed.
  virtual bool finished() = 0;
};

}  // namespace baleen
