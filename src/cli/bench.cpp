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

}  // namespace baleen
