#pragma once

// Translation between the scheduler's view of a step and the device's.

#include <span>
#include <vector>

#include "engine/agreement.h"
#include "runtime/step_buffer.h"
#include "scheduler/sequence.h"

namespace baleen {

// Sets what the rows decide, and leaves the rest.
StepHeader make_header(const Step& step, const StepPlan& plan);

// Call before anything else is scheduled or committed: it reads the sequences' pages and seats.
//
// A split follows the order of works, and of positions within one. A row reads only the KV of earlier
// positions, which its own work writes or, through shared prefix pages, an earlier one; so the first lane
// needs nothing from the second. The samples keep their order too.
StepInput make_input(const Step& step, const StepShape& shape, const StepPlan& plan);

// The results that Scheduler::commit takes.
std::vector<ScoredToken> read_outcomes(const Step& step, std::span<const SampleOutcome> outcomes);

}  // namespace baleen
