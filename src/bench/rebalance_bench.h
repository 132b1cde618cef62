#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "bench/trial.h"

namespace baleen {

struct RebalanceBenchOptions {
  int batch = 32;  // in each attention group
  int prompt_tokens = 16;
  std::optional<int> decode_steps;  // in a turn; default 100, or 8 on the CPU
  int repeats = 10;                 // pairs of turns; 0 leaves the recorder out
};

struct RecorderCost {
  int pairs = 0;
  int steps = 0;  // in a turn
  // A turn's time is that of its median step, and these are the medians of those.
  double off_seconds = 0;
  double on_seconds = 0;
  // The geometric mean over the pairs of on / off, less 1, and its standard error, which one pair does not
  // give.
  double overhead = 0;
  std::optional<double> noise;
};

struct StepTimes {
  double median_seconds = 0;
  double slowest_seconds = 0;
};

struct MoveCost {
  int64_t experts = 0;
  int64_t bytes = 0;
  double seconds = 0;
  int steps = 0;
  StepTimes moving;
  StepTimes still;  // of the same steps of the same requests, with nothing moving

  // The lesser, so that a machine that was busier during the second run cannot flatter the first.
  double usual_seconds() const { return std::min(moving.median_seconds, still.median_seconds); }
};

struct RebalanceBenchResult {
  std::string device;
  std::string numerics;
  std::string layout;
  int layers = 0;
  int batch = 0;
  StepKind kind;  // of most steps while experts moved
  std::optional<RecorderCost> recorder;
  MoveCost move;

  int64_t compared_tokens = 0;
  std::vector<AnswerDifference> differences;
};

// The engine's options for this benchmark: a recorder, experts that move only when told to, and no prefix
// reuse.
EngineOptions for_rebalance_bench(EngineOptions engine, const RebalanceBenchOptions& options);
// Throws Error if the plan cannot run it.
void check_rebalance_bench(const Plan& plan, const RebalanceBenchOptions& options);

// `engine` is node 0's. Leaves `device` empty.
RebalanceBenchResult bench_rebalance(Engine& engine, const RebalanceBenchOptions& options);

std::string to_table(const RebalanceBenchResult& result);
std::string to_json(const RebalanceBenchResult& result);

}  // namespace baleen
