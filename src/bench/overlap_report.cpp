#include <nlohmann/json.hpp>

#include "bench/overlap_bench.h"

namespace baleen {
namespace {

double added_per_layer(const OverlapBenchResult& result, const OverlapCase& c, const OverlapTimes& delayed) {
  return (delayed.off - c.plain.off) / result.moe_layers;
}

}  // namespace

std::string to_table(const OverlapBenchResult& result) {
  std::string table =
      fmt::format("{}, {} layers, {}\n{}\n", result.device, result.layers, result.numerics, result.layout);
  constexpr const char* kRow = "{:<24} {:>10} {:>10} {:>18} {:>10} {:>6}\n";
  const auto ms = [](double seconds) { return fmt::format("{:.3f}", seconds * 1e3); };
  for (const OverlapCase& c : result.cases) {
    table += fmt::format("\n{}, {} tokens a group ({}): a layer takes {} ms and sends {:.0f} bytes a node\n",
                         c.phase, c.tokens, describe(c.kind), ms(c.layer_seconds), c.layer_bytes);
    table += fmt::format(kRow, "link", "off, ms", "on, ms", "added a layer, ms", "recovered", "net");
    table += fmt::format(kRow, "no delay", ms(c.plain.off), ms(c.plain.on), "", "", "");
    const auto row = [&](const std::string& link, const OverlapTimes& times) {
      const auto percent = [&](double share) {
        return times.off > c.plain.off ? fmt::format("{:.0f}%", 100 * share) : "";
      };
      return fmt::format(kRow, link, ms(times.off), ms(times.on), ms(added_per_layer(result, c, times)),
                         percent(c.recovered(times)), percent(c.net(times)));
    };
    table += row(fmt::format("{:.1f} MB/s", c.bandwidth.delay.bytes_per_second / 1e6), c.bandwidth);
    table += row(fmt::format("{} ms each way", ms(c.latency.delay.latency.count())), c.latency);
  }
  table += fmt::format("\n{} of {} requests gave the bits of the plain eager run, in these steps:\n",
                       result.compared_requests - std::ssize(result.differences), result.compared_requests);
  for (const auto& [kind, count] : result.compared_steps)
    table += fmt::format("  {} {}\n", count, describe(kind));
  return table;
}

std::string to_json(const OverlapBenchResult& result) {
  using Json = nlohmann::ordered_json;
  Json cases = Json::array();
  for (const OverlapCase& c : result.cases) {
    const auto link = [&](const DelayedTimes& times) {
      return Json{{"bytes_per_second", times.delay.bytes_per_second},
                  {"latency_seconds", times.delay.latency.count()},
                  {"off_seconds", times.off},
                  {"on_seconds", times.on},
                  {"added_layer_seconds", added_per_layer(result, c, times)},
                  {"recovered", times.off > c.plain.off ? Json(c.recovered(times)) : Json()},
                  {"net", times.off > c.plain.off ? Json(c.net(times)) : Json()}};
    };
    cases.push_back({{"phase", c.phase},
                     {"tokens", c.tokens},
                     {"steps", describe(c.kind)},
                     {"layer_seconds", c.layer_seconds},
                     {"layer_bytes", c.layer_bytes},
                     {"off_seconds", c.plain.off},
                     {"on_seconds", c.plain.on},
                     {"bandwidth", link(c.bandwidth)},
                     {"latency", link(c.latency)}});
  }
  Json steps = Json::object();
  for (const auto& [kind, count] : result.compared_steps) steps[describe(kind)] = count;
  return Json{{"version", 1},
              {"device", result.device},
              {"numerics", result.numerics},
              {"layout", result.layout},
              {"layers", result.layers},
              {"cases", cases},
              {"same_bits", result.differences.empty()},
              {"compared_requests", result.compared_requests},
              {"compared_steps", steps}}
             .dump(2) +
         "\n";
}

}  // namespace baleen
