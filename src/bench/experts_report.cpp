#include <nlohmann/json.hpp>

#include "bench/experts_bench.h"
#include "core/error.h"

namespace baleen {
namespace {

double rows_per_expert(const ExpertsCase& of, const ExpertsBenchOptions& options) {
  return static_cast<double>(of.tokens) * options.picks / options.experts;
}

std::string_view bound_by(const ExpertsCase& of) {
  return of.read_seconds >= of.arithmetic_seconds ? "reading" : "arithmetic";
}

}  // namespace

std::string to_table(const ExpertsBenchResult& result) {
  const ExpertsBenchOptions& options = result.options;
  const Ceilings& ceilings = result.ceilings;
  std::string table = fmt::format(
      "{}, hidden size {}, {} picks of {} experts\n"
      "Ceilings: {:.1f} GB/s, {:.2f} TFLOP/s in BF16 and {:.2f} in 8 bits\n\n",
      result.device.name, options.hidden, options.picks, options.experts,
      ceilings.read_bytes_per_second / 1e9, ceilings.bf16_flops / 1e12, ceilings.fp8_flops / 1e12);
  constexpr const char* kRow = "{:<6} {:>6} {:>7} {:>12} {:>10} {:>8} {:>8} {:>9}  {}\n";
  table +=
      fmt::format(kRow, "", "width", "tokens", "rows/expert", "us", "GB/s", "TFLOP/s", "of bound", "set by");
  const auto fixed = [](double value, int digits) { return fmt::format("{:.{}f}", value, digits); };
  for (const ExpertsCase& c : result.cases) {
    table += fmt::format(kRow, name_of(c.format), c.width, c.tokens, fixed(rows_per_expert(c, options), 2),
                         fixed(c.seconds * 1e6, 1), fixed(c.weight_bytes / c.seconds / 1e9, 1),
                         fixed(c.flops / c.seconds / 1e12, 2), fixed(100 * c.share_of_bound(), 0) + "%",
                         bound_by(c));
  }
  return table;
}

std::string to_json(const ExpertsBenchResult& result) {
  using Json = nlohmann::ordered_json;
  const ExpertsBenchOptions& options = result.options;
  Json cases = Json::array();
  for (const ExpertsCase& c : result.cases) {
    cases.push_back({{"format", name_of(c.format)},
                     {"width", c.width},
                     {"tokens", c.tokens},
                     {"rows_per_expert", rows_per_expert(c, options)},
                     {"seconds", c.seconds},
                     {"weight_bytes", c.weight_bytes},
                     {"flops", c.flops},
                     {"read_seconds", c.read_seconds},
                     {"arithmetic_seconds", c.arithmetic_seconds},
                     {"share_of_bound", c.share_of_bound()},
                     {"bound_by", bound_by(c)}});
  }
  return Json{{"version", 1},
              {"device", result.device.name},
              {"hidden", options.hidden},
              {"experts", options.experts},
              {"picks", options.picks},
              {"ceilings",
               {{"read_bytes_per_second", result.ceilings.read_bytes_per_second},
                {"bf16_flops", result.ceilings.bf16_flops},
                {"fp8_flops", result.ceilings.fp8_flops}}},
              {"cases", cases}}
             .dump(2) +
         "\n";
}

}  // namespace baleen
