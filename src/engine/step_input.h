#pragma once

// Translation between the scheduler's view of a step and the device's.

#include <span>
#include <vector>

#include "runtime/runner.h"
#include "scheduler/sequence.h"

namespace baleen {

// Call before anything else is scheduled or committed: it reads the sequences' pages and seats.
LaunchedStep launch_step(const Step& step, Runner& runner, StepInput& input);

// The results that Scheduler::commit takes.
std::vector<ScoredToken> read_outcomes(const Step& step, std::span<const SampleOutcome> outcomes);

}  // namespace baleen
