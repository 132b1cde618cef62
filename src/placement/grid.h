#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/ids.h"

namespace baleen {

inline constexpr int kMostLayers = 1024;
inline constexpr int kMostSlots = 4096;  // in a layer

// A row for each layer, dense ones too.
template <class T>
struct Grid {
  int layers = 0;
  int width = 0;
  std::vector<T> cells;

  static Grid filled(int layers, int width, T value = {}) {
    return {layers, width, std::vector<T>(static_cast<size_t>(layers) * width, value)};
  }

  std::span<T> operator[](int layer) { return std::span(cells).subspan(size_t{1} * layer * width, width); }
  std::span<const T> operator[](int layer) const {
    return std::span(cells).subspan(size_t{1} * layer * width, width);
  }
  bool operator==(const Grid&) const = default;
};

// The expert in each slot. Consecutive slots make up a block, and all blocks have as many.
using Placement = Grid<ExpertId>;
// How many rows each expert was picked for, or each slot.
using Counts = Grid<int64_t>;

}  // namespace baleen
