#pragma once

#include <cstddef>

#include "backend/cuda/runtime/queue.h"
#include "ops/sampling.h"

namespace baleen::cuda {

// Zero, as a row stays on chip. Throws Error for a vocabulary that does not fit there.
size_t sample_scratch_bytes(int vocabulary, int rows);

void sample(Queue& queue, const SampleArgs& args);

}  // namespace baleen::cuda
