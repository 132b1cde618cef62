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

// Which ranks a node has, where attention and routed experts are on different ones. Otherwise all attend.
enum class Side : uint8_t { kAttention, kFfn };
const char* name_of(Side side);

// How a model is spread over ranks. Consecutive ranks make up a group, a block and a node.
//
// A *group* shares its requests, and slices attention, dense layers and the vocabulary. A *block* holds some
// of the experts, and slices each of them. A *node* is a process, whose ranks reach each other's memory.
//
// Usually every rank is in a group and in a block. *FFN ranks* come after the groups, in nodes of their own,
// and if there are any they alone make up the blocks. The nodes of one side have as many ranks.
struct Layout {
  static constexpr int kMaxRanks = 256;

  int groups = 1;         // data parallel
  int group_size = 1;     // tensor parallel
  int expert_slices = 1;  // ranks in a block: 1 for full expert parallelism, and all holders for none
  int nodes = 1;          // of both sides
  int ffn_ranks = 0;
  int ffn_nodes = 0;

  constexpr bool has_sides() const { return ffn_ranks > 0; }
  constexpr int attention_ranks() const { return groups * group_size; }
  constexpr int attention_nodes() const { return nodes - ffn_nodes; }
  constexpr int ranks() const { return attention_ranks() + ffn_ranks; }
  // The ranks that have routed experts.
  constexpr Range holders() const {
    return has_sides() ? Range{attention_ranks(), ffn_ranks} : Range{0, attention_ranks()};
  }
  constexpr int blocks() const { return holders().count / expert_slices; }

  constexpr bool attends(int rank) const { return !has_sides() || rank < attention_ranks(); }
  constexpr bool leads(int rank) const { return attends(rank) && member_of(rank) == 0; }
  constexpr Side side_of_node(int node) const {
    return node < attention_nodes() ? Side::kAttention : Side::kFfn;
  }
  constexpr int first_node(Side side) const { return side == Side::kFfn ? attention_nodes() : 0; }
  constexpr Range side_ranks(Side side) const {
    return side == Side::kFfn ? Range{attention_ranks(), ffn_ranks} : Range{0, attention_ranks()};
  }

  // These three are for ranks that attend.
  constexpr int group_of(int rank) const { return rank / group_size; }
  constexpr int member_of(int rank) const { return rank % group_size; }
  constexpr Range group_ranks(int group) const { return {group * group_size, group_size}; }

  // These three are for holders.
  constexpr int block_of(int rank) const { return (rank - holders().first) / expert_slices; }
  constexpr int slice_of(int rank) const { return (rank - holders().first) % expert_slices; }
  constexpr int holder(int block, int slice) const { return holders().first + block * expert_slices + slice; }

  constexpr int node_size(Side side = Side::kAttention) const {
    return side == Side::kFfn ? ffn_ranks / ffn_nodes : attention_ranks() / attention_nodes();
  }
  constexpr int node_of(int rank) const {
    const Side side = attends(rank) ? Side::kAttention : Side::kFfn;
    return first_node(side) + (rank - side_ranks(side).first) / node_size(side);
  }
  constexpr Range node_ranks(int node) const {
    const Side side = side_of_node(node);
    return {side_ranks(side).first + (node - first_node(side)) * node_size(side), node_size(side)};
  }
  constexpr int local_of(int rank) const { return rank - node_ranks(node_of(rank)).first; }
  // The rank through which everything between `rank` and `node`, which is as large as its own, passes. In its
  // own node that is itself.
  constexpr int gateway(int rank, int node) const { return node_ranks(node).first + local_of(rank); }
  // The same ranks, with both sides' nodes cut into the largest *cells* of one size. Rows go to and from
  // experts as if those were the nodes.
  Layout in_cells() const;

  constexpr int slots_per_block(int experts) const { return ceil_div(experts, blocks()); }
  constexpr Range experts_of(int rank, int experts) const {
    return holders().holds(rank) ? even_part(experts, blocks(), block_of(rank)) : Range{};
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
