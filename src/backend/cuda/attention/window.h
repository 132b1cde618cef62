#pragma once

// The keys of a pass, out of their pages and in BF16.

#include "backend/cuda/attention/passes.h"
#include "backend/cuda/attention/views.h"
#include "backend/cuda/runtime/queue.h"

namespace baleen::cuda::attention {

struct Window {
  int slots = 0;
  Rows entries;  // [slots, cache width], as a BF16 page has them
  Rows
      expanded;  // [slots, heads * 256], of latents only: for each head, the unrotated key and then the value
  Carried* carried = nullptr;  // [prompt rows, heads, Carried::kPerHead]
  int first_prompt_row = 0;

  // As large as the scratch allows, for a step of so many rows.
  static Window in(const Scratch& scratch, const WindowShape& shape, const RowLayout& layout, int rows);
};

// Fills `window.entries`.
void gather(Queue& queue, const Cache& cache, int kv_heads, const Pass& pass, const Window& window);

}  // namespace baleen::cuda::attention
