#pragma once

#include "backend/cuda/runtime/queue.h"
#include "ops/speculation.h"
#include "ops/upkeep.h"

namespace baleen::cuda {

void speculate(Queue& queue, const SpeculateArgs& args);
void tally(Queue& queue, const TallyArgs& args);
void digest(Queue& queue, const DigestArgs& args);
void stamp(Queue& queue, int64_t* nanoseconds);

}  // namespace baleen::cuda
