#pragma once

// When experts move, and in what order.

#include <deque>
#include <vector>

#include "engine/experts/tidings.h"
#include "plan/expert_plan.h"

namespace baleen {

// The load of the latest steps. It forgets a sixteenth of the window at a time, or a sample if that is more.
class LoadWindow {
 public:
  explicit LoadWindow(int steps) : steps_(steps) {}

  void add(const Counts& counts, int steps);
  Counts sum() const;

 private:
  struct Part {
    Counts counts;
    int steps = 0;
  };

  int steps_;
  int held_steps_ = 0;
  std::deque<Part> parts_;
};

// Whether the busiest block's load, as a share of the mean, would fall by more than the sum of three things:
// what chance alone puts there with so few picks, 0.01, and 0.05 times the share of slots to be copied.
bool worth_moving(const Counts& counts, const Placement& from, const Placement& to, int blocks);

// The layers that differ, in chunks that bring no block more experts than it has slots in one layer.
std::vector<Chunk> cut_into_chunks(const Placement& from, const Placement& to, const ExpertPlan& plan);

}  // namespace baleen
