#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "engine/agreement.h"
#include "engine/experts/tidings.h"
#include "runtime/runner.h"

namespace baleen {

// Counts the picks of one rank's own rows. A kernel after each step adds them up on the device, outside any
// graph, and they come to the host only as a sample of many steps, or in a dump.
class Counter {
 public:
  struct Memory {
    Memory(Arena& device, Arena& host, const ExpertPlan& plan);

    size_t total_cells;
    size_t step_cells;
    uint32_t* totals;  // by expert, then by slot, since the last sample
    uint32_t* ring;    // a row for each step that the recorder keeps
    uint32_t* sample;  // on the host
  };

  Counter(const ExpertPlan& plan, const Memory& memory, Runner& runner, const ExpertBank& bank, int rank,
          std::function<void(Tidings)> tell);

  // All ranks make these calls alike.
  void obey(Directive directive);
  void before_step(const StepShape& shape, const StepInput& input);
  void after_step(const StepShape& shape, const StepInput& input);
  // Waits for the stream, and tells what is untold.
  void flush();

 private:
  void tally(std::vector<TallyArgs> lanes, uint32_t* by_expert, uint32_t* by_slot);
  void keep_pass(const StepShape& shape, const StepInput& input);
  void take_sample();
  void tell_sample();
  void dump(Tidings& answer);

  const ExpertPlan plan_;
  const Memory memory_;
  Runner& runner_;
  const ExpertBank& bank_;
  const int rank_;
  std::function<void(Tidings)> tell_;

  int64_t steps_ = 0;
  int unsampled_steps_ = 0;
  Tidings sample_;
  std::unique_ptr<Event> sampled_;  // until it is told

  uint64_t answers_ = 0;
  bool recording_ = false;
  int64_t recorded_steps_ = 0;
  std::deque<PassRecord> passes_;  // without their counts
  std::vector<TokenId> tokens_;    // of the step that is being launched
  size_t kept_tokens_ = 0;
};

}  // namespace baleen
