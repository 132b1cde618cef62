#include "core/layout.h"

#include <fmt/format.h>

#include <numeric>

namespace baleen {

Layout Layout::in_cells() const {
  if (!has_sides()) return *this;
  const int size = std::gcd(node_size(Side::kAttention), node_size(Side::kFfn));
  Layout cells = *this;
  cells.nodes = ranks() / size;
  cells.ffn_nodes = ffn_ranks / size;
  return cells;
}

const char* name_of(Side side) { return side == Side::kFfn ? "FFN" : "attention"; }

const char* name_of(ExchangeMode mode) {
  return mode == ExchangeMode::kLowLatency ? "low-latency" : "high-throughput";
}

std::vector<SlotId> linear_placement(const Layout& layout, int experts, int redundant) {
  std::vector<SlotId> slots;
  for (int block = 0; block < layout.blocks(); ++block) {
    const int held = even_part(experts, layout.blocks(), block).count;
    for (int i = 0; i < held; ++i)
      slots.push_back(SlotId{block * layout.slots_per_block(experts + redundant) + i});
  }
  return slots;
}

std::string describe_ranks(const std::vector<int>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last > first) text += fmt::format(" to {}", ranks[last]);
  }
  return text;
}

}  // namespace baleen
