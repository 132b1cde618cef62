#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/layout.h"
#include "ops/backend.h"

namespace baleen {

// There is a case for every mode, width, number of nodes and number of tokens. The shape's defaults are V3's.
struct ExchangeBenchOptions {
  std::vector<ExchangeMode> modes = {ExchangeMode::kLowLatency, ExchangeMode::kHighThroughput};
  std::vector<int> ranks = {2, 8};     // widths, each at least 2
  std::vector<int> nodes = {1, 2};     // pretended within this process; each must divide every width
  std::vector<int> tokens = {1, 128};  // of each rank
  int hidden = 7168;
  int experts = 256;
  int groups = 8;  // of experts, of which a token keeps half
  int picks = 8;
  bool fp8 = true;  // dispatch carries FP8
  // Of the experts in the layer that the checks' cost is measured on, at the last width and in each mode.
  // Default: 2,048, or 0 on the CPU; 0 leaves that measurement out.
  std::optional<int> expert_width;
  int repeats = 5;
};

// Times are for one layer, with all ranks running, and are medians of the repeats. Bytes are for all ranks.
struct ExchangeCase {
  ExchangeMode mode = ExchangeMode::kLowLatency;
  int ranks = 0;
  int nodes = 0;
  int tokens = 0;
  bool graphs = false;
  double dispatch_seconds = 0;  // until the experts could start, and an empty answer is back
  double combine_seconds = 0;   // what the replies and their sum add to that
  double copy_seconds = 0;      // for each rank to copy its share of the next two within its own memory
  int64_t dispatch_bytes = 0;   // a row for each token and each rank that holds one of its picks
  int64_t combine_bytes = 0;    // the rows that those ranks answer with
  int64_t crossing_bytes = 0;   // the rows that must pass between nodes, both ways
  int64_t wire_bytes = 0;       // what did pass
};

// A whole layer (dispatch, experts, combine) in one node, with and without checksums.
struct ChecksCase {
  static constexpr int kExpertsPerRank = 8;
  static constexpr int kRowsPerExpert = 128;  // on average

  ExchangeMode mode = ExchangeMode::kLowLatency;
  int ranks = 0;
  double checked_seconds = 0;
  double unchecked_seconds = 0;
};

struct ExchangeBenchResult {
  DeviceTraits device;
  ExchangeBenchOptions options;  // with its defaults filled in
  std::vector<ExchangeCase> cases;
  std::vector<ChecksCase> checks;
};

// The back ends of this many ranks, opened together.
using OpenRanks = std::function<std::vector<std::unique_ptr<Backend>>(int ranks)>;

// Exchanges random rows, routed by V3's rule from seeded logits, with a thread for each rank. Throws Error,
// before it measures anything if the options are at fault.
ExchangeBenchResult bench_exchange(const OpenRanks& open, const ExchangeBenchOptions& options);

std::string to_table(const ExchangeBenchResult& result);
std::string to_json(const ExchangeBenchResult& result);

}  // namespace baleen
