#pragma once

#include <functional>

#include "bench/verify.h"
#include "cli/loading.h"

namespace baleen {

// Runs a trial on the layout's reference and then on the layout. Every node calls it, and `report` is called
// on node 0. Throws Error, on every node, if the bits differ.
void verify(ModelOptions options, const Log& log, const BackendOpener& open,
            const std::function<void(const Verdict&)>& report);

}  // namespace baleen
