#pragma once

// Seeded requests that reach every kind of step, for comparing two ways of running one model.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace baleen {

// None where no tokens travel to experts.
std::vector<ExchangeMode> planned_modes(const ExchangePlan& plan);

// Each batch is submitted when the one before has finished. Requests are numbered from 0 through all of them.
using Trial = std::vector<std::vector<Request>>;
Trial make_trial(const StepPlan& steps, int max_model_len, uint64_t seed);

using StepCounts = std::map<StepKind, int64_t>;
StepCounts steps_since(const StepCounts& before, const Service& service);
// "low-latency, split, graph".
std::string describe(const StepKind& kind);

struct TrialRun {
  std::vector<Update> answers;
  StepCounts steps;
  std::vector<RowDigest> rows;  // if traced, with each request's number for its id
};

// The engine must be node 0's, and have no other work. Traced steps replay no graph.
TrialRun run_trial(Engine& engine, const Trial& trial, bool traced);

struct AnswerDifference {
  int request = 0;
  int group = 0;
  std::string what;  // "token 3 is 17, not 20"
};

// One for each answer whose tokens or log-probabilities differ in any bit.
std::vector<AnswerDifference> compare_answers(const TrialRun& run, const TrialRun& reference);

}  // namespace baleen
