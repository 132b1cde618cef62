#pragma once

#include "backend/cuda/runtime/queue.h"
#include "ops/dense.h"

namespace baleen::cuda {

// Stream::linear. It needs no scratch.
void linear(Queue& queue, const LinearArgs& args);

}  // namespace baleen::cuda
