#pragma once

// Cutting a step's prompt segments into passes, each of which reads a bounded window of keys.

#include <span>
#include <vector>

#include "backend/cuda/sizes/attention.h"

namespace baleen::cuda::attention {

// A run of one segment's keys, with the rows that see any of them. It starts on a tile, and ends on one or
// with the segment.
struct Piece {
  PromptSegment segment;
  int32_t first_key = 0;
  int32_t end_key = 0;
  int32_t first_slot = 0;   // where the first key is in the window
  int32_t first_block = 0;  // blocks of rows in the pieces before

  constexpr int blocks() const { return ceil_div(segment.rows, kPrefillRows); }
  constexpr int slot_of(int position) const { return first_slot + position - first_key; }
};

// Small enough to travel as a kernel's parameter.
struct Pass {
  static constexpr int kMaxPieces = 112;

  int count = 0;
  int slots = 0;
  int blocks = 0;
  Piece pieces[kMaxPieces];

  // The piece that holds slot or block `number`, as `kFirst` says.
  template <int32_t Piece::* kFirst>
  constexpr const Piece& find(int number) const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (pieces[middle].*kFirst <= number ? low : high) = middle;
    }
    return pieces[low];
  }
};

// A segment's pieces come in order, one to a pass. `window_slots` is at least a tile.
std::vector<Pass> plan_passes(std::span<const PromptSegment> segments, int window_slots);

}  // namespace baleen::cuda::attention
