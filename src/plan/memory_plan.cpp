#include <algorithm>
#include <limits>
#include <ranges>

#include "core/error.h"
#include "ops/arena.h"
#include "plan/allowances.h"
#include "plan/plan.h"

namespace baleen {
namespace {

constexpr size_t kHostPoolBytes = 2 * kGiB;
// Kernels number the pool's tokens with 32-bit integers.
constexpr int kMaxPoolTokens = std::numeric_limits<int32_t>::max() / 2;

// The host keeps a record of each page, which no plan counts.
constexpr int kMostChosenPages = 1 << 22;

size_t minus(size_t a, size_t b) { return a > b ? a - b : 0; }

// The largest of 1 to `most` that passes, or 0. None may pass after one has failed.
template <class Test>
int largest(int most, const Test& passes) {
  const auto candidates = std::views::iota(1, most + 1);
  return static_cast<int>(std::ranges::partition_point(candidates, passes) - candidates.begin());
}

void check_options(const EngineOptions& options) {
  require(!options.kv_cache_bytes || !options.kv_cache_tokens,
          "--kv-cache-memory-bytes and --max-total-tokens both fix the KV pool's size; give one");
  require(!options.memory_utilization || !options.static_fraction,
          "--gpu-memory-utilization and --mem-fraction-static both set a share of memory; give one");
  const double share = options.static_fraction.value_or(options.memory_utilization.value_or(1));
  require(share > 0 && share <= 1, "{} must be above 0 and at most 1, not {}", share_flag(options), share);
}

// Gives a plan its pool, for one context after another.
class Fitter {
 public:
  // `sharers` ranks divide the host's memory, of which the plan has one's share.
  Fitter(const EngineOptions& options, size_t sharers, Plan& plan)
      : options_(options), sharers_(sharers), rule_(pool_rule(options, plan.on_host)), plan_(plan) {}

  // Where it does not fit, the plan is left with the pool that was asked for or that the context needs.
  bool fit(int context) {
    plan_.max_model_len = context;
    const size_t rest = plan_.total_bytes() - plan_.cache_bytes();
    plan_.budget_bytes = budget(rest);
    if (!plan_.steps.attends()) return plan_.fits();
    const int page_size = plan_.steps.page_size;
    const int needed = ceil_div(context, page_size);
    if (options_.kv_cache_tokens) {
      plan_.page_count =
          static_cast<int>(std::clamp<int64_t>(*options_.kv_cache_tokens, 0, kMaxPoolTokens) / page_size);
    } else if (options_.kv_cache_bytes) {
      plan_.page_count = pages_within(*options_.kv_cache_bytes);
    } else {
      int64_t pages =
          std::max(needed, std::min(kMostChosenPages, pages_within(minus(plan_.budget_bytes, rest))));
      // The host has other work to do: take no more than the running requests could fill.
      if (rule_ == PoolRule::kModest) pages = std::min(pages, int64_t{plan_.steps.max_running} * needed);
      plan_.page_count = static_cast<int>(pages);
    }
    return plan_.fits();
  }

  std::string describe_budget() const {
    if (plan_.budget_bytes == plan_.memory.free_bytes) return "is free";
    if (rule_ == PoolRule::kModest) return "is the default on a CPU";
    return fmt::format("is allowed by {} {}", share_flag(options_), share_asked(options_));
  }

 private:
  int pages_within(size_t bytes) const {
    const int page_size = plan_.steps.page_size;
    return largest(kMaxPoolTokens / page_size, [&](int pages) {
      return plan_.footprint.cache_bytes(int64_t{pages} * page_size) <= bytes;
    });
  }

  // `rest` is everything but the cache.
  size_t budget(size_t rest) const {
    size_t most = plan_.memory.free_bytes;
    if (rule_ == PoolRule::kFixed) return most;
    // A host grants pages only when they are touched, so a pool that took all that is free would start and be
    // killed later.
    const size_t room = minus(most, rest);
    if (plan_.on_host) most -= std::min(room / 2, std::max(kGiB / sharers_, room / 10));
    if (rule_ == PoolRule::kModest)
      return std::min(most, rest + plan_.footprint.request_cache_bytes + kHostPoolBytes / sharers_);
    const auto share =
        static_cast<size_t>(share_asked(options_) * static_cast<double>(plan_.memory.total_bytes));
    return std::min(most, options_.static_fraction ? share + rest - plan_.weights_bytes() : share);
  }

