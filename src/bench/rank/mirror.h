#pragma once

#include <memory>
#include <span>

#include "ops/forwarding_backend.h"
#include "plan/exchange_plan.h"

namespace baleen {

// A back end for rank 0 of a layout whose other ranks do not exist.
//
// Every operation between ranks runs, with its checks. But what the rank reads was written once, beforehand
// and by the same operations: as many random tokens from every rank as it has rows, and the replies to its
// own. What it writes goes to its own memory, and nobody reads that.
class Mirror final : public ForwardingBackend {
 public:
  explicit Mirror(std::unique_ptr<Backend> inner);
  ~Mirror() override;

  // Before any step. `placement` has the expert in each slot, and stands for every layer's.
  void set_up(const ExchangePlan& plan, int layers, std::span<const ExpertId> placement);
  // Before each step on the stream that was made last. The first with a new number of rows must not be
  // captured.
  void begin_step();
  // Frees what was written for the steps so far, whose graphs may not run again.
  void forget();

  // Of the rank's experts in the latest layer that was enqueued or captured.
  struct Load {
    int picks = 0;
    int experts = 0;  // that have any
  };
  Load load() const;

  std::unique_ptr<Stream> make_stream() override;

 private:
  class World;
  class MirroredStream;

  std::unique_ptr<World> world_;
  Stream* stream_ = nullptr;
};

}  // namespace baleen
