#pragma once

#include "backend/cuda/products/weights.h"
#include "backend/cuda/runtime/queue.h"

namespace baleen::cuda {

// Consecutive rows of one matrix, on their way into `weights`.
struct RowPlacement {
  TiledWeights weights;
  int weight = 0;
  int half = 0;  // of a gated weight: 0 for gate, 1 for up
  int first_row = 0;
  int rows = 0;
};

// `from` holds the rows as they are stored, in page-locked memory, and `scales` those of 4-bit rows.
void place_rows(Queue& queue, const RowPlacement& placement, const std::byte* from, const float* scales);

}  // namespace baleen::cuda
