#pragma once

// The operations of Stream that go through each row once.

#include "backend/cuda/runtime/queue.h"
#include "ops/moe.h"

namespace baleen::cuda {

// A token outside the table gives a row of NaNs.
void embed(Queue& queue, const EmbedArgs& args);
// Rows may have any width and any alignment. The next kernel starts only when those before this one have
// ended.
void gather(Queue& queue, const GatherArgs& args);

void norm(Queue& queue, const NormArgs& args);
void quantize(Queue& queue, const Operand& operand);

void route(Queue& queue, const RouteArgs& args);
void combine(Queue& queue, const CombineArgs& args);

}  // namespace baleen::cuda
