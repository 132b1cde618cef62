#include <nlohmann/json.hpp>

#include "bench/exchange_bench.h"
#include "core/error.h"

namespace baleen {
namespace {

double times_the_copy(const ExchangeCase& of) {
  return (of.dispatch_seconds + of.combine_seconds) / of.copy_seconds;
}

std::optional<double> wire_over_rows(const ExchangeCase& of) {
  if (of.crossing_bytes == 0) return std::nullopt;
  return static_cast<double>(of.wire_bytes) / static_cast<double>(of.crossing_bytes);
}

double share_of_layer(const ChecksCase& of) { return 1 - of.unchecked_seconds / of.checked_seconds; }

std::string_view token_dtype(const ExchangeBenchResult& result) {
  return name_of(result.options.fp8 ? DType::kFp8 : result.device.activation_dtype);
}

}  // namespace

std::string to_table(const ExchangeBenchResult& result) {
  const ExchangeBenchOptions& options = result.options;
  std::string table = fmt::format("{}, hidden size {}, {} picks of {} experts in {} groups, {} dispatch\n\n",
                                  result.device.name, options.hidden, options.picks, options.experts,
                                  options.groups, token_dtype(result));
  constexpr const char* kRow = "{:<16} {:>5} {:>5} {:>6} {:>12} {:>8} {:>11} {:>8} {:>9} {:>7} {:>10}\n";
  table += fmt::format(kRow, "", "ranks", "nodes", "tokens", "dispatch us", "MB", "combine us", "MB",
                       "copy us", "x copy", "wire/rows");
  const auto fixed = [](double value, int digits) { return fmt::format("{:.{}f}", value, digits); };
  const auto megabytes = [&](int64_t bytes) { return fixed(static_cast<double>(bytes) / 1e6, 2); };
  for (const ExchangeCase& c : result.cases) {
    const std::optional<double> wire = wire_over_rows(c);
    table += fmt::format(
        kRow, name_of(c.mode), c.ranks, c.nodes, c.tokens, fixed(c.dispatch_seconds * 1e6, 1),
        megabytes(c.dispatch_bytes), fixed(c.combine_seconds * 1e6, 1), megabytes(c.combine_bytes),
        fixed(c.copy_seconds * 1e6, 1), fixed(times_the_copy(c), 2), wire ? fixed(*wire, 3) : "-");
  }
  if (!result.checks.empty()) {
    table += fmt::format("\nA layer with {} experts of {} rows a rank, each {} wide:\n",
                         ChecksCase::kExpertsPerRank, ChecksCase::kRowsPerExpert,
                         options.expert_width.value_or(0));
  }
  for (const ChecksCase& c : result.checks) {
    table +=
        fmt::format("{:<16} {:>5} ranks: {:.1f} us, and {:.1f} without checksums, which are {:.1f}% of it\n",
                    name_of(c.mode), c.ranks, c.checked_seconds * 1e6, c.unchecked_seconds * 1e6,
                    100 * share_of_layer(c));
  }
  return table;
}

std::string to_json(const ExchangeBenchResult& result) {
  using Json = nlohmann::ordered_json;
  Json cases = Json::array();
  for (const ExchangeCase& c : result.cases) {
    const std::optional<double> wire = wire_over_rows(c);
    cases.push_back({{"mode", name_of(c.mode)},
                     {"ranks", c.ranks},
                     {"nodes", c.nodes},
                     {"tokens", c.tokens},
                     {"graphs", c.graphs},
                     {"dispatch_seconds", c.dispatch_seconds},
                     {"dispatch_bytes", c.dispatch_bytes},
                     {"combine_seconds", c.combine_seconds},
                     {"combine_bytes", c.combine_bytes},
                     {"copy_seconds", c.copy_seconds},
                     {"times_the_copy", times_the_copy(c)},
                     {"crossing_bytes", c.crossing_bytes},
                     {"wire_bytes", c.wire_bytes},
                     {"wire_over_rows", wire ? Json(*wire) : Json()}});
  }
  const ExchangeBenchOptions& options = result.options;
  Json checks = Json::array();
  for (const ChecksCase& c : result.checks) {
    checks.push_back({{"mode", name_of(c.mode)},
                      {"ranks", c.ranks},
                      {"experts_per_rank", ChecksCase::kExpertsPerRank},
                      {"rows_per_expert", ChecksCase::kRowsPerExpert},
                      {"expert_width", options.expert_width.value_or(0)},
                      {"checked_seconds", c.checked_seconds},
                      {"unchecked_seconds", c.unchecked_seconds},
                      {"share_of_layer", share_of_layer(c)}});
  }
  return Json{{"version", 1},
              {"device", result.device.name},
              {"hidden", options.hidden},
              {"experts", options.experts},
              {"groups", options.groups},
              {"picks", options.picks},
              {"dispatch_dtype", token_dtype(result)},
              {"cases", cases},
              {"checks", checks}}
             .dump(2) +
         "\n";
}

}  // namespace baleen
