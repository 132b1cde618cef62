#include "plan/expert_plan.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "ops/moe.h"
#include "placement/files.h"

namespace baleen {
namespace {

constexpr int kMostSteps = 1 << 24;
constexpr int kMostRecorderSteps = 100'000;
// What "all" means where steps cannot be summed.
constexpr int kAllPasses = 4096;
// Of a whole dump, which node 0 holds in memory: 512 MiB.
constexpr int64_t kMostRecordedCounts = 1 << 27;
// A hundred of the largest steps of all ranks together still fit a count's 32 bits.
constexpr int kLongestSample = 100;

void require_within(const char* flag, int value, int low, int high) {
  require(value >= low && value <= high, "{} must be from {} to {}, not {}", flag, low, high, value);
}

bool asks_for_placing(const ExpertOptions& options) {
  return options.redundant.value_or(0) > 0 || options.file || options.rebalancing;
}

int redundant_experts(const ExpertOptions& options, int experts, int blocks) {
  const bool from_file = !options.redundant && options.file && options.file->placement;
  const int redundant =
      from_file ? std::max(options.file->placement->width - experts, 0) : options.redundant.value_or(0);
  require_within("--ep-num-redundant-experts", redundant, 0, kMaxExperts);
  const int over = (experts + redundant) % blocks;
  require(
      over == 0 || !asks_for_placing(options),
      "{} experts and {} redundant ones{} do not divide among {} expert ranks, as placing them needs; use "
      "--ep-num-redundant-experts {}{}",
      experts, redundant, from_file ? " in " + options.file->origin : "", blocks,
      redundant >= over ? fmt::format("{} or ", redundant - over) : "", redundant - over + blocks);
  return redundant;
}

RebalanceOptions checked(RebalanceOptions options) {
  require_within("--eplb-rebalance-num-iterations", options.interval_steps, 1, kMostSteps);
  options.window_steps = options.window_steps.value_or(options.interval_steps);
  require_within("window_size in --eplb-config", *options.window_steps, 1, kMostSteps);
  require_within("--eplb-rebalance-layers-per-chunk", options.layers_per_chunk.value_or(1), 1, kMostSteps);
  return options;
}

int recorder_steps(const ExpertPlan& plan, int ranks, int asked) {
  const bool all = asked == ExpertOptions::kAllSteps;
  require(all || (asked >= 1 && asked <= kMostRecorderSteps),
          "--expert-distribution-recorder-buffer-size must be -1, or from 1 to {}, not {}",
          kMostRecorderSteps, asked);
  if (all && !plan.records_slots()) return 0;
  const int64_t each =
      int64_t{plan.layers.count} * (plan.records_slots() ? ranks * plan.target.slots : plan.experts);
  return static_cast<int>(std::clamp<int64_t>(kMostRecordedCounts / each, 1, all ? kAllPasses : asked));
}

template <class T>
Grid<T> own_rows(Grid<T> grid, const ExpertPlan& plan, const std::string& origin) {
  const int layers = plan.layers.end();
  require(grid.layers >= layers && grid.layers <= layers + plan.spare_rows,
          "{} has {} rows, and the model needs one for each of its {} layers, dense ones too", origin,
          grid.layers, layers);
  grid.layers = layers;
  grid.cells.resize(static_cast<size_t>(layers) * grid.width);
  return grid;
}

template <class Choice>
Placement same_in_every_layer(const ExpertPlan& plan, const Choice& expert_at) {
  auto placement = Placement::filled(plan.layers.end(), plan.target.slots);
  for (size_t cell = 0; cell < placement.cells.size(); ++cell) {
    const auto slot = static_cast<int>(cell % plan.target.slots);
    placement.cells[cell] = ExpertId{expert_at(slot / plan.slots_per_block(), slot % plan.slots_per_block())};
  }
  return placement;
}

Counts with_load_in_moe_layers(Counts counts, const ExpertPlan& plan) {
  for (int layer = 0; layer < plan.layers.first; ++layer) std::ranges::fill(counts[layer], 0);
  return counts;
}

}  // namespace

ExpertPlan plan_experts(const ExpertOptions& options, const ModelConfig& config, const Layout& layout) {
  if (!config.moe) {
    require(!options.recorder, "--expert-distribution-recorder-mode needs a model with experts");
    return {};
  }
  const RoutingRule& rule = config.moe->rule;
  const int blocks = layout.blocks();
  const int nodes = layout.has_sides() ? layout.ffn_nodes : layout.nodes;
  ExpertPlan plan{.layers = {config.dense_layers, config.layers - config.dense_layers},
                  .spare_rows = config.cut_layers + config.draft_layers,
                  .experts = rule.experts,
                  .choice = options.choice,
                  .counted = options.counted && config.layers > config.dense_layers,
                  .recorder = options.recorder,
                  .sample_steps = kLongestSample};
  plan.redundant = blocks > 1 ? redundant_experts(options, rule.experts, blocks) : 0;
  plan.target = {.blocks = blocks,
                 .slots = round_up(rule.experts + plan.redundant, blocks),
                 .nodes = blocks % nodes == 0 ? nodes : 1,
                 .groups = options.keep_groups_on_nodes ? rule.groups : 1};
  if (options.recorder) plan.recorder_steps = recorder_steps(plan, layout.ranks(), options.recorder_steps);
  if (options.rebalancing) {
    const RebalanceOptions rebalancing = checked(*options.rebalancing);
    plan.sample_steps =
        std::min({kLongestSample, rebalancing.interval_steps, rebalancing.window_steps.value_or(1)});
    if (blocks > 1) plan.rebalancing = rebalancing;
  }
  return plan;
}

Placement fitted_placement(Placement placement, const ExpertPlan& plan, const std::string& origin) {
  placement = own_rows(std::move(placement), plan, origin);
  check_placement(placement, plan.layers.first, plan.experts, plan.target.slots, origin);
  // Nothing reads the rows of dense layers, which may hold anything.
  for (int layer = 0; layer < plan.layers.first; ++layer)
    std::ranges::copy(trivial_placement(1, plan.experts, plan.target.slots).cells, placement[layer].begin());
  return placement;
}

Placement first_placement(const ExpertOptions& options, const ExpertPlan& plan) {
  if (plan.experts == 0) return {};
  const int blocks = plan.target.blocks;
  const int layers = plan.layers.end();
  if (options.file && blocks > 1) {
    const ExpertFile& file = *options.file;
    if (file.placement) return fitted_placement(*file.placement, plan, file.origin);
    const Counts counts = own_rows(file.counts.value_or(Counts{}), plan, file.origin);
    require(counts.width == plan.experts, "{} has counts for {} experts in a layer, and the model has {}",
            file.origin, counts.width, plan.experts);
    return balance(with_load_in_moe_layers(counts, plan), plan.target);
  }
  if (options.first == FirstPlacement::kRoundRobin) {
    // Each further round is shifted by one, so that a replica goes to another block than its expert did.
    return same_in_every_layer(plan, [&](int block, int index) {
      const int turn = index * blocks + block;
      if (turn >= plan.experts && plan.redundant == 0) return -1;
      return (turn + (plan.experts % blocks == 0 ? turn / plan.experts : 0)) % plan.experts;
    });
  }
  if (plan.redundant == 0) {
    return same_in_every_layer(plan, [&](int block, int index) {
      const Range own = even_part(plan.experts, blocks, block);
      return index < own.count ? own.first + index : -1;
    });
  }
  if (options.first == FirstPlacement::kTrivial)
    return trivial_placement(layers, plan.experts, plan.target.slots);
  // Unlike the trivial placement, this keeps groups on their nodes, so the first rebalance has less to undo.
  const Placement even = balance(Counts::filled(1, plan.experts, 1), plan.target);
  return same_in_every_layer(plan, [&](int block, int index) {
    return static_cast<int>(even[0][block * plan.slots_per_block() + index]);
  });
}

std::vector<ExpertId> draft_placement(const ExpertPlan& plan) {
  std::vector<ExpertId> cells = first_placement({}, plan).cells;
  cells.resize(plan.target.slots);
  return cells;
}

std::string describe_experts(const ExpertOptions& options, const ExpertPlan& plan) {
  std::vector<std::string> parts;
  if (plan.target.blocks == 1 && asks_for_placing(options)) {
    parts.emplace_back(plan.experts == 0
                           ? "the model has none, so placing and rebalancing them has no effect"
                           : "without expert parallelism, placing and rebalancing them has no effect");
  } else if (options.file) {
    parts.push_back(fmt::format("{} {}",
                                options.file->placement ? "placed as in" : "balanced for the load in",
                                options.file->origin));
  }
  if (plan.redundant > 0) {
    parts.push_back(fmt::format("{} redundant, with a {} choice of replica", plan.redundant,
                                plan.choice == ReplicaChoice::kStatic ? "static" : "dynamic"));
  }
  if (const auto& rebalancing = plan.rebalancing) {
    parts.push_back(fmt::format("rebalanced every {} steps for the load of the last {}",
                                rebalancing->interval_steps, rebalancing->window_steps.value_or(0)));
  }
  if (plan.recorder) {
    parts.push_back(plan.recorder_steps == 0
                        ? "the recorder keeps the sum of all steps"
                        : fmt::format("the recorder keeps the last {} steps", plan.recorder_steps));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace baleen
