#pragma once

#include <string>
#include <vector>

#include "core/layout.h"

namespace baleen {

// The fewest nodes of up to 8 GPUs that share so many ranks equally.
int usual_nodes(int ranks);

// Every way to make groups and blocks of so many ranks, whatever the model. Small groups and whole experts
// come first.
std::vector<Layout> layouts_of(int ranks, int nodes);

// "-tp 8 -dp 2 -ep --nnodes 2".
std::string flags_for(const Layout& layout, bool has_experts);

}  // namespace baleen
