#include <nlohmann/json.hpp>

#include "bench/kernels/kernels_bench.h"
#include "core/error.h"

namespace baleen {

std::string to_table(const KernelsBenchResult& result) {
  const Ceilings& ceilings = result.ceilings;
  std::string table =
      fmt::format("{} ({} kernels)\nCeilings: read {:.1f} GB/s, BF16 {:.4g} TFLOP/s, FP8 {:.4g} TFLOP/s\n\n",
                  result.device.name, result.device.kernels, ceilings.read_bytes_per_second / 1e9,
                  ceilings.bf16_flops / 1e12, ceilings.fp8_flops / 1e12);
  constexpr const char* kRow = "{:<8} {:<8} {:<32} {:>6} {:>9} {:>9} {:>6} {:>9} {:>8}{}\n";
  table += fmt::format(kRow, "", "", "", "rows", "us", "bound", "share", "cuBLASLt", "error", "");
  const auto micro = [](double seconds) { return fmt::format("{:.1f}", seconds * 1e6); };
  for (const KernelCase& c : result.cases) {
    const double bound = c.bound_seconds(ceilings);
    table += fmt::format(kRow, c.model, c.operation, c.shape, c.rows == 0 ? "token" : std::to_string(c.rows),
                         micro(c.seconds), micro(bound), fmt::format("{:.0f}%", 100 * bound / c.seconds),
                         c.library_seconds ? micro(*c.library_seconds) : "", fmt::format("{:.1e}", c.error),
                         c.right() ? "" : "  WRONG");
  }
  return table;
}

std::string to_json(const KernelsBenchResult& result) {
  using Json = nlohmann::ordered_json;
  const Ceilings& ceilings = result.ceilings;
  Json cases = Json::array();
  for (const KernelCase& c : result.cases) {
    cases.push_back({{"model", c.model},
                     {"operation", c.operation},
                     {"shape", c.shape},
                     {"rows", c.rows},
                     {"seconds", c.seconds},
                     {"bytes", c.bytes},
                     {"flops", c.flops},
                     {"bound_seconds", c.bound_seconds(ceilings)},
                     {"cublaslt_seconds", c.library_seconds ? Json(*c.library_seconds) : Json()},
                     {"error", c.error},
                     {"right", c.right()}});
  }
  return Json{{"version", 1},
              {"device", result.device.name},
              {"kernels", result.device.kernels},
              {"ceilings",
               {{"read_bytes_per_second", ceilings.read_bytes_per_second},
                {"bf16_flops", ceilings.bf16_flops},
                {"fp8_flops", ceilings.fp8_flops}}},
              {"cases", cases}}
      .dump(2);
}

}  // namespace baleen
