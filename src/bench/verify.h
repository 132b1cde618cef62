#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bench/trial.h"

namespace baleen {

// The fewest ranks that slice attention and experts as `layout` does, on the fewest of its nodes.
Layout reference_layout(const Layout& layout);

// The first layer after which some token's hidden state differs, although the token and those before it
// do not. A token's rows are on the ranks of its own group, wherever its experts ran.
struct LayerDifference {
  int layer = 0;
  std::vector<int> ranks;  // that hold such a row, ascending
  int request = 0;         // and position: of the first on the first of those ranks
  int position = 0;
};

struct Verdict {
  StepPlan layout;
  StepPlan reference;
  std::string numerics;

  int requests = 0;
  int64_t tokens = 0;  // of prompts and answers
  int64_t rows = 0;    // hidden states that were compared
  StepCounts steps;
  std::vector<std::string> unreached;  // what the plan provides for and no step did

  std::vector<AnswerDifference> answers;
  std::optional<LayerDifference> first_layer;
  bool only_untraced = false;  // the answers that differ came right when they were traced

  bool own_reference() const { return layout.layout() == reference.layout(); }
  bool same() const { return answers.empty() && !first_layer; }
};

struct VerifyRuns {
  TrialRun served;  // on the layout, as a server would run it
  TrialRun traced;  // on the layout
  TrialRun reference;
};

// Leaves `numerics` empty.
Verdict judge(const StepPlan& layout, const StepPlan& reference, const Trial& trial, const VerifyRuns& runs);

// One line: that the bits are the same, or where they first differ.
std::string summary(const Verdict& verdict);
std::string to_table(const Verdict& verdict);
std::string to_json(const Verdict& verdict);

}  // namespace baleen
