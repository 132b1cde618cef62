#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "audit/audit.h"

namespace baleen {

std::string to_table(const Audit& audit) {
  std::string text =
      fmt::format("Build:      {}\nDevice:     {} ({}, {} kernels)\nAgainst:    {} ({} kernels)\n\n",
                  audit.build, audit.tested.name, audit.tested.backend, audit.tested.kernels,
                  audit.trusted.name, audit.trusted.kernels);
  constexpr std::string_view kRow = "{:<6}{:<22}{:>9.2}{:>8}{:>9.2}{:>8}  {}\n";
  text += fmt::format("{:<6}{:<22}{:>9}{:>8}{:>9}{:>8}  Inputs\n", "", "Operation", "Worst", "Limit",
                      "Overall", "Limit");
  for (const Finding& each : audit.findings) {
    text += fmt::format(kRow, each.passed() ? "ok" : "WRONG", each.operation, each.distance.worst,
                        each.limit.worst, each.distance.overall, each.limit.overall, each.inputs);
    if (!each.failure.empty())
      text += fmt::format("      {}\n      The cases after it were not run.\n", each.failure);
  }
  return text + fmt::format("\n{}: {} of {} cases agree, in {:.1f} s\n", audit.passed() ? "PASSED" : "FAILED",
                            std::ranges::count_if(audit.findings, &Finding::passed), audit.findings.size(),
                            audit.seconds);
}

// An infinite distance becomes null.
std::string to_json(const Audit& audit) {
  using Json = nlohmann::ordered_json;
  const auto device = [](const DeviceTraits& traits) -> Json {
    return {{"backend", traits.backend}, {"name", traits.name}, {"kernels", traits.kernels}};
  };
  const auto measures = [](const Distance& distance) -> Json {
    return {{"worst", distance.worst}, {"overall", distance.overall}};
  };
  Json cases = Json::array();
  for (const Finding& each : audit.findings) {
    cases.push_back({{"operation", each.operation},
                     {"inputs", each.inputs},
                     {"passed", each.passed()},
                     {"distance", measures(each.distance)},
                     {"limit", measures(each.limit)},
                     {"failure", each.failure.empty() ? Json() : Json(each.failure)}});
  }
  return Json{{"version", 1},
              {"build", audit.build},
              {"device", device(audit.tested)},
              {"against", device(audit.trusted)},
              {"passed", audit.passed()},
              {"seconds", audit.seconds},
              {"cases", cases}}
      .dump(2);
}

}  // namespace baleen
