#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace baleen {

// There is a case for every format, width and load. The shape's defaults are V4-Pro's.
struct ExpertsBenchOptions {
  std::vector<DType> formats = {DType::kMxfp4};
  int hidden = 7168;
  std::vector<int> widths = {3072, 384};
  int experts = 384;
  int picks = 6;
  // The loads: so many rows for an expert on average, and so many tokens. With neither, 1, 8 and 32 rows.
  std::vector<int> rows;
  std::vector<int> tokens;
  int repeats = 5;
};

// For one call of Stream::experts. Its time is the median of the repeats.
struct ExpertsCase {
  DType format = DType::kBf16;
  int width = 0;
  int tokens = 0;
  double seconds = 0;
  double weight_bytes = 0;  // of the experts that were picked, as they are stored
  double flops = 0;
  double read_seconds = 0;        // for those bytes at the device's ceiling
  double arithmetic_seconds = 0;  // likewise

  double share_of_bound() const { return std::max(read_seconds, arithmetic_seconds) / seconds; }
};

struct ExpertsBenchResult {
  DeviceTraits device;
  ExpertsBenchOptions options;
  Ceilings ceilings;
  std::vector<ExpertsCase> cases;
};

// Sends random tokens to random experts, with weights too large for any cache to keep. Throws Error, before
// it measures anything if the options are at fault.
ExpertsBenchResult bench_experts(Backend& backend, const ExpertsBenchOptions& options);

std::string to_table(const ExpertsBenchResult& result);
std::string to_json(const ExpertsBenchResult& result);

}  // namespace baleen
