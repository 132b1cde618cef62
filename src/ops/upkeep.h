#pragma once

// Operations that run between passes, for counting where picks go and for moving experts.

#include <cstddef>
#include <cstdint>

#include "ops/moe.h"

namespace baleen {

// Adds one to a count for each pick of each MoE layer of a pass. Picks of kNone are passed over.
struct TallyArgs {
  int layers = 0;
  int rows = 0;
  int picks_per_row = 0;
  const ExpertId* picks = nullptr;  // the first layer's [rows, picks_per_row]
  size_t picks_stride = 0;          // from one layer's to the next, in elements

  // Either may be null.
  uint32_t* by_expert = nullptr;  // [layers, experts]
  uint32_t* by_slot = nullptr;    // [layers, slots]: where `dispatch` has sent the picks
  int experts = 0;
  int slots = 0;

  // These are for `by_slot`. Without a table, a slot has its expert's number.
  SlotTable table;  // the first layer's
  size_t table_stride = 0;
  int rank = 0;
  const uint64_t* step = nullptr;  // as Turn has it

  constexpr int slot_of(int layer, int row, int expert) const {
    if (table.slots == nullptr) return expert;
    const size_t at = layer * table_stride;
    return SlotTable{table.slots + at, table.starts == nullptr ? nullptr : table.starts + at}.slot(
        expert, *step, rank, row);
  }
};

// Adds checksum_term (wire.h) of each word to `*sum`. So a digest may be taken in parts, in any order.
struct DigestArgs {
  const uint32_t* words = nullptr;  // at any multiple of four bytes
  size_t count = 0;
  uint32_t first_index = 0;
  uint64_t* sum = nullptr;
};

}  // namespace baleen
