#include <algorithm>
#include <set>
#include <tuple>

#include "engine/engine.h"
#include "runtime/runner.h"

namespace baleen {
namespace {

// Rank 0 has the widest slices, but a narrower one can need more scratch. So each kind of share is measured.
Footprint largest_footprint(Backend& backend, const ModelConfig& config, const WeightStore& weights,
                            const StepPlan& steps) {
  const Layout& layout = steps.layout();
  Footprint most;
  std::set<std::tuple<int, int, int>> shares;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    const int experts = layout.experts_of(rank, steps.exchange.rule.experts).count;
    if (!shares.emplace(layout.member_of(rank), layout.slice_of(rank), experts).second) continue;
    WeightLoader loader(backend, weights, WeightLoader::Mode::kMeasure);
    Footprint own = Runner::measure(backend, *make_model(config, loader, steps, rank), steps);
    own.weights_bytes = std::max(most.weights_bytes, loader.bytes());
    own.workspace_bytes = std::max(most.workspace_bytes, own.workspace_bytes);
    most = own;
  }
  return most;
}

}  // namespace

Plan make_plan(const Node& node, const ModelConfig& config, const WeightStore& weights,
               const EngineOptions& options) {
  require(!node.backends.empty(), "a node needs a back end");
  Backend& first = *node.backends.front();
  const NodeTraits traits{.ranks_per_device = node.ranks_per_device,
                          .own_process = node.network == nullptr || node.network->separate_processes()};
  StepPlan steps = plan_steps(options, config, first.traits(), traits);
  const Footprint footprint = largest_footprint(first, config, weights, steps);

  std::vector<MemoryUse> memories;
  for (const Backend* backend : node.backends) memories.push_back(backend->memory());
  return plan_memory(options, first.traits(), std::ranges::min(memories, {}, &MemoryUse::free_bytes),
                     std::move(steps), footprint, traits);
}

}  // namespace baleen
