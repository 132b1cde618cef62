#pragma once

#include <deque>
#include <map>

#include "engine/hand_off/desk.h"
#include "engine/rank.h"
#include "scheduler/scheduler.h"

namespace baleen {

// The loop of a group's first rank, which has the group's scheduler.
//
// Leaders move in rounds: each schedules, all share their headers, and each orders its group to run what was
// agreed, with rows or without. A round that launches a step is always followed by another. After one that
// does not, all sleep, until one has work and wakes the rest.
class Leader {
 public:
  Leader(Crew& crew, Rank& rank);

  // Returns when the leaders have agreed to stop.
  void run();

 private:
  bool round_is_due() const { return due_round_ > rounds_; }
  void read_mail();
  void wake_others();
  bool take_round(Step step);
  void commit(const Step& step, const LaunchedStep& launched);
  void announce();

  Crew& crew_;
  Rank& rank_;
  const int group_;
  Scheduler scheduler_;
  StepControls controls_;
  std::deque<Directive> directives_;
  bool moving_experts_ = false;
  bool stopping_ = false;
  bool stalled_ = false;    // nothing can run before some mail has come
  uint64_t rounds_ = 0;     // taken so far
  uint64_t due_round_ = 0;  // the last that other leaders are known to expect

  // For the front end.
  Scheduler::News news_;
  int64_t arrivals_ = 0;
  std::map<StepKind, int64_t> step_kinds_;
  bool changed_ = false;

  Desk desk_;
};

}  // namespace baleen
