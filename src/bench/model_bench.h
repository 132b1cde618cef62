#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bench/bound.h"
#include "engine/engine.h"

namespace baleen {

struct ModelBenchOptions {
  std::optional<int> prefill_tokens;  // default: 2,048, or 512 on the CPU; 0 leaves prefill out
  std::vector<int> batches = {1, 32};
  int prompt_tokens = 128;          // before decoding
  std::optional<int> decode_steps;  // default: 128, or 16 on the CPU
  int repeats = 3;
};

struct BenchCase {
  std::string phase;  // "prefill" or "decode"
  int batch = 0;
  int tokens = 0;               // that `seconds` and `cost` are for: the prompt, or one step's
  double seconds = 0;           // the median of the repeats
  double distinct_experts = 0;  // the mean over MoE layers and observed steps
  Cost cost;
};

struct ModelBenchResult {
  DeviceTraits device;
  std::string numerics;
  DType activations = DType::kBf16;
  int layers = 0;
  int experts = 0;
  Ceilings ceilings;
  std::vector<BenchCase> cases;
  size_t planned_bytes = 0;  // without the allowances for graphs and the driver
  size_t peak_bytes = 0;

  double bound_seconds(const BenchCase& of) const;
};

// Times requests through the engine that `load` starts, with distinct random prompts and greedy sampling, and
// measures the device's ceilings before and after. The plan must have prefix caching off.
ModelBenchResult bench_model(Backend& backend, const ModelConfig& config, const Plan& plan,
                             const std::function<std::unique_ptr<Engine>()>& load,
                             const ModelBenchOptions& options);

std::string to_table(const ModelBenchResult& result);
std::string to_json(const ModelBenchResult& result);

}  // namespace baleen
