#pragma once

#include <optional>

#include "engine/experts/counter.h"
#include "engine/experts/mover.h"
#include "engine/experts/steward.h"
#include "engine/messages.h"

namespace baleen {

// What a rank does about its experts between steps, and the memory for it. Only a plan that counts their
// load has any.
class Upkeep {
 public:
  static void add_to(Footprint& footprint, const Sizing& sizing, const Share& share, const StepPlan& plan);

  Upkeep(Backend& backend, const Plan& plan, Model& model, Runner& runner, Steward& steward);

  // Around every round. After one without a step the stream is idle.
  void before(const Order& order);
  void after(const Order& order);

 private:
  Buffer memory_;
  Buffer host_memory_;
  Stream& stream_;
  std::unique_ptr<Counter> counter_;
  std::unique_ptr<Mover> mover_;  // null without rebalancing
};

}  // namespace baleen
