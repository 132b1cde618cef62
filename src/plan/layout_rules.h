#pragma once

#include "checkpoint/config.h"
#include "core/layout.h"

namespace baleen {

// The layout as this model will use it. Throws Error, naming what does not divide and the values that would.
Layout checked_layout(Layout layout, const ModelConfig& config);

}  // namespace baleen
