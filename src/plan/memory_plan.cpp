#include <algorithm>
#include <limits>

#include "core/error.h"
#include "core/units.h"
#include "plan/plan.h"

namespace baleen {
namespace {

constexpr size_t kHostPoolBytes = 2 * kGiB;
constexpr double kDefaultDeviceShare = 0.9;
// Ranks on one GPU share the driver and its code, but each has graphs of its own.
constexpr size_t kDeviceReserveBytes = kGiB;
constexpr size_t kSmallestReserveBytes = 128 * kMiB;
// Kernels number the pool's tokens with 32-bit integers.
constexpr int64_t kMaxPoolTokens = std::numeric_limits<int32_t>::max() / 2;

size_t minus(size_t a, size_t b) { return a > b ? a - b : 0; }

size_t share_of(const MemoryUse& memory, const char* flag, double share) {
  require(share > 0 && share <= 1, "{} must be above 0 and at most 1, not {}", flag, share);
  return static_cast<size_t>(share * static_cast<double>(memory.total_bytes));
}

// The pool's size in tokens. `plan` has no pool yet, and `room` is the free memory that it leaves. `sharers`
// ranks divide the host's memory, of which `memory` is one's share.
int64_t pool_tokens(const EngineOptions& options, const DeviceTraits& device, const MemoryUse& memory,
                    const Plan& plan, size_t room, size_t sharers) {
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
  if (device.host_memory) room = minus(room, std::min(room / 2, std::max(kGiB / sharers, room / 10)));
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
  return std::min(fillable, tokens_in(std::min(kHostPoolBytes / sharers, room)));
}

}  // namespace

Plan plan_memory(const EngineOptions& options, const DeviceTraits& device, const MemoryUse& reported,
                 StepPlan steps, const Footprint& footprint, const NodeTraits& node) {
  const Layout layout = steps.layout();
  const size_t sharers = !device.host_memory ? 1 : node.own_process ? layout.node_size() : layout.ranks();
  const MemoryUse memory{reported.total_bytes / sharers, reported.free_bytes / sharers};
  const size_t neighbours = device.host_memory ? sharers : node.ranks_per_device;
  const std::string place =
      fmt::format("{}, which has {} free{}", device.name, format_bytes(memory.free_bytes),
                  neighbours > 1 ? fmt::format(" for each of its {} ranks", neighbours) : "");
  Plan plan{.steps = std::move(steps),
            .footprint = footprint,
            .on_host = device.host_memory,
            .reserve_bytes =
                device.host_memory ? 0 : std::max(kDeviceReserveBytes / neighbours, kSmallestReserveBytes)};
  const int page_size = plan.steps.page_size;
  require(plan.total_bytes() < memory.free_bytes, "the model does not fit on {}: {}", place,
          describe_memory(plan));
  const size_t room = memory.free_bytes - plan.total_bytes();

  const int64_t tokens = pool_tokens(options, device, memory, plan, room, sharers);
  plan.page_count = static_cast<int>(std::clamp<int64_t>(tokens, 0, kMaxPoolTokens) / page_size);
  require(plan.cache_bytes() <= room,
          "the KV pool does not fit on {}: {}. --kv-cache-memory-bytes {} would fit", place,
          describe_memory(plan), room);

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

}  // namespace baleen
