#pragma once

#include <memory>
#include <string_view>

#include "cli/loading.h"

namespace baleen {

// Waits for the other nodes of the model's layout. Throws Error, on all of them, if they differ in their
// command, build, kernels, model or any option that shapes a step.
std::unique_ptr<Network> meet_nodes(const ModelOptions& options, const PreparedModel& model, const Log& log);

}  // namespace baleen
