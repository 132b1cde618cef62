#pragma once

#include <array>

#include "cli/argument.h"

namespace baleen::launch {

inline constexpr int kMostNodes = 256;  // of a role

// Of one role.
struct Extent {
  int servers = 1;
  int nodes = 1;  // of each

  // With wide expert parallelism a role's nodes make one server, and otherwise each is its own.
  static Extent of_nodes(int nodes, bool wide) { return wide ? Extent{1, nodes} : Extent{nodes, 1}; }
};

// 2P2D, or with servers and their nodes apart, as in 2x1P/1x4D. Prefill's comes first. Throws UsageError.
std::array<Extent, 2> read_topology(const Argument& given, bool wide);

}  // namespace baleen::launch
