#include <algorithm>

#include "core/error.h"
#include "plan/plan.h"

namespace baleen {
namespace {

constexpr int kDefaultMaxRunning = 256;
constexpr double kDeviceWatchdogSeconds = 300;
constexpr int kMaxRunning = 1 << 14;
constexpr int kMaxStepRows = 1 << 17;
// After a preemption, generated tokens are recomputed at least this many at a time, however few requests may
// run.
constexpr int kRecomputeRows = 256;

int checked(const char* flag, int value, int limit) {
  require(value >= 1 && value <= limit, "{} must be from 1 to {}, not {}", flag, limit, value);
  return value;
}

bool use_fp8_activations(ActivationMode mode, const ModelConfig& config, const DeviceTraits& device) {
  if (mode == ActivationMode::kAuto) return config.block_fp8 && device.fast_fp8;
  require(mode != ActivationMode::kFp8 || config.block_fp8,
          "--activation-dtype fp8 needs FP8 weights, and this model's are {}; use auto or bf16",
          name_of(config.dtype));
  return mode == ActivationMode::kFp8;
}

// By default 1, 2, 4 and then every multiple of 8, which is the step of a tensor-core tile.
std::vector<int> graph_sizes(const EngineOptions& options, int max_running) {
  const int largest = std::min(max_running, checked("--max-cudagraph-capture-size",
                                                    options.max_graph_size.value_or(512), kMaxStepRows));
  std::vector<int> sizes = options.graph_sizes;
  if (sizes.empty()) {
    for (int size = 1; size < largest; size += std::min(size, size < 256 ? 8 : 16)) sizes.push_back(size);
    sizes.push_back(largest);
  }
  const int cap = options.max_graph_size ? largest : max_running;
  for (int& size : sizes) size = std::min(checked("--cudagraph-capture-sizes", size, kMaxStepRows), cap);
  std::ranges::sort(sizes);
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  return sizes;
}

}  // namespace

StepPlan plan_steps(const EngineOptions& options, const ModelConfig& config, const DeviceTraits& device) {
  const int context = options.max_model_len.value_or(config.max_positions);
  require(context >= 1 && context <= config.max_positions,
          "--max-model-len must be from 1 to {}, this model's own limit, not {}", config.max_positions,
          context);

  // A CPU is at full speed well before 512 rows, and a longer step would only stall the requests that are
  // decoding.
  const int rows =
      checked("--max-num-batched-tokens",
              options.max_num_batched_tokens.value_or(device.host_memory ? 512 : 8192), kMaxStepRows);
  // Every running request has a row in every step.
  const int running = std::min(
      rows, checked("--max-num-seqs", options.max_num_seqs.value_or(kDefaultMaxRunning), kMaxRunning));
  require(options.prefix_caching || !options.reuse_generated_kv,
          "--reuse-generated-kv needs prefix caching, which --no-enable-prefix-caching turns off");

  return {
      .fp8_activations = use_fp8_activations(options.activations, config, device),
      .max_running = running,
      .max_waiting = checked("--max-waiting-requests", options.max_waiting_requests, 1 << 20),
      .limits = {.rows = rows,
                 .generated_rows = std::min(rows, std::max(running, kRecomputeRows)),
                 .segments = running},
      .logit_rows = std::min(rows, device.host_memory ? 64 : 256),
      .page_size = checked("--block-size", options.page_size, kMaxPageSize),
      .max_context = context,
      .graph_sizes = options.graphs && device.graphs ? graph_sizes(options, running) : std::vector<int>{},
      .overlap = options.overlap_scheduling,
      // A step on a CPU can honestly take minutes, so there only the user can say what is too long.
      .watchdog_seconds =
          options.watchdog_seconds || device.host_memory ? options.watchdog_seconds : kDeviceWatchdogSeconds,
      .prefix_caching = options.prefix_caching,
      .reuse_generated_kv = options.reuse_generated_kv,
  };
}

}  // namespace baleen
