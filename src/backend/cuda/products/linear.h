#pragma once

#include "backend/cuda/runtime/queue.h"
#include "ops/dense.h"

namespace baleen::cuda {

// Stream::linear. Only int8 weights need scratch.
void linear(Queue& queue, const LinearArgs& args);

}  // namespace baleen::cuda
