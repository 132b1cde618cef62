#include "cli/commands.h"

namespace baleen {

void run_bench_model(Settings settings, const Log& log) {
  settings.model.engine.prefix_caching = false;
  const PreparedModel model = prepare_model(settings.model, {.enabled = false}, log);
  const ModelBenchResult result = bench_model(
      *model.backend, model.config, model.plan, [&] { return load_engine(model, log); }, settings.bench);
  const std::string report = settings.json ? to_json(result) : to_table(result);
  fmt::print("{}{}", report, report.ends_with('\n') ? "" : "\n");
}

}  // namespace baleen
