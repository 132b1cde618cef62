#pragma once

#include <optional>

#include "core/layout.h"

namespace baleen {

inline constexpr int kMaxLanes = 2;

// What every rank must do alike in a step.
struct StepShape {
  int rows = 0;  // the most that any group has, or the graph's bucket, to which every group is then padded
  std::optional<ExchangeMode> exchange;  // none where no rank needs another's experts
  bool split = false;
  bool graph = false;

  int lanes() const { return split ? kMaxLanes : 1; }
  // How many of a group's rows go in a lane. The first takes the larger half.
  int lane_rows(int group_rows, int lane) const {
    return lane < lanes() ? even_part(group_rows, lanes(), lane).count : 0;
  }

  auto operator<=>(const StepShape&) const = default;
};

}  // namespace baleen