  const EngineOptions& options_;
  size_t sharers_;
  PoolRule rule_;
  Plan& plan_;
};

}  // namespace

size_t PoolPart::bytes(int64_t tokens) const {
  return round_up(page_bytes * ceil_div(tokens, page_size), Arena::kAlignment);
}

void Footprint::add_caches(const Share& share, const StepPlan& steps) {
  if (!steps.attends()) return;
  for (const CacheSpec& cache : share.model().caches) {
    const size_t page_bytes = steps.page_bytes(share, cache);
    if (cache.window == 0) {
      pool.push_back({page_bytes, steps.page_size});
    } else {
      request_cache_bytes += round_up(page_bytes * steps.paged(cache, 0).page_count, Arena::kAlignment);
    }
  }
}

size_t Footprint::cache_bytes(int64_t tokens) const {
  size_t bytes = request_cache_bytes;
  for (const PoolPart& part : pool) bytes += part.bytes(tokens);
  return bytes;
}

size_t Plan::page_table_bytes() const {
  size_t pages = static_cast<size_t>(steps.max_running) * ceil_div(max_model_len, steps.page_size);
  for (const Window& window : steps.windows) pages += window.page_count;
  return round_up(sizeof(PageId) * pages, Arena::kAlignment);
}

PoolRule pool_rule(const EngineOptions& options, bool on_host) {
  if (options.kv_cache_bytes || options.kv_cache_tokens) return PoolRule::kFixed;
  return on_host && !options.memory_utilization && !options.static_fraction ? PoolRule::kModest
                                                                            : PoolRule::kShare;
}

Plan plan_memory(const EngineOptions& options, const DeviceTraits& device, const MemoryUse& reported,
                 StepPlan steps, const Footprint& footprint, const NodeTraits& node) {
  check_options(options);
  const Layout layout = steps.layout();
  const size_t sharers = !device.host_memory ? 1
                         : node.own_process  ? layout.node_size(steps.side)
                                             : layout.ranks();
  const size_t neighbours = device.host_memory ? sharers : node.ranks_per_device;
  // The allowance counts the context, so it must not be counted as someone else's too.
  const size_t held = device.host_memory ? 0 : kContextBytes / neighbours;
  Plan plan{.steps = std::move(steps),
            .footprint = footprint,
            .on_host = device.host_memory,
            .memory = {reported.total_bytes / sharers,
                       std::min(reported.total_bytes, reported.free_bytes + held) / sharers}};
  if (!plan.on_host) plan.driver_bytes = driver_allowance(plan.steps, node);

  Fitter fitter(options, sharers, plan);
  const int most = plan.steps.max_context;
  if (fitter.fit(most)) return plan;
  if (most > 0 && !options.max_model_len && fitter.fit(1)) {
    fitter.fit(largest(most, [&](int context) { return fitter.fit(context); }));
    return plan;
  }

  if (plan.total_bytes() <= plan.budget_bytes) {
    plan.shortfall = fmt::format("the KV pool is too small for a context of {} tokens: it holds {}",
                                 plan.max_model_len, plan.cache_tokens());
    return plan;
  }
  const bool model_fits = plan.total_bytes() - plan.cache_bytes() <= plan.budget_bytes;
  plan.shortfall = fmt::format(
      "{} does not fit on {}: {} needed, and {} {}{}",
      !model_fits ? (layout.has_sides() ? fmt::format("the {} side", name_of(plan.steps.side)) : "the model")
      : pool_rule(options, plan.on_host) == PoolRule::kFixed || !options.max_model_len
          ? "the KV cache"
          : fmt::format("a context of {} tokens", plan.max_model_len),
      device.name, format_bytes(plan.total_bytes()), format_bytes(plan.budget_bytes),
      fitter.describe_budget(), neighbours > 1 ? fmt::format(" for each of its {} ranks", neighbours) : "");
  return plan;
}

}  // namespace baleen
