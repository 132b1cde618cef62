#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/layout.h"
#include "plan/expert_options.h"
#include "plan/hand_off_options.h"

namespace baleen {

enum class ActivationMode : uint8_t { kAuto, kBf16, kFp8 };

// What the user asked of the engine. Limits are for each attention group, and sizes for each rank. Unset
// values get a default for the device when the plan is made.
struct EngineOptions {
  ActivationMode activations = ActivationMode::kAuto;
  std::optional<int> max_model_len;           // default: the model's own limit, or the longest that fits
  std::optional<int> max_num_seqs;            // requests running at once
  std::optional<int> max_num_batched_tokens;  // rows in a step
  int max_waiting_requests = 4096;
  std::optional<int> page_size;  // default: 16, or more to hold an entry of every cache
  bool fp8_cache = false;

  // The KV pool's size. At most one of the first two may be set, and either overrides the shares.
  std::optional<size_t> kv_cache_bytes;
  std::optional<int64_t> kv_cache_tokens;
  std::optional<double> memory_utilization;  // vLLM's share of the device: everything
  std::optional<double> static_fraction;     // SGLang's share: weights and KV only

  bool prefix_caching = true;
  bool reuse_generated_kv =
      false;  // later prompts may reuse generated tokens' KV, and their bits then depend on it
  bool overlap_scheduling = true;          // prepare a step while the one before runs
  std::optional<double> watchdog_seconds;  // a step that takes longer stops the engine

  bool graphs = true;            // where the device has them
  std::vector<int> graph_sizes;  // rows of each captured decode step; empty for the default ladder
  std::optional<int> max_graph_size;

  Layout layout;
  Side side = Side::kAttention;               // that is planned
  std::optional<ExchangeMode> exchange_mode;  // default: chosen for each step
  int low_latency_rows = 128;                 // the most that a rank dispatches in a low-latency step
  bool dual_batch = false;
  int dual_batch_decode_rows = 32;  // a step is split if some group has this many rows
  int dual_batch_prefill_rows = 512;

  ExpertOptions experts;
  HandOffOptions hand_off;
};

// The share of memory that holds on a GPU, and the flag that sets it.
inline double share_asked(const EngineOptions& options) {
  return options.static_fraction.value_or(options.memory_utilization.value_or(0.9));
}
inline const char* share_flag(const EngineOptions& options) {
  return options.static_fraction ? "--mem-fraction-static" : "--gpu-memory-utilization";
}

}  // namespace baleen
