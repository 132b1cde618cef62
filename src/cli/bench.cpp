#include "cli/commands.h"

namespace baleen {

void run_bench_model(Settings settings, const Log& log) {
  if (settings.model.engine.layout.ranks() > 1) {
    misuse(
        "bench model times one device beside its bound, so --tensor-parallel-size and --data-parallel-size "
        "must be 1; bench exchange and bench overlap time several ranks");
  }
  settings.model.engine.prefix_caching = false;
  const PreparedModel model = prepare_model(settings.model, {.enabled = false}, log);
  const ModelBenchResult result = bench_model(
      *model.backends.front(), model.config, model.plan, [&] { return load_engine(model, log); },
      settings.bench);
  print_report(result, settings);
}

void run_bench_exchange(Settings settings, const Log& /*log*/) {
  ModelOptions& options = settings.model;
  options.ranks_per_gpu = options.ranks_per_gpu.value_or(Layout::kMaxRanks);
  // The report names the device, and each case would log the same.
  const Log quiet({.level = LogLevel::kWarning, .json = settings.log.json});
  const auto open = [&](int ranks) { return open_backends(options, {0, ranks}, quiet); };
  print_report(bench_exchange(open, settings.exchange), settings);
}

void run_bench_experts(Settings settings, const Log& log) {
  print_report(bench_experts(*open_backends(settings.model, {0, 1}, log).front(), settings.experts),
               settings);
}

void run_bench_transfer(Settings settings, const Log& log) {
  print_report(bench_transfer(*open_backends(settings.model, {0, 1}, log).front(), settings.transfer),
               settings);
}

void run_bench_route(Settings settings, const Log& /*log*/) {
  print_report(bench_route(std::filesystem::read_symlink("/proc/self/exe"), settings.route), settings);
}

}  // namespace baleen
