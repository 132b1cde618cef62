#pragma once

#include "backend/cuda/products/product.h"

namespace baleen::cuda {

// Sorts picks by expert into slots, and cuts each expert's slots into tiles. An expert's slots come in no
// fixed order, which no result depends on. A pick that names no expert faults.
struct Grouping {
  const ExpertId* picks = nullptr;  // [slots]
  int slots = 0;
  int picks_per_row = 0;
  int experts = 0;
  Tiling tiling;

  RowTile* tiles = nullptr;      // out [tiling.tiles]
  int32_t* slot_rows = nullptr;  // out [slots]: the input row; zero in slots that picks of kNone leave unused
  int32_t* slot_picks = nullptr;  // out [slots]: the index into `picks`
};

void group_picks(Queue& queue, const Grouping& grouping);

}  // namespace baleen::cuda
