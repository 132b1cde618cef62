#include "backend/cuda/attention/passes.h"

#include <algorithm>

namespace baleen::cuda::attention {

std::vector<Pass> plan_passes(std::span<const PromptSegment> segments, int window_slots) {
  std::vector<Pass> passes;
  for (const PromptSegment& segment : segments) {
    const int end = segment.rows > 0 ? segment.first_position + segment.rows : 0;
    for (int key = 0; key < end;) {
      if (passes.empty() || passes.back().count == Pass::kMaxPieces ||
          window_slots - passes.back().slots < std::min(end - key, kPrefillKeys)) {
        passes.emplace_back();
      }
      Pass& pass = passes.back();
      const int room = window_slots - pass.slots;
      const int keys = end - key <= room ? end - key : room / kPrefillKeys * kPrefillKeys;
      const int finished_rows = std::max(key - segment.first_position, 0);
      const Piece piece = {.segment = {.first_row = segment.first_row + finished_rows,
                                       .rows = segment.rows - finished_rows,
                                       .first_position = segment.first_position + finished_rows,
                                       .first_page = segment.first_page},
                           .first_key = key,
                           .end_key = key + keys,
                           .first_slot = pass.slots,
                           .first_block = pass.blocks};
      pass.pieces[pass.count++] = piece;
      pass.slots += keys;
      pass.blocks += piece.blocks();
      key += keys;
    }
  }
  return passes;
}

}  // namespace baleen::cuda::attention
