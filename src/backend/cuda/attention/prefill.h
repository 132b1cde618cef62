#pragma once

// Attention for prompt rows, a pass at a time.

#include "backend/cuda/attention/passes.h"
#include "backend/cuda/attention/views.h"
#include "backend/cuda/attention/window.h"
#include "backend/cuda/runtime/queue.h"

namespace baleen::cuda::attention {

struct PrefillArgs {
  Rows queries;  // rotated
  Rows out;
  int heads = 0;
  float scale = 0.0F;  // from base2_scale
  const float* sinks = nullptr;
};

// These read a window that holds the pass: expanded latents, or grouped entries.
void prefill_latent(Queue& queue, const PrefillArgs& args, const Window& window, const Pass& pass);
void prefill_grouped(Queue& queue, const PrefillArgs& args, const GroupedShape& shape, const Window& window,
                     const Pass& pass);

// Reads a BF16 cache itself, so every piece is a whole segment.
void prefill_grouped(Queue& queue, const PrefillArgs& args, const GroupedShape& shape, const Cache& cache,
                     const Pass& pass);

}  // namespace baleen::cuda::attention
