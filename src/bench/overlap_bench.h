#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bench/trial.h"

namespace baleen {

// Sizes are for each attention group.
struct OverlapBenchOptions {
  int batch = 64;
  int prompt_tokens = 128;            // before decoding
  std::optional<int> prefill_tokens;  // in a step; default 2,048, or 512 on the CPU
  int decode_steps = 16;
  int prefill_steps = 3;  // 0 leaves prefill out
};

// Medians, in seconds for a step.
struct OverlapTimes {
  double off = 0;
  double on = 0;
};

struct DelayedTimes : OverlapTimes {
  LinkDelay delay;
};

struct OverlapCase {
  std::string phase;         // "decode" or "prefill"
  int tokens = 0;            // in each group's step
  StepKind kind;             // with overlap on
  double layer_seconds = 0;  // a step with neither overlap nor delay, over its layers
  double layer_bytes = 0;    // that node 0 sends for a MoE layer's dispatch and combine
  OverlapTimes plain;
  DelayedTimes bandwidth;  // those bytes take a layer's time
  DelayedTimes latency;    // each way takes half a layer's time

  // The share of the time that a delay adds which overlap takes away again.
  double recovered(const OverlapTimes& delayed) const {
    return 1 - (delayed.on - plain.on) / (delayed.off - plain.off);
  }
  // The same, less what splitting costs by itself. It is negative where overlap is the slower.
  double net(const OverlapTimes& delayed) const {
    return (delayed.off - delayed.on) / (delayed.off - plain.off);
  }
};

struct OverlapBenchResult {
  std::string device;
  std::string numerics;
  std::string layout;
  int layers = 0;
  int moe_layers = 0;
  std::vector<OverlapCase> cases;

  // Of a run that is free to split and replay, beside one that is not.
  int compared_requests = 0;
  StepCounts compared_steps;
  std::vector<AnswerDifference> differences;
};

// The engine's options for this benchmark: overlap on, no prefix reuse, and steps of the sizes to time.
EngineOptions for_overlap_bench(EngineOptions engine, const OverlapBenchOptions& options,
                                const DeviceTraits& device);
// Throws Error if the plan cannot run it.
void check_overlap_bench(const Plan& plan, const OverlapBenchOptions& options);

// `engine` is node 0's, with Node::unsplit_graphs, and `set_delay` changes the links between its nodes.
// Leaves `device` empty.
OverlapBenchResult bench_overlap(Engine& engine, const ModelConfig& config,
                                 const std::function<void(const LinkDelay&)>& set_delay,
                                 const OverlapBenchOptions& options);

std::string to_table(const OverlapBenchResult& result);
std::string to_json(const OverlapBenchResult& result);

}  // namespace baleen
