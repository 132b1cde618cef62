#pragma once

// What a GPU's driver takes beside a rank's own allocations. Nothing can size it exactly beforehand, so these
// are bounds on what was measured; docs/plan.md has the figures.

#include <cstddef>

#include "core/units.h"
#include "plan/plan.h"

namespace baleen {

// The least that a process's context takes. It is gone before a back end can report any free memory.
inline constexpr size_t kContextBytes = 512 * kMiB;

// A rank's part of the context, the kernels' code, the allocator's rounding and any link between nodes.
size_t driver_allowance(const StepPlan& steps, const NodeTraits& node);
// `passes` counts each graph's micro-batches.
size_t graph_allowance(const StepPlan& steps, int passes, const ModelConfig& config);

}  // namespace baleen
