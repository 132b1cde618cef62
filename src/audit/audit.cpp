#include "audit/audit.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "audit/cases.h"
#include "core/error.h"

namespace baleen {
namespace {

using namespace audit;

Distance distance_between(const std::vector<double>& actual, const std::vector<double>& expected) {
  double squares = 0;
  for (const double value : expected) squares += std::isfinite(value) ? value * value : 0;
  const auto count = static_cast<double>(expected.size());
  const double unit = squares > 0 ? std::sqrt(squares / count) : 1;
  Distance distance;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    const double error = std::abs(actual[i] - expected[i]);
    if (!std::isfinite(error)) return {INFINITY, INFINITY};
    distance.worst = std::max(distance.worst, error / (unit + std::abs(expected[i])));
    distance.overall += error * error;
  }
  distance.overall = std::sqrt(distance.overall / count) / unit;
  return distance;
}

double share_of_limit(const Distance& distance, const Distance& limit) {
  return distance.worst == 0 ? 0 : std::max(distance.worst / limit.worst, distance.overall / limit.overall);
}

Finding examine(const Case& each, Backend& tested, Backend& trusted, uint64_t seed) {
  Finding finding = {each.operation, each.inputs};
  try {
    Desk actual(tested, seed);
    Desk expected(each.twin ? tested : trusted, seed);
    each.run(actual);
    (each.twin ? each.twin : each.run)(expected);
    for (size_t i = 0; i < expected.outputs().size(); ++i) {
      const auto& [values, limit] = expected.outputs()[i];
      const Distance distance = distance_between(actual.outputs()[i].values, values);
      if (share_of_limit(distance, limit) < share_of_limit(finding.distance, finding.limit)) continue;
      finding.distance = distance;
      finding.limit = limit;
    }
  } catch (const Error& error) {
    finding.failure = error.what();
  }
  return finding;
}

}  // namespace

bool Audit::passed() const { return std::ranges::all_of(findings, &Finding::passed); }

Audit run_audit(Backend& tested, Backend& trusted, Audit::Length length) {
  const auto start = std::chrono::steady_clock::now();
  Cases cases;
  for (const auto add : {add_row_cases, add_product_cases, add_attention_cases}) {
    add(cases, false);
    if (length == Audit::Length::kLong) add(cases, true);
  }
  Audit audit = {tested.traits(), trusted.traits()};
  for (const Case& each : cases) {
    audit.findings.push_back(examine(each, tested, trusted, audit.findings.size()));
    if (!audit.findings.back().failure.empty()) break;
  }
  audit.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return audit;
}

bool has_been_tested(const DeviceTraits& device) {
  return device.host_memory || device.name == "NVIDIA H100 80GB HBM3";
}

void require_passed(const Audit& audit) {
  const auto first = std::ranges::find_if_not(audit.findings, &Finding::passed);
  if (first == audit.findings.end()) return;
  std::vector<std::string> named = {first->operation};
  std::string others;
  for (const Finding& finding : audit.findings) {
    if (finding.passed() || std::ranges::count(named, finding.operation) > 0) continue;
    others += (others.empty() ? "; also wrong: " : ", ") + named.emplace_back(finding.operation);
  }
  const std::string how =
      first->failure.empty()
          ? fmt::format(
                "it is off by up to {:.2g} of its size and {:.2g} overall, where {:g} and {:g} are allowed",
                first->distance.worst, first->distance.overall, first->limit.worst, first->limit.overall)
          : first->failure;
  fail(
      "the operation {} is wrong on {} with the {} kernels ({}): {}{}. Please send in the report of `baleen "
      "verify --kernels`",
      first->operation, audit.tested.name, audit.tested.kernels, first->inputs, how, others);
}

}  // namespace baleen
