#pragma once

#include <map>
#include <span>

#include "eval/files.h"

namespace baleen::eval {

inline constexpr std::string_view kLoadCommand = "bench serve";

// Zero stands for no limit, and for the lengths of a file's prompts.
struct LoadPoint {
  int input_length = 0;
  int output_length = 0;
  int concurrency = 0;
  double request_rate = 0;

  bool operator==(const LoadPoint&) const = default;
};

// In milliseconds.
struct Spread {
  size_t count = 0;
  double mean = 0;
  double median = 0;
  double p99 = 0;

  static Spread of(std::vector<double> values);
};

// A request that failed counts in `failures` and nowhere else.
struct LoadResult {
  LoadPoint point;
  int completed = 0;
  int failed = 0;
  std::map<std::string, int> failures;  // by message
  double seconds = 0;
  int64_t input_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t output_tokens = 0;
  double requests_per_second = 0;
  double input_tokens_per_second = 0;
  double output_tokens_per_second = 0;
  Spread ttft_ms;
  Spread tpot_ms;
  Spread itl_ms;
  Spread latency_ms;
};

struct LoadRun {
  Json heading;
  std::vector<LoadResult> results;
};

LoadRun read_load_run(const std::filesystem::path& path);
Report report_load(const LoadRun& run, std::span<const LoadResult> baseline);

}  // namespace baleen::eval
