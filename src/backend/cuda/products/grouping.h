#pragma once

#include "backend/cuda/products/product.h"

namespace baleen::cuda {

// Sorts picks by expert into slots, and cuts each expert's slots into tiles. An expert's slots come in no
// fixed order, which no result depends on. A pick that names no expert faults.
struct Grouping {
  const ExpertId* picks = nullptr;  // [slots]
  int slots = 0;
  int picks_per_row = 0;
  PickList list;  // its `expected` is set even if it is absent
  int experts = 0;
  Tiling tiling;

  Slots out;  // with tiling.tiles tiles
};

void group_picks(Queue& queue, const Grouping& grouping);

// Copies each used slot's row from `input` to `sorted`: its codes and scales if `sorted` has room for FP8,
// int8 codes that it makes if it has room for those, and otherwise its values. The next kernel starts only
// when those before this one have ended.
void sort_rows(Queue& queue, const Grouping& grouping, const Operand& input, const Operand& sorted);

}  // namespace baleen::cuda
