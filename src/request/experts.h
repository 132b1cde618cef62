#pragma once

// What an engine tells of its experts' load, and lets its operator do about it.

#include <cstdint>
#include <vector>

#include "placement/grid.h"

namespace baleen {

// What one rank routed in one step.
struct PassRecord {
  int64_t step = 0;
  std::vector<uint32_t> by_slot;  // [layers with experts, slots]
  // These two are for the per-token mode.
  std::vector<TokenId> tokens;
  std::vector<ExpertId> picks;  // [layers with experts, tokens, picks of a token]
};

struct ExpertRecord {
  enum class Kind : uint8_t { kSums, kPasses, kTokens };

  Kind kind = Kind::kSums;
  int first_layer = 0;  // with experts
  int experts = 0;
  int picks = 0;
  Placement placement;  // when it was taken

  // Over all ranks and all recorded steps, whatever the buffer has kept of them.
  int64_t steps = 0;
  Counts by_expert;
  Counts by_slot;

  // For kSums: [the latest steps, layers with experts, experts], over all ranks. Empty where the buffer is
  // for all steps, as `by_expert` then stands for them.
  std::vector<uint32_t> by_step;
  // For the other kinds: each rank's latest passes, in order.
  std::vector<std::vector<PassRecord>> passes;
};

struct ExpertStats {
  // Over the layers, the mean of a rank's mean load divided by the busiest's, in the latest hundred steps or
  // so. It is 1 until there has been a step.
  double balancedness = 1;
  Counts rows;             // [layers, ranks]: the picks that each rank's experts have served since start-up
  Counts picks;            // [layers, experts], likewise
  int64_t rebalances = 0;  // finished
  int64_t skipped = 0;     // as not worth their copies
  int64_t moved_experts = 0;
  int64_t moved_bytes = 0;  // from one rank to another
  bool moving = false;
};

// Any thread may call it. What was not provided for at start-up throws Error, naming the flag, and an engine
// that has stopped throws Unavailable.
class ExpertService {
 public:
  virtual ~ExpertService() = default;

  virtual ExpertStats stats() const = 0;
  virtual Placement placement() const = 0;

  // These three wait for all ranks, and so hold for the requests submitted after them. Starting and dumping
  // both empty the record, and dumping does not stop it.
  virtual void start_recording() = 0;
  virtual void stop_recording() = 0;
  virtual ExpertRecord dump_record() = 0;

  // Begins to move the experts to where `target` has them, and returns. It may have rows for layers that are
  // not loaded. Throws Unavailable while they are being moved already.
  virtual void move(Placement target) = 0;
};

}  // namespace baleen
