#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "exchange/ferry.h"
#include "exchange/lane.h"

namespace baleen {

// A check between ranks has failed, or a wait for one has ended. The message names the ranks.
class ExchangeError : public Error {
 public:
  explicit ExchangeError(const Fault& fault);
  const Fault& fault() const { return fault_; }

 private:
  Fault fault_;
};

// One rank's end of everything that passes between ranks on the device. It allocates once.
//
// A rank's neighbours read and write its memory, so all of a node's streams must be idle, and its ferry gone,
// before any of its exchanges is destroyed.
class Exchange {
 public:
  struct Bytes {
    size_t device = 0;
    size_t host = 0;     // what the network reads and writes
    size_t staging = 0;  // host memory too
  };
  // The same on every rank of a side.
  static Bytes measure(const ExchangePlan& plan, int rank = 0);

  // `stream` is the one that all of the rank's steps run on.
  Exchange(Backend& backend, Stream& stream, const ExchangePlan& plan, int rank);
  ~Exchange();

  // `node` has the exchanges of all ranks in this node, in order. They may all connect at once.
  void connect(std::span<Exchange* const> node);
  // What the node's ferry must carry. `link` is needed if the plan has device links.
  std::vector<Convoy> convoys(const std::shared_ptr<DeviceLink>& link) const;

  // Every rank begins the same number of steps. Neither call may be captured, and everything between them
  // may. Two steps may be unfinished at once. The fault is valid once the stream has passed the end, and
  // until the second step after this one ends.
  void begin_step();
  Lane lane(int index, ExchangeMode mode, int most_rows);
  const Fault* end_step();

  // Ends this rank's waits, now and for good. Any thread may call it.
  void stop();

  const ExchangePlan& plan() const;
  int rank() const;
  // The latest step's number, on the device.
  const uint64_t* step() const;
  Stream& stream() const { return stream_; }
  // For tests that damage what a rank has written.
  const Post& post() const { return *post_; }

 private:
  struct Staging;

  Stream& stream_;
  Buffer device_memory_;
  Buffer host_memory_;
  Buffer staging_;
  std::unique_ptr<Post> post_;
  uint64_t steps_ = 0;
};

// Throws ExchangeError if there is one.
inline void check(const Fault& fault) {
  if (fault.kind != Fault::Kind::kNone) throw ExchangeError(fault);
}

}  // namespace baleen
