#include <nlohmann/json.hpp>

#include "bench/route_bench.h"
#include "bench/transfer_bench.h"
#include "core/error.h"
#include "core/units.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const RouteBenchResult::Delay& delay) {
  return {{"median_seconds", delay.median_seconds}, {"p99_seconds", delay.p99_seconds}};
}

}  // namespace

std::string to_table(const TransferBenchResult& result) {
  const auto row = [&](std::string_view name, double seconds) {
    return fmt::format("{:<16} {:>8.1f} {:>7.2f} {:>6.0f}%\n", name, seconds * 1e3,
                       result.bytes / seconds / 1e9, 100 * result.ucx_seconds / seconds);
  };
  return fmt::format("{}: {} tokens of {} layers, {}\n\n{:<16} {:>8} {:>7} {:>7}\n", result.device,
                     result.options.tokens, result.options.layers,
                     format_bytes(static_cast<size_t>(result.bytes)), "", "ms", "GB/s", "of UCX") +
         row("UCX alone", result.ucx_seconds) + row("pages in order", result.seconds) +
         row("pages scattered", result.scattered_seconds);
}

std::string to_json(const TransferBenchResult& result) {
  return Json{{"version", 1},
              {"device", result.device},
              {"tokens", result.options.tokens},
              {"layers", result.options.layers},
              {"bytes", result.bytes},
              {"seconds", result.seconds},
              {"scattered_seconds", result.scattered_seconds},
              {"ucx_seconds", result.ucx_seconds}}
      .dump(2);
}

std::string to_table(const RouteBenchResult& result) {
  const auto row = [](std::string_view name, double median_seconds, double p99_seconds) {
    return fmt::format("{:<20} {:>9.3f} {:>9.3f}\n", name, median_seconds * 1e3, p99_seconds * 1e3);
  };
  const auto& [options, direct, routed, events_per_second, peak_bytes] = result;
  return fmt::format("{:<20} {:>9} {:>9}\n", "A request, in ms", "median", "p99") +
         row("direct", direct.median_seconds, direct.p99_seconds) +
         row("through the router", routed.median_seconds, routed.p99_seconds) +
         row("added", routed.median_seconds - direct.median_seconds,
             routed.p99_seconds - direct.p99_seconds) +
         fmt::format("\n{} streams of {} tokens: {:.0f} events a second, and at most {} resident\n",
                     options.streams, options.stream_tokens, events_per_second, format_bytes(peak_bytes));
}

std::string to_json(const RouteBenchResult& result) {
  return Json{{"version", 1},
              {"requests", result.options.requests},
              {"prompt_bytes", result.options.prompt_bytes},
              {"direct", json_of(result.direct)},
              {"routed", json_of(result.routed)},
              {"streams", result.options.streams},
              {"stream_tokens", result.options.stream_tokens},
              {"events_per_second", result.events_per_second},
              {"peak_bytes", result.peak_bytes}}
      .dump(2);
}

}  // namespace baleen
