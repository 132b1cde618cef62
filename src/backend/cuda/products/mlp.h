#pragma once

#include "backend/cuda/runtime/queue.h"
#include "ops/moe.h"

namespace baleen::cuda {

void mlp(Queue& queue, const MlpArgs& args);
// `after_mlp` says that the queue's last kernels were those of mlp(), which let no later kernel start before
// everything earlier has ended. The picks can then be read, and weights fetched, while that MLP still runs.
void experts(Queue& queue, const ExpertsArgs& args, bool after_mlp);

}  // namespace baleen::cuda
