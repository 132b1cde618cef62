#pragma once

// `baleen balance`: what it is asked, and what it reports.

#include <optional>
#include <string>
#include <vector>

#include "placement/balance.h"

namespace baleen {

struct BalanceOptions {
  enum class Pooling : uint8_t { kAuto, kOnePool, kByNode };

  std::vector<std::string> counts;  // files, which are summed
  std::optional<int> ranks;
  int nodes = 1;
  int groups = 1;
  std::optional<int> redundant;
  Pooling pooling = Pooling::kAuto;
  std::string current;  // empty to start from scratch
  std::optional<int64_t> most_copies;
  std::optional<double> tolerance;
  std::string svg_path;
};

// A placement, and what it makes of the counts.
struct Forecast {
  Placement placement;
  Grid<double> loads;  // [layers][ranks]
  double imbalance = 1;
  int64_t copies = 0;  // from the placement before
};

struct BalanceReport {
  Counts counts;
  BalanceTarget target;
  Forecast before;  // the trivial placement, if none was given
  Forecast after;
  std::optional<Forecast> from_scratch;  // for comparison, where `after` is not
  double lower_bound = 1;
  int split_layers = 0;
};

std::string to_table(const BalanceReport& report);
std::string to_json(const BalanceReport& report);
// Each rank's load in each layer, before and after.
std::string to_svg(const BalanceReport& report);

}  // namespace baleen
