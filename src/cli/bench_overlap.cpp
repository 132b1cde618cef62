#include "cli/commands.h"
#include "cli/pretended_nodes.h"

namespace baleen {

void run_bench_overlap(Settings settings, const Log& log) {
  ModelOptions& options = settings.model;
  Layout& layout = options.engine.layout;
  if (options.node.index != 0)
    misuse("bench overlap plays every node in one process, so --node-rank must be 0");
  if (!settings.ranks.nodes && !settings.ranks.local_groups) layout.nodes = 2;
  if (layout.nodes < 2 || layout.ranks() % layout.nodes != 0) {
    misuse(
        "bench overlap needs ranks for two nodes or more, such as -dp 2 -ep, with --ranks-per-gpu 2 on one "
        "GPU");
  }

  PretendedNodes nodes(options, log, true);
  options.engine = for_overlap_bench(options.engine, settings.overlap, nodes.device());
  OverlapBenchResult result;
  nodes.run(
      options, log, [&](const Plan& plan) { check_overlap_bench(plan, settings.overlap); },
      [&](Engine& engine, const ModelConfig& config) {
        log.info("Loaded; comparing bits, and then timing");
        result = bench_overlap(
            engine, config, [&](const LinkDelay& delay) { nodes.set_delay(delay); }, settings.overlap);
        result.device = nodes.device().name;
        print_report(result, settings);
      });
  if (!result.differences.empty()) {
    const AnswerDifference& first = result.differences.front();
    fail("overlap changed the bits: in request {}, {}", first.request, first.what);
  }
}

}  // namespace baleen
