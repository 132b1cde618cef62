#include <nlohmann/json.hpp>

#include "bench/model_bench.h"
#include "core/units.h"

namespace baleen {
namespace {

const char* limit_of(const ModelBenchResult& result, const BenchCase& of) {
  return of.cost.read_seconds(result.ceilings) >= result.bound_seconds(of) ? "memory" : "compute";
}

}  // namespace

std::string to_table(const ModelBenchResult& result) {
  const Ceilings& ceilings = result.ceilings;
  std::string table = fmt::format(
      "{}, {} layers, {}\nCeilings: read {:.1f} GB/s, BF16 {:.4g} TFLOP/s, FP8 {:.4g} TFLOP/s\n\n",
      result.device.name, result.layers, result.numerics, ceilings.read_bytes_per_second / 1e9,
      ceilings.bf16_flops / 1e12, ceilings.fp8_flops / 1e12);
  constexpr const char* kRow = "{:<22} {:>10} {:>10} {:>6} {:>9} {:>8} {:>8} {:>9} {:>12}\n";
  table +=
      fmt::format(kRow, "", "tokens/s", "bound", "share", "bound by", "ms", "GB", "GFLOP", "experts read");
  for (const BenchCase& c : result.cases) {
    const double bound = result.bound_seconds(c);
    const auto fixed = [](double value, int digits) { return fmt::format("{:.{}f}", value, digits); };
    table += fmt::format(
        kRow,
        c.phase == "prefill" ? fmt::format("prefill, {} tokens", c.tokens)
                             : fmt::format("decode, batch {}", c.batch),
        fixed(c.tokens / c.seconds, 1), fixed(c.tokens / bound, 1), fixed(100 * bound / c.seconds, 0) + "%",
        limit_of(result, c), fixed(c.seconds * 1e3, 2), fixed(c.cost.bytes / 1e9, 2),
        fixed(c.cost.flops / 1e9, 1),
        result.experts == 0 ? "none" : fmt::format("{:.1f} of {}", c.distinct_experts, result.experts));
  }
  return table + fmt::format("\nPeak memory: {}, of {} planned\n", format_bytes(result.peak_bytes),
                             format_bytes(result.planned_bytes));
}

std::string to_json(const ModelBenchResult& result) {
  using Json = nlohmann::ordered_json;
  Json cases = Json::array();
  for (const BenchCase& c : result.cases) {
    const double bound = result.bound_seconds(c);
    cases.push_back({{"phase", c.phase},
                     {"batch", c.batch},
                     {"tokens", c.tokens},
                     {"seconds", c.seconds},
                     {"tokens_per_second", c.tokens / c.seconds},
                     {"bound_tokens_per_second", c.tokens / bound},
                     {"share_of_bound", bound / c.seconds},
                     {"bound_by", limit_of(result, c)},
                     {"bytes", c.cost.bytes},
                     {"flops", c.cost.flops},
                     {"distinct_experts", c.distinct_experts}});
  }
  const Ceilings& ceilings = result.ceilings;
  return Json{{"version", 1},
              {"device", result.device.name},
              {"numerics", result.numerics},
              {"layers", result.layers},
              {"experts", result.experts},
              {"ceilings",
               {{"read_bytes_per_second", ceilings.read_bytes_per_second},
                {"bf16_flops", ceilings.bf16_flops},
                {"fp8_flops", ceilings.fp8_flops}}},
              {"cases", cases},
              {"planned_bytes", result.planned_bytes},
              {"peak_bytes", result.peak_bytes}}
             .dump(2) +
         "\n";
}

}  // namespace baleen
