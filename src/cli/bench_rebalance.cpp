#include "cli/commands.h"
#include "cli/pretended_nodes.h"

namespace baleen {

void run_bench_rebalance(Settings settings, const Log& log) {
  ModelOptions& options = settings.model;
  if (options.node.index != 0)
    misuse("bench rebalance plays every node in one process, so --node-rank must be 0");
  if (options.engine.layout.blocks() < 2)
    misuse("bench rebalance needs expert parallelism, such as -dp 2 -ep, with --ranks-per-gpu 2 on one GPU");
  options.engine = for_rebalance_bench(options.engine, settings.rebalance);

  PretendedNodes nodes(options, log, false);
  RebalanceBenchResult result;
  nodes.run(
      options, log, [&](const Plan& plan) { check_rebalance_bench(plan, settings.rebalance); },
      [&](Engine& engine, const ModelConfig& /*config*/) {
        log.info("Loaded; timing");
        result = bench_rebalance(engine, settings.rebalance);
        result.device = nodes.device().name;
        print_report(result, settings);
      });
  if (!result.differences.empty()) {
    const AnswerDifference& first = result.differences.front();
    fail("moving the experts changed the bits: in request {}, {}", first.request, first.what);
  }
}

}  // namespace baleen
