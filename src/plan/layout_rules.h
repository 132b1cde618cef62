#pragma once

#include "checkpoint/config.h"
#include "core/layout.h"

namespace baleen {

// A weight's input width is cut only at multiples of this.
constexpr int slicing_unit(DType dtype) { return dtype == DType::kFp8 ? kFp8Block : kNibbleGroup; }

// The layout as this model will use it. Throws Error, naming what does not divide and the values that would.
Layout checked_layout(Layout layout, const ModelConfig& config);

}  // namespace baleen
