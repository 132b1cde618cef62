#include "bench/rank/mirror.h"
#include "bench/rank/rank_bench.h"
#include "cli/commands.h"

namespace baleen {

void run_bench_rank(Settings settings, const Log& log) {
  ModelOptions& options = settings.model;
  Layout& layout = options.engine.layout;
  if (layout.groups < 2 || layout.group_size > 1 || layout.expert_slices > 1 || layout.has_sides())
    misuse("bench rank plays a rank with whole experts and attention of its own, as in -dp 32 -ep");
  layout.nodes = 1;
  options.dummy_weights = true;

  Backends backends = open_backends(options, {0, 1}, log);
  auto mirrored = std::make_unique<Mirror>(std::move(backends.front()));
  Mirror& mirror = *mirrored;
  backends.front() = std::move(mirrored);
  backends = profiled(std::move(backends), options, 0);
  Backend& backend = *backends.front();

  ModelFiles model;
  Plan plan;
  const auto make = [&](const ModelConfig& config, const WeightStore& weights) {
    plan = plan_rank_bench(backend, config, weights, options.engine, settings.rank);
  };
  read_model(options, {.enabled = false}, log, make, model);
  make(model.config, *model.weights);
  log_plan(options, model.config, backend.traits(), plan, log);
  print_report(bench_rank(backend, mirror, model.config, *model.weights, plan, settings.rank), settings);
}

}  // namespace baleen
