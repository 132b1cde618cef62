#include <algorithm>
#include <limits>

#include "core/error.h"
#include "core/units.h"
#include "plan/plan.h"

namespace baleen {
namespace {

constexpr size_t kHostPoolBytes = 2 * kGiB;
constexpr double kDefaultDeviceShare = 0.9;
constexpr size_t kDeviceReserveBytes = kGiB;
// Kernels number the pool's tokens with 32-bit integers.
constexpr int64_t kMaxPoolTokens = std::numeric_limits<int32_t>::max() / 2;

size_t minus(size_t a, size_t b) { return a > b ? a - b : 0; }

size_t share_of(const MemoryUse& memory, const char* flag, double share) {
  require(share > 0 && share <= 1, "{} must be above 0 and at most 1, not {}", flag, share);
  return static_cast<size_t>(share * static_cast<double>(memory.total_bytes));
}

// The pool's size in tokens. `plan` has no pool yet, and `room` is the free memory that it leaves.
int64_t pool_tokens(const EngineOptions& options, const DeviceTraits& device, const MemoryUse& memory,
                    const Plan& plan, size_t room) {
  require(!options.kv_cache_bytes || !options.kv_cache_tokens,
          "--kv-cache-memory-bytes and --max-total-tokens both fix the KV pool's size; give one");
  require(!options.memory_utilization || !options.static_fraction,
          "--gpu-memory-utilization and --mem-fraction-static both set a share of memory; give one");
  const auto tokens_in = [&](size_t bytes) {
    return static_cast<int64_t>(bytes / plan.footprint.cache_bytes_per_token);
  };

  if (options.kv_cache_tokens) return *options.kv_cache_tokens;
  if (options.kv_cache_bytes) return tokens_in(*options.kv_cache_bytes);
  // A host grants pages only when they are touched, so a pool that took all that is free would start and be
  // killed later.
  if (device.host_memory) room = minus(room, std::min(room / 2, std::max(kGiB, room / 10)));
  if (options.static_fraction) {
    const size_t share = share_of(memory, "--mem-fraction-static", *options.static_fraction);
    return tokens_in(std::min(room, minus(share, plan.footprint.weights_bytes)));
  }
  if (options.memory_utilization || !device.host_memory) {
    const size_t share = share_of(memory, "--gpu-memory-utilization",
                                  options.memory_utilization.value_or(kDefaultDeviceShare));
    return tokens_in(std::min(room, minus(share, plan.total_bytes())));
  }
  // The host has other work to do: take a modest pool, and no more than the running requests could fill.
  const int64_t fillable =
      int64_t{plan.steps.max_running} * round_up(plan.steps.max_context, plan.steps.page_size);
  return std::min(fillable, tokens_in(std::min(kHostPoolBytes, room)));
}

}  // namespace

Plan plan_memory(const EngineOptions& options, const DeviceTraits& device, const MemoryUse& memory,
                 StepPlan steps, const Footprint& footprint) {
  Plan plan{.steps = std::move(steps),
            .footprint = footprint,
            .reserve_bytes = device.host_memory ? 0 : kDeviceReserveBytes};
  const int page_size = plan.steps.page_size;
  require(plan.total_bytes() < memory.free_bytes, "the model does not fit on {}, which has {} free: {}",
          device.name, format_bytes(memory.free_bytes), describe_memory(plan));
  const size_t room = memory.free_bytes - plan.total_bytes();

  const int64_t tokens = pool_tokens(options, device, memory, plan, room);
  plan.page_count = static_cast<int>(std::clamp<int64_t>(tokens, 0, kMaxPoolTokens) / page_size);
  require(plan.cache_bytes() <= room,
          "the KV pool does not fit on {}, which has {} free: {}. --kv-cache-memory-bytes {} would fit",
          device.name, format_bytes(memory.free_bytes), describe_memory(plan), room);

  const int wanted = options.max_model_len.value_or(1);
  require(plan.cache_tokens() >= wanted,
          "the KV pool is too small for a context of {} tokens: {}. Give --kv-cache-memory-bytes {} or more "
          "({} is "
          "free for it){}",
          wanted, describe_memory(plan), round_up(wanted, page_size) * footprint.cache_bytes_per_token,
          format_bytes(room),
          plan.page_count > 0 ? fmt::format(", or --max-model-len {}", plan.cache_tokens()) : "");
  plan.max_model_len = static_cast<int>(std::min<int64_t>(plan.steps.max_context, plan.cache_tokens()));
  return plan;
}

std::string describe_memory(const Plan& plan) {
  const Footprint& f = plan.footprint;
  return fmt::format("weights {}, workspace {}, page tables {}, KV pool {} ({} tokens){}, in all {}",
                     format_bytes(f.weights_bytes), format_bytes(f.workspace_bytes),
                     format_bytes(f.page_table_bytes), format_bytes(plan.cache_bytes()), plan.cache_tokens(),
                     plan.reserve_bytes > 0 ? ", driver and graphs " + format_bytes(plan.reserve_bytes) : "",
                     format_bytes(plan.total_bytes()));
}

}  // namespace baleen
