#pragma once

#include <optional>
#include <string>

#include "checkpoint/config.h"
#include "core/layout.h"
#include "placement/balance.h"
#include "plan/expert_options.h"

namespace baleen {

// Where a layer's three tables lie among its words on a device: SlotTable's starts, from zero, then its
// slots, and then the experts that the rank holds.
struct TableLayout {
  TableLayout(int experts, int blocks, int slots_per_block)
      : slots(experts + 1), held(slots + blocks * slots_per_block), words(held + slots_per_block) {}

  int slots;
  int held;
  int words;
};

// The same on all ranks. Where one block holds every expert there is nothing to place, and only the recorder
// is left.
struct ExpertPlan {
  // Of each rank, in the per-token mode.
  static constexpr int kRecordedTokens = 1 << 14;

  Range layers;        // those with experts
  int spare_rows = 0;  // that a file may have: for draft layers, and those that --hf-overrides has cut
  int experts = 0;
  int redundant = 0;
  BalanceTarget target;
  ReplicaChoice choice = ReplicaChoice::kDynamic;
  std::optional<RebalanceOptions> rebalancing;  // with a window
  bool counted = false;
  std::optional<RecorderMode> recorder;
  int recorder_steps = 0;  // kept apart; zero where only their sum is kept
  int sample_steps = 0;    // after which counts go to the host

  int slots_per_block() const { return target.slots / target.blocks; }
  TableLayout tables() const { return {experts, target.blocks, slots_per_block()}; }
  bool counts() const { return counted || rebalancing || recorder; }
  bool records_slots() const { return recorder >= RecorderMode::kPerPass; }
};

// Both throw Error, naming the flag or the file.
ExpertPlan plan_experts(const ExpertOptions& options, const ModelConfig& config, const Layout& layout);
// Where the experts do not divide evenly, the last slots of some blocks hold kNone.
Placement first_placement(const ExpertOptions& options, const ExpertPlan& plan);

// A draft layer's, which is the default one. It is neither counted nor rebalanced.
std::vector<ExpertId> draft_placement(const ExpertPlan& plan);

// The rows of a user's placement that the model has. Throws Error unless they suit the plan.
Placement fitted_placement(Placement placement, const ExpertPlan& plan, const std::string& origin);

// One line for the log, or nothing if the options ask for nothing.
std::string describe_experts(const ExpertOptions& options, const ExpertPlan& plan);

}  // namespace baleen
