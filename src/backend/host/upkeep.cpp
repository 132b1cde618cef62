#include "backend/host/upkeep.h"

#include <chrono>

#include <cstring>

#include "ops/speculation.h"
#include "ops/wire.h"

namespace baleen::host {

void tally(const TallyArgs& args) {
  for (int layer = 0; layer < args.layers; ++layer) {
    const ExpertId* picks = args.picks + layer * args.picks_stride;
    for (int i = 0; i < args.rows * args.picks_per_row; ++i) {
      if (picks[i] == ExpertId::kNone) continue;
      const auto expert = static_cast<int>(picks[i]);
      if (args.by_expert != nullptr) ++args.by_expert[layer * args.experts + expert];
      if (args.by_slot != nullptr)
        ++args.by_slot[layer * args.slots + args.slot_of(layer, i / args.picks_per_row, expert)];
    }
  }
}

void speculate(const SpeculateArgs& args) {
  for (int index = 0; index < args.count; ++index) args.apply(index);
}

void digest(const DigestArgs& args) {
  uint64_t sum = 0;
  for (size_t i = 0; i < args.count; ++i) {
    uint32_t word = 0;  // the memory holds other types
    std::memcpy(&word, args.words + i, sizeof word);
    sum += checksum_term(word, args.first_index + static_cast<uint32_t>(i));
  }
  *args.sum += sum;
}

void stamp(int64_t* nanoseconds) {
  *nanoseconds = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace baleen::host
