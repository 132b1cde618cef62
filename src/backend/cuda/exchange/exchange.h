#pragma once

#include "backend/cuda/runtime/queue.h"
#include "ops/stream.h"

namespace baleen::cuda {

// The operations between ranks. See docs/cuda-exchange.md.
void exchange(Queue& queue, const ExchangeOp& op);

}  // namespace baleen::cuda
