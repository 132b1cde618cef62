#include <algorithm>

#include "bench/rank/projection.h"
#include "cli/commands.h"
#include "cli/plan_report.h"
#include "plan/layouts.h"

namespace baleen {
namespace {

// What each rank would run on.
struct Device {
  std::unique_ptr<Sizing> sizing;
  MemoryUse memory;  // of all of it
};

// One GPU stands for all. A CPU's threads are dealt out as serve would, since scratch depends on them.
Device find_device(const Settings& settings, const Log& log) {
  ModelOptions options = settings.model;
  const std::optional<size_t> bytes = settings.plan.device_bytes;
  if (bytes && options.device != DeviceChoice::kCpu)
    return {absent_gpu(), at_most({*bytes, *bytes}, options.memory_limit)};

  std::unique_ptr<Backend> backend;
  if (options.device != DeviceChoice::kCpu) backend = std::move(open_backends(options, {0, 1}, log).front());
  if (!backend || backend->traits().host_memory) {
    if (settings.plan.gpus)
      misuse("--gpus plans for GPUs and not for the CPU; --gpu-memory stands for one that is not here");
    options.device = DeviceChoice::kCpu;
    backend = std::move(
        open_backends(options, {0, options.engine.layout.node_size(options.engine.side)}, log).front());
  }
  const MemoryUse memory = bytes ? MemoryUse{*bytes, *bytes} : backend->memory();
  return {std::move(backend), at_most(memory, options.memory_limit)};
}

class Plans {
 public:
  Plans(const Settings& settings, const Log& log)
      : device_(find_device(settings, log)),
        model_(std::make_shared<ModelDescription>(describe_model(read_config_alone(settings.model, log)))),
        ranks_per_gpu_(device_.sizing->traits().host_memory ? 1 : settings.model.ranks_per_gpu.value_or(1)) {}

  PlanReport report(const EngineOptions& options) const {
    EngineOptions automatic = options;
    automatic.max_model_len.reset();
    Plan plan = planner(options).plan(options);
    plan.placement = first_placement(options.experts, plan.steps.experts);
    const Plan longest = options.max_model_len ? planner(options).plan(automatic) : plan;
    return {model_, device_.sizing->traits().name, options, plan, longest.fits() ? longest.max_model_len : 0};
  }
  bool has_experts() const { return model_->config.moe.has_value(); }
  void add_remedies(PlanReport& report) const {
    if (!report.plan.fits()) report.remedies = planner(report.options).remedies(report.options, report.plan);
  }

 private:
  Planner planner(const EngineOptions& options) const {
    const int sharers = std::min(ranks_per_gpu_, options.layout.node_size(options.side));
    return {.model = model_,
            .sizing = *device_.sizing,
            .memory = {device_.memory.total_bytes / sharers, device_.memory.free_bytes / sharers},
            .node = {.ranks_per_device = sharers}};
  }

  Device device_;
  SharedDescription model_;
  int ranks_per_gpu_;
};

// The options that the line would give with the layout's flags added. What it says of experts and nodes
// stands.
EngineOptions with_layout(Settings settings, const Layout& layout) {
  const auto flag = [](const char* name, int value) { return Argument{name, {std::to_string(value)}}; };
  RankFlags& flags = settings.ranks;
  flags.dp_attention.reset();  // it would give -tp another meaning
  flags.tensor_size = flag("-tp", layout.group_size);
  flags.data_size = flag("-dp", layout.groups);
  if (!flags.expert_size && !flags.expert_parallel) flags.expert_size = flag("--ep-size", layout.blocks());
  if (!flags.nodes && !flags.local_groups) flags.nodes = flag("--nnodes", layout.nodes);
  resolve_ranks(settings);
  return settings.model.engine;
}

LayoutList list_layouts(const Plans& plans, const Settings& settings) {
  const int ranks = *settings.plan.gpus;
  std::vector<PlanReport> reports;
  std::exception_ptr first_error;
  // A layout that would ignore those flags is no answer to them, and would hide a fault in the file.
  const ExpertOptions& experts = settings.model.engine.experts;
  const bool placing = plans.has_experts() && ranks > 1 &&
                       (experts.redundant.value_or(0) > 0 || experts.file || experts.rebalancing);
  for (const Layout& layout : layouts_of(ranks, usual_nodes(ranks))) {
    if (placing && layout.blocks() == 1) continue;
    try {
      PlanReport report = plans.report(with_layout(settings, layout));
      const auto same = [&](const PlanReport& other) {
        return other.plan.steps.layout() == report.plan.steps.layout();
      };
      if (std::ranges::none_of(reports, same)) reports.push_back(std::move(report));
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (reports.empty()) std::rethrow_exception(first_error);

  if (std::ranges::none_of(reports, &Plan::fits, &PlanReport::plan)) {
    PlanReport nearest =
        std::ranges::min(reports, {}, [](const PlanReport& each) { return each.plan.total_bytes(); });
    plans.add_remedies(nearest);
    return {{std::move(nearest)}};
  }
  std::erase_if(reports, [](const PlanReport& report) { return !report.plan.fits(); });
  std::ranges::stable_sort(reports, std::greater(), [](const PlanReport& report) {
    return report.plan.cache_tokens() * report.plan.steps.layout().groups;
  });
  return {std::move(reports)};
}

void run_projection(const Settings& settings, const Log& log) {
  const ProjectionOptions& options = settings.plan.projection;
  if (!options.link_bytes_per_second)
    misuse(
        "--rank-times needs --link-bandwidth: the bytes a second between a GPU and other nodes, such as "
        "50GB");
  print_report(project(read_rank_times(options.rank_times), read_config_alone(settings.model, log), options,
                       settings.plan.gpus),
               settings);
}

}  // namespace

void run_plan(Settings settings, const Log& log) {
  if (!settings.plan.projection.rank_times.empty()) return run_projection(settings, log);
  if (settings.plan.projection.link_bytes_per_second)
    misuse("--link-bandwidth is for a projection, which needs --rank-times");
  const int ranks = settings.model.engine.layout.ranks();
  if (settings.plan.gpus && settings.model.ranks_per_gpu.value_or(1) > 1)
    misuse("--gpus gives each rank a GPU, so leave --ranks-per-gpu out");
  if (!settings.lists_layouts() && settings.plan.gpus.value_or(ranks) != ranks)
    misuse("--gpus {} disagrees with a layout of {} rank{}; give one", *settings.plan.gpus, ranks,
           ranks == 1 ? "" : "s");

  const Plans plans(settings, log);
  if (settings.lists_layouts()) {
    const LayoutList list = list_layouts(plans, settings);
    print_report(list, settings);
    std::fflush(stdout);
    return require(list.layouts.front().plan.fits(), "no layout fits");
  }
  PlanReport report = plans.report(settings.model.engine);
  plans.add_remedies(report);
  print_report(report, settings);
  std::fflush(stdout);  // so that the error comes last
  require(report.plan.fits(), "{}", report.plan.shortfall);
}

}  // namespace baleen
