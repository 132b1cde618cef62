#pragma once

#include "backend/cuda/runtime/queue.h"
#include "ops/sampling.h"

namespace baleen::cuda {

void sample(Queue& queue, const SampleArgs& args);

}  // namespace baleen::cuda
