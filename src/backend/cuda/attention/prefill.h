#pragma once

// Attention for prompt rows, a pass at a time.

#include "backend/cuda/attention/passes.h"
#include "backend/cuda/attention/views.h"
#include "backend/cuda/runtime/queue.h"

namespace baleen::cuda::attention {

struct PrefillArgs {
  Rows queries;  // rotated
  Rows out;
  int heads = 0;
  float scale = 0.0F;  // from base2_scale
};

// The keys of a pass in the expanded form.
struct LatentWindow {
  Rows entries;                // [slots, 576], copied from the cache
  Rows expanded;               // [slots, heads * 256]: for each head, the unrotated key and then the value
  Carried* carried = nullptr;  // [prompt rows, heads, Carried::kPerHead]
  int first_prompt_row = 0;
};

void prefill_latent(Queue& queue, const PrefillArgs& args, const LatentWindow& window, const Pass& pass);

// Reads the cache itself, so every piece is a whole segment.
void prefill_grouped(Queue& queue, const PrefillArgs& args, const GroupedShape& shape, const Cache& cache,
                     const Pass& pass);

}  // namespace baleen::cuda::attention
