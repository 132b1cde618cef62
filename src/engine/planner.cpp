#include "engine/planner.h"

#include <algorithm>

#include "engine/agreement.h"
#include "engine/experts/upkeep.h"
#include "engine/hand_off/wharf.h"
#include "plan/allowances.h"
#include "runtime/runner.h"

namespace baleen {
namespace {

// Rank 0 has the widest slices, but another's can take more room or more scratch.
Footprint largest_footprint(const Planner& planner, const StepPlan& steps) {
  const ModelConfig& config = planner.model->config;
  const std::vector<Share> shares =
      Share::distinct(planner.model, steps.layout(), steps.experts.redundant, steps.side);
  Footprint most{.staging_bytes = Runner::staging_bytes(config, steps)};
  for (const Share& share : shares) {
    const WeightBytes weights = share.weight_bytes(planner.sizing);
    if (weights.total() > most.weights.total()) {
      most.rank = share.rank();
      most.weights = weights;
    }
    most.workspace_bytes =
        std::max(most.workspace_bytes, Runner::workspace_bytes(planner.sizing, share, steps));
    Upkeep::add_to(most, planner.sizing, share, steps);
  }
  most.add_caches(shares.front(), steps);
  Wharf::add_to(most, shares.front(), steps);

  int passes = 0;
  for (const StepShape& shape : graph_shapes(steps, planner.node.unsplit_graphs)) passes += shape.lanes();
  if (!planner.sizing.traits().host_memory) most.graph_bytes = graph_allowance(steps, passes, config);

  if (steps.layout().ranks() > 1) {
    const auto allocated = [](size_t bytes) { return round_up(bytes, Arena::kAlignment); };
    const Exchange::Bytes exchange = Exchange::measure(steps.exchange, shares.front().rank());
    most.exchange_bytes = allocated(exchange.device);
    most.exchange_host_bytes = allocated(exchange.host) + allocated(exchange.staging);
  }
  return most;
}

}  // namespace

Plan Planner::plan(const EngineOptions& options) const {
  const StepPlan steps = plan_steps(options, model->config, sizing.traits(), node);
  return plan_memory(options, sizing.traits(), memory, steps, largest_footprint(*this, steps), node);
}

// More ranks bring more memory only if each has a device of its own.
std::vector<Remedy> Planner::remedies(const EngineOptions& options, const Plan& refused) const {
  return find_remedies(options, refused, !refused.on_host && node.ranks_per_device == 1 && node.own_process,
                       [this](const EngineOptions& changed) { return plan(changed); });
}

Plan make_plan(const Node& node, const ModelConfig& config, const WeightStore& weights,
               const EngineOptions& options) {
  require(!node.backends.empty(), "a node needs a back end");
  std::vector<MemoryUse> memories;
  for (const Backend* backend : node.backends)
    memories.push_back(at_most(backend->memory(), node.memory_limit / node.ranks_per_device));
  const Planner planner{.model = std::make_shared<ModelDescription>(describe_model(config, weights)),
                        .sizing = *node.backends.front(),
                        .memory = std::ranges::min(memories, {}, &MemoryUse::free_bytes),
                        .node = {.ranks_per_device = node.ranks_per_device,
                                 .own_process = node.network == nullptr || node.network->separate_processes(),
                                 .unsplit_graphs = node.unsplit_graphs}};
  Plan plan = planner.plan(options);
  plan.placement = first_placement(options.experts, plan.steps.experts);
  if (plan.fits()) return plan;
  fail("{}.\nThe plan: {}.\n{}", plan.shortfall, describe_memory(plan),
       describe_remedies(planner.remedies(options, plan)));
}

}  // namespace baleen
