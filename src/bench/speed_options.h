#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace baleen {

// An empty list stands for the default.
struct KernelsBenchOptions {
  std::vector<std::string> shapes;      // all three models, or V2-Lite on the CPU
  std::vector<std::string> operations;  // all
  std::vector<int> rows;                // each operation's own loads
  bool library = true;
  int repeats = 5;
};

struct RankBenchOptions {
  std::optional<int> prefill_tokens;  // default: 4,096, or 256 on the CPU; 0 leaves prefill out
  int prompt_tokens = 2000;           // of each request, in prefill and before decoding
  std::vector<int> batches = {32, 128};
  int steps = 8;
  int repeats = 3;
};

struct ProjectionOptions {
  std::filesystem::path rank_times;             // what `bench rank --json` printed
  std::optional<double> link_bytes_per_second;  // of a GPU, in each direction
  int node_gpus = 8;
  int output_tokens = 500;
};

}  // namespace baleen
