#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "core/arithmetic.h"
#include "core/ids.h"

namespace baleen {

struct Range {
  int first = 0;
  int count = 0;

  constexpr int end() const { return first + count; }
  constexpr bool holds(int index) const { return index >= first && index < end(); }
  bool operator==(const Range&) const = default;
};

// One of `parts` runs that cover `total`, cut at multiples of `unit` and as even as that allows. No part is
// larger than the first.
constexpr Range even_part(int total, int parts, int index, int unit = 1) {
  const int units = ceil_div(total, unit);
  const auto start = [&](int i) {
    return std::min(total, (i * (units / parts) + std::min(i, units % parts)) * unit);
  };
  return {start(index), start(index + 1) - start(index)};
}

// Run `index` of those of `size` that cover `total`. The last may be short, and any after it are empty.
constexpr Range fixed_part(int total, int size, int index) {
  const int first = std::min(total, index * size);
  return {first, std::min(size, total - first)};
}

// How a model is spread over ranks. Consecutive ranks make up a group, a block and a node.
//
// A *group* shares its requests, and slices attention, dense layers and the vocabulary. A *block* holds some
// of the experts, and slices each of them. A *node* is a process, whose ranks reach each other's memory.
struct Layout {
  static constexpr int kMaxRanks = 256;

  int groups = 1;         // data parallel
  int group_size = 1;     // tensor parallel
  int expert_slices = 1;  // ranks in a block: 1 for full expert parallelism, and all of them for none
  int nodes = 1;

  constexpr int ranks() const { return groups * group_size; }
  constexpr int blocks() const { return ranks() / expert_slices; }
  constexpr int node_size() const { return ranks() / nodes; }

  constexpr int group_of(int rank) const { return rank / group_size; }
  constexpr int member_of(int rank) const { return rank % group_size; }
  constexpr int block_of(int rank) const { return rank / expert_slices; }
  constexpr int slice_of(int rank) const { return rank % expert_slices; }
  constexpr int node_of(int rank) const { return rank / node_size(); }
  constexpr int local_of(int rank) const { return rank % node_size(); }
  constexpr Range group_ranks(int group) const { return {group * group_size, group_size}; }
  constexpr Range node_ranks(int node) const { return {node * node_size(), node_size()}; }
  // The rank through which everything between `rank` and `node` passes. In its own node that is itself.
  constexpr int gateway(int rank, int node) const { return node * node_size() + local_of(rank); }

  constexpr int slots_per_block(int experts) const { return ceil_div(experts, blocks()); }
  constexpr Range experts_of(int rank, int experts) const {
    return even_part(experts, blocks(), block_of(rank));
  }
  // The rows of its group's step that a rank routes, and is the home of.
  constexpr Range own_rows(int rank, int rows) const {
    return fixed_part(rows, ceil_div(rows, group_size), member_of(rank));
  }
  // The width of each member's slice of the vocabulary, but for the last's.
  constexpr int vocabulary_part(int vocabulary) const {
    return round_up(ceil_div(vocabulary, group_size), 8);
  }

  bool operator==(const Layout&) const = default;
};

enum class ExchangeMode : uint8_t { kLowLatency, kHighThroughput };
const char* name_of(ExchangeMode mode);

// Each expert's slot, when blocks hold runs of consecutive experts and any redundant slots stay empty.
std::vector<SlotId> linear_placement(const Layout& layout, int experts, int redundant = 0);

// "rank 3", "ranks 8 to 15" or "ranks 1, 4 to 6". The ranks ascend.
std::string describe_ranks(const std::vector<int>& ranks);

}  // namespace baleen
