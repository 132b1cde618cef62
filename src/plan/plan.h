#pragma once

// Options become one immutable plan before a weight is read, in two steps: the size of a step decides how
// much working memory the model needs, and what is left decides the KV pool. Nothing later decides these
// things again.

#include <cstddef>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "ops/backend.h"
#include "plan/exchange_plan.h"
#include "plan/options.h"

namespace baleen {

inline constexpr int kMaxPageSize = 256;

// How the ranks stand on the hardware, beyond what the layout says.
struct NodeTraits {
  int ranks_per_device = 1;  // that share one GPU, whose back ends each report their own share of its memory
  bool own_process = true;   // false where one process plays every node
};

struct StepPlan {
  DType activations = DType::kBf16;  // the narrowest that a product takes
  DType cache_dtype = DType::kBf16;
  int max_running = 0;
  int max_waiting = 0;
  StepLimits limits;
  int logit_rows = 0;  // logits are made and sampled in slices of this many rows
  int page_size = 0;
  int max_context = 0;           // no request will be longer, though the pool may allow less
  std::vector<int> graph_sizes;  // ascending; empty without graphs
  bool overlap = false;
  std::optional<double> watchdog_seconds;
  bool prefix_caching = false;
  bool reuse_generated_kv = false;

  // Valid for a single rank too. Where no rows go to experts on other ranks, every step fits low latency.
  ExchangePlan exchange;
  // With two lanes, a step is split if some group has this many rows.
  int dual_batch_decode_rows = 0;
  int dual_batch_prefill_rows = 0;

  const Layout& layout() const { return exchange.layout; }
  bool fp8_activations() const { return activations == DType::kFp8; }
};

// What the fullest rank needs on its device under a StepPlan.
struct Footprint {
  size_t weights_bytes = 0;
  size_t workspace_bytes = 0;   // bounded by the step, whatever the context
  size_t page_table_bytes = 0;  // four bytes for each page of each running request
  size_t exchange_bytes = 0;
  size_t exchange_host_bytes = 0;  // for traffic between nodes; on the device only where that is the host
  size_t cache_bytes_per_token = 0;
};

struct Plan {
  StepPlan steps;
  Footprint footprint;
  bool on_host = false;      // the device's memory is the host's
  size_t reserve_bytes = 0;  // left to the driver, its code and graphs
  int page_count = 0;
  int max_model_len = 0;

  int64_t cache_tokens() const { return int64_t{page_count} * steps.page_size; }
  size_t cache_bytes() const { return cache_tokens() * footprint.cache_bytes_per_token; }
  size_t exchange_bytes() const {
    return footprint.exchange_bytes + (on_host ? footprint.exchange_host_bytes : 0);
  }
  size_t total_bytes() const {
    return footprint.weights_bytes + footprint.workspace_bytes + footprint.page_table_bytes +
           exchange_bytes() + cache_bytes() + reserve_bytes;
  }
};

// Both throw Error, naming the options at fault and what would work. `reported` is what one rank's back end
// says: on the host that is all of it, and the plan divides it among the ranks there.
StepPlan plan_steps(const EngineOptions& options, const ModelConfig& config, const DeviceTraits& device,
                    const NodeTraits& node = {});
Plan plan_memory(const EngineOptions& options, const DeviceTraits& device, const MemoryUse& reported,
                 StepPlan steps, const Footprint& footprint, const NodeTraits& node = {});

// One line each, for the log. "weights 2.49 GiB, workspace ...", of one rank.
std::string describe_memory(const Plan& plan);
// "16 ranks on 2 nodes: 2 attention groups of 8 ranks, 16 whole experts on each rank".
std::string describe_layout(const StepPlan& steps);
// Which exchange mode serves which steps and why, and whether steps are split.
std::string describe_exchange(const EngineOptions& options, const StepPlan& steps);

}  // namespace baleen
