#include <nlohmann/json.hpp>

#include "bench/rebalance_bench.h"
#include "core/units.h"

namespace baleen {

std::string to_table(const RebalanceBenchResult& result) {
  std::string table =
      fmt::format("{}, {} layers, {}\n{}\nA batch of {} decoding in each group ({})\n", result.device,
                  result.layers, result.numerics, result.layout, result.batch, describe(result.kind));
  if (const auto& cost = result.recorder) {
    table += fmt::format("\nRecording, in {} pairs of {} steps:\n", cost->pairs, cost->steps);
    table += fmt::format("  a step takes {:.3f} ms with nothing counted, and {:.3f} ms recorded\n",
                         cost->off_seconds * 1e3, cost->on_seconds * 1e3);
    table +=
        fmt::format("  recording adds {:+.2f}%{}\n", 100 * cost->overhead,
                    cost->noise ? fmt::format(", with a standard error of {:.2f}%", 100 * *cost->noise) : "");
  }
  const MoveCost& move = result.move;
  table += fmt::format("\nMoving {} experts, {}, in {:.2f} s and {} steps:\n", move.experts,
                       format_bytes(move.bytes), move.seconds, move.steps);
  table += fmt::format("  {:<8} {:>11} {:>12} {:>17}\n", "", "median, ms", "slowest, ms", "slowest / usual");
  const auto row = [&](const char* name, const StepTimes& times) {
    table += fmt::format("  {:<8} {:>11.3f} {:>12.3f} {:>17.2f}\n", name, times.median_seconds * 1e3,
                         times.slowest_seconds * 1e3, times.slowest_seconds / move.usual_seconds());
  };
  row("moving", move.moving);
  row("still", move.still);
  return table + fmt::format("\n{} tokens from before, during and after the move {}\n",
                             result.compared_tokens,
                             result.differences.empty() ? "have the bits of a run without it"
                                                        : "DIFFER from those of a run without it");
}

std::string to_json(const RebalanceBenchResult& result) {
  using Json = nlohmann::ordered_json;
  Json recorder;
  if (const auto& cost = result.recorder) {
    recorder = {{"pairs", cost->pairs},
                {"steps", cost->steps},
                {"off_seconds", cost->off_seconds},
                {"on_seconds", cost->on_seconds},
                {"overhead", cost->overhead},
                {"overhead_error", cost->noise ? Json(*cost->noise) : Json()}};
  }
  const MoveCost& move = result.move;
  return Json{{"version", 1},
              {"device", result.device},
              {"numerics", result.numerics},
              {"layout", result.layout},
              {"layers", result.layers},
              {"batch_size", result.batch},
              {"steps", describe(result.kind)},
              {"recorder", recorder},
              {"move",
               {{"experts", move.experts},
                {"bytes", move.bytes},
                {"seconds", move.seconds},
                {"steps", move.steps},
                {"median_step_seconds", move.moving.median_seconds},
                {"slowest_step_seconds", move.moving.slowest_seconds},
                {"still_median_step_seconds", move.still.median_seconds},
                {"still_slowest_step_seconds", move.still.slowest_seconds},
                {"slowest_over_usual", move.moving.slowest_seconds / move.usual_seconds()}}},
              {"same_bits", result.differences.empty()},
              {"compared_tokens", result.compared_tokens}}
      .dump(2);
}

}  // namespace baleen
