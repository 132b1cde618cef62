#include "bench/kernels/kernels_bench.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "bench/kernels/trials.h"
#include "bench/replays.h"
#include "core/error.h"
#include "core/units.h"

namespace baleen {
namespace kernels {
namespace {

constexpr double kRotatedBytes = 256 * kMiB;
constexpr int kMostCopies = 64;
constexpr int kLeastCallsInGraph = 8;  // so that the gap between graphs does not show
constexpr double kRunSeconds = 0.004;

}  // namespace

std::vector<int> samples_of(int count, int most) {
  std::vector<int> samples(std::min(count, most));
  for (size_t i = 1; i < samples.size(); ++i)
    samples[i] = static_cast<int>(i * (count - 1) / (samples.size() - 1));
  return samples;
}

std::vector<int> Trials::loads(std::vector<int> usual, int most_on_host) const {
  if (!options_.rows.empty()) return options_.rows;
  if (backend.traits().host_memory) std::erase_if(usual, [&](int load) { return load > most_on_host; });
  return usual;
}

int Trials::copies_of(double bytes) {
  return static_cast<int>(std::min<double>(std::ceil(kRotatedBytes / bytes), kMostCopies));
}

double Trials::time(Stream& on, int copies, const std::function<void(int)>& enqueue) const {
  const bool graphs = backend.traits().graphs;
  const int calls = graphs ? round_up(kLeastCallsInGraph, copies) : copies;
  return time_replays(on, graphs, options_.repeats, kRunSeconds,
                      [&] {
                        for (int call = 0; call < calls; ++call) enqueue(call % copies);
                      }) /
         calls;
}

KernelCase& Trials::measure(KernelCase what, int copies, const std::function<void(int)>& enqueue,
                            const std::function<double()>& error) {
  what.seconds = time(*stream_, copies, enqueue);
  what.error = error();
  return cases.emplace_back(std::move(what));
}

}  // namespace kernels

namespace {

constexpr int kMostRows = 1 << 14;

struct Operation {
  std::string_view name;
  void (*run)(kernels::Trials&, const LayerShapes&);
};

constexpr auto kOperations = std::to_array<Operation>({{"linear", kernels::linear},
                                                       {"mlp", kernels::mlp},
                                                       {"experts", kernels::experts},
                                                       {"route", kernels::route},
                                                       {"combine", kernels::combine},
                                                       {"norm", kernels::norm},
                                                       {"mix", kernels::mix},
                                                       {"decode", kernels::decode},
                                                       {"prefill", kernels::prefill},
                                                       {"select", kernels::select},
                                                       {"sample", kernels::sample}});

}  // namespace

void check_kernels_bench(const KernelsBenchOptions& options) {
  shapes_named(options.shapes, {});
  std::vector<std::string_view> names;
  std::ranges::transform(kOperations, std::back_inserter(names), &Operation::name);
  for (const std::string& name : options.operations)
    require(std::ranges::count(names, name) > 0, "--operations takes {}, not {:.40?}", fmt::join(names, ", "),
            name);
  for (const int rows : options.rows)
    require(rows >= 1 && rows <= kMostRows, "--rows takes 1 to {}, not {}", kMostRows, rows);
}

KernelsBenchResult bench_kernels(Backend& backend, std::span<const LayerShapes> shapes,
                                 const KernelsBenchOptions& options, const CublasLt* library) {
  check_kernels_bench(options);
  const Ceilings ceilings = backend.measure_ceilings();
  kernels::Trials trials(backend, options, library);
  for (const LayerShapes& model : shapes) {
    for (const auto& [name, run] : kOperations) {
      if (!options.operations.empty() && std::ranges::count(options.operations, name) == 0) continue;
      const size_t first = trials.cases.size();
      run(trials, model);
      for (KernelCase& each : std::span(trials.cases).subspan(first)) {
        each.model = model.name;
        each.operation = name;
      }
    }
  }
  return {backend.traits(), ceilings, std::move(trials.cases)};
}

}  // namespace baleen
