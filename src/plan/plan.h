#pragma once

// Options become one immutable plan before a weight is read, in two steps: the size of a step decides how
// much working memory the model needs, and what is left decides the KV pool. Nothing later decides these
// things again.

#include <cstddef>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "core/window.h"
#include "ops/backend.h"
#include "plan/exchange_plan.h"
#include "plan/expert_plan.h"
#include "plan/options.h"
#include "plan/share.h"

namespace baleen {

inline constexpr int kMaxPageSize = 256;

// How the ranks stand on the hardware, beyond what the layout says.
struct NodeTraits {
  int ranks_per_device = 1;  // that share one GPU, whose back ends each report their own share of its memory
  bool own_process = true;   // false where one process plays every node
  bool unsplit_graphs = false;  // see Node
};

// The FFN side has no requests or rows of its own, so there the limits on them and on the context are zero.
struct StepPlan {
  Side side = Side::kAttention;
  DType activations = DType::kBf16;  // the narrowest that a product takes
  DType cache_dtype = DType::kBf16;
  int max_running = 0;
  int max_waiting = 0;
  StepLimits limits;
  int logit_rows = 0;  // logits are made and sampled in slices of this many rows
  int page_size = 0;
  std::vector<Window> windows;  // the pools after the first
  int drafts = 0;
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
  ExpertPlan experts;
  HandOffOptions hand_off;

  const Layout& layout() const { return exchange.layout; }
  bool attends() const { return side == Side::kAttention; }
  // Of a token's final hidden state.
  size_t state_bytes() const { return size_of(exchange.dtype) * exchange.hidden; }
  bool fp8_activations() const { return activations == DType::kFp8; }

  int pools() const { return 1 + static_cast<int>(windows.size()); }
  int pool_of(const CacheSpec& cache) const;
  DType dtype_of(const CacheSpec& cache) const { return cache.exact ? DType::kF32 : cache_dtype; }
  // Without its memory. `page_count` is that of the first pool.
  PagedCache paged(const CacheSpec& cache, int page_count) const;
  size_t page_bytes(const Share& share, const CacheSpec& cache) const {
    return cache_token_bytes(dtype_of(cache), share.cache_width(cache)) * paged(cache, 0).page_entries();
  }
};

// One cache's run of the KV pool.
struct PoolPart {
  size_t page_bytes = 0;
  int page_size = 1;

  size_t bytes(int64_t tokens) const;
};

// What the fullest rank of a side needs under a StepPlan, whatever the context. Every size is a whole number
// of allocations' alignments, or what a back end says that packing takes.
struct Footprint {
  int rank = 0;
  WeightBytes weights;
  size_t workspace_bytes = 0;  // bounded by the step; all ranks take the most that any needs
  size_t exchange_bytes = 0;
  size_t upkeep_bytes = 0;  // for counting experts' load and for moving them
  size_t graph_bytes = 0;
  std::vector<PoolPart> pool;
  size_t request_cache_bytes = 0;  // windows and state, which do not grow with the pool
  // In host memory, and so on the device only where that is the host.
  size_t staging_bytes = 0;        // steps on their way to the device, but for their page tables
  size_t exchange_host_bytes = 0;  // mostly for traffic between nodes
  size_t upkeep_host_bytes = 0;
  size_t hand_off_host_bytes = 0;  // the rank's part of its node's staging for KV

  void add_caches(const Share& share, const StepPlan& steps);
  size_t cache_bytes(int64_t tokens) const;
};

// Of one rank. If it does not fit, it has the context and the pool that were asked for, or the least of each.
struct Plan {
  static constexpr int kStagedSteps = 2;

  StepPlan steps;
  Footprint footprint;
  bool on_host = false;     // the device's memory is the host's
  MemoryUse memory;         // the rank's share of the device, as it would be without this process
  size_t budget_bytes = 0;  // the most that the device and the options allow
  size_t driver_bytes = 0;
  int page_count = 0;
  int max_model_len = 0;
  Placement placement;    // of the experts at start-up
  std::string shortfall;  // why it does not fit

  bool fits() const { return total_bytes() <= budget_bytes && cache_tokens() >= max_model_len; }
  int64_t cache_tokens() const { return int64_t{page_count} * steps.page_size; }

  size_t weights_bytes() const { return footprint.weights.total(); }
  size_t cache_bytes() const { return footprint.cache_bytes(cache_tokens()); }
  size_t page_table_bytes() const;  // four bytes for each page of each running request
  size_t staging_bytes() const { return footprint.staging_bytes + kStagedSteps * page_table_bytes(); }
  // With the page tables.
  size_t workspace_bytes() const {
    return footprint.workspace_bytes + page_table_bytes() + (on_host ? staging_bytes() : 0);
  }
  size_t exchange_bytes() const {
    return footprint.exchange_bytes +
           (on_host ? footprint.exchange_host_bytes + footprint.hand_off_host_bytes : 0);
  }
  size_t upkeep_bytes() const { return footprint.upkeep_bytes + (on_host ? footprint.upkeep_host_bytes : 0); }
  // What a rank allocates itself, which is exact, and that with the allowances.
  size_t allocated_bytes() const {
    return weights_bytes() + cache_bytes() + workspace_bytes() + exchange_bytes() + upkeep_bytes();
  }
  size_t total_bytes() const { return allocated_bytes() + footprint.graph_bytes + driver_bytes; }
  // Page-locked, beside a GPU.
  size_t host_bytes() const {
    return on_host ? 0
                   : staging_bytes() + footprint.exchange_host_bytes + footprint.upkeep_host_bytes +
                         footprint.hand_off_host_bytes;
  }
};

// What decides the KV pool's size: the user, what is left of a share of the device, or a CPU's default.
enum class PoolRule : uint8_t { kFixed, kShare, kModest };
PoolRule pool_rule(const EngineOptions& options, bool on_host);

// Both throw Error for options that cannot work, naming them and what would. `reported` is what one rank's
// back end says: on the host that is all of it, and the plan divides it among the ranks there.
StepPlan plan_steps(const EngineOptions& options, const ModelConfig& config, const DeviceTraits& device,
                    const NodeTraits& node = {});
Plan plan_memory(const EngineOptions& options, const DeviceTraits& device, const MemoryUse& reported,
                 StepPlan steps, const Footprint& footprint, const NodeTraits& node = {});

// One line each, for the log. "weights 2.49 GiB, workspace ...", of one rank.
std::string describe_memory(const Plan& plan);
// "deepseek_v3, 61 layers; weights fp8; activations fp8; KV cache bf16".
std::string describe_formats(const ModelConfig& config, const StepPlan& steps);
// "a context of 4096 tokens", and why if the user left it open.
std::string describe_context(const EngineOptions& options, const Plan& plan);
// "16 ranks on 2 nodes: 2 attention groups of 8 ranks, 16 whole experts on each rank".
std::string describe_layout(const StepPlan& steps);
// Which exchange mode serves which steps and why, and whether steps are split.
std::string describe_exchange(const EngineOptions& options, const StepPlan& steps);

}  // namespace baleen
