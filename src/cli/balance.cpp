#include "cli/balance.h"

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <utility>

#include "cli/commands.h"
#include "placement/counts.h"
#include "placement/files.h"

namespace baleen {
namespace {

// What can be told before a file is read.
BalanceTarget target_of(const BalanceOptions& options) {
  if (options.counts.empty()) misuse("balance needs COUNTS: a recorder's dump, or JSON with logical_count");
  if (!options.ranks) misuse("balance needs --ep-size, the number of ranks that share the experts");
  if (*options.ranks % options.nodes != 0)
    misuse("--nnodes {} must divide --ep-size {}", options.nodes, *options.ranks);
  if (options.pooling == BalanceOptions::Pooling::kByNode && options.groups % options.nodes != 0)
    misuse("a hierarchical --eplb-algorithm needs --nnodes {} to divide --num-groups {}", options.nodes,
           options.groups);
  if (options.current.empty() && (options.most_copies || options.tolerance)) {
    misuse("{} needs --init-expert-location, the placement to count copies from; it may be trivial",
           options.most_copies ? "--max-copies" : "--tolerance");
  }
  std::vector<std::string> inputs = options.counts;
  inputs.push_back(options.current);
  for (const std::string& input : inputs) {
    if (std::error_code absent; std::filesystem::equivalent(input, options.svg_path, absent))
      misuse("--svg would write over {}", input);
  }
  BalanceTarget target{.blocks = *options.ranks, .nodes = options.nodes};
  if (options.pooling != BalanceOptions::Pooling::kOnePool) target.groups = options.groups;
  target.tolerance = options.tolerance.value_or(target.tolerance);
  return target;
}

Counts read_counts(const std::vector<std::string>& arguments) {
  Counts sum;
  for (const std::string& argument : arguments) {
    const ExpertFile file = read_expert_file(argument);
    require(file.counts.has_value(),
            "{} has a placement and no counts; a placement goes to --init-expert-location", file.origin);
    const Counts& counts = *file.counts;
    if (sum.layers == 0) sum = Counts::filled(counts.layers, counts.width);
    require(counts.layers == sum.layers && counts.width == sum.width,
            "{} has {} layers of {} experts, and the counts before it {} of {}", file.origin, counts.layers,
            counts.width, sum.layers, sum.width);
    add(sum, counts);
  }
  return sum;
}

void check_sizes(const BalanceTarget& target, int experts) {
  if (const int over = target.slots % target.blocks; over != 0) {
    const int redundant = target.slots - experts;
    misuse(
        "{} experts and {} redundant ones do not divide by --ep-size {}; --ep-num-redundant-experts {} would",
        experts, redundant, target.blocks, redundant + target.blocks - over);
  }
  if (experts % target.groups != 0)
    misuse("--num-groups {} must divide the {} experts", target.groups, experts);
}

// What serve makes of the same file, with a row for each row of `counts`.
Placement placement_in(const ExpertFile& file, const Counts& counts, const BalanceTarget& target) {
  if (!file.placement) {
    require(file.counts->width == counts.width, "{} has {} experts, but the counts have {}", file.origin,
            file.counts->width, counts.width);
  }
  const Placement given = file.placement ? *file.placement : balance(*file.counts, target);
  // Either may lack the draft layer, which comes last.
  require(std::abs(given.layers - counts.layers) <= 1, "{} has {} layers, but the counts have {}",
          file.origin, given.layers, counts.layers);
  Placement placement = trivial_placement(counts.layers, counts.width, given.width);
  for (int layer = 0; layer < std::min(given.layers, counts.layers); ++layer) {
    // A dense layer's row may be mere filling.
    if (has_load(counts[layer]) || std::ranges::count(given[layer], given[layer][0]) < given.width)
      std::ranges::copy(given[layer], placement[layer].begin());
  }
  check_placement(placement, 0, counts.width, target.slots, file.origin);
  return placement;
}

BalanceReport make_report(const BalanceOptions& options) {
  BalanceTarget target = target_of(options);
  const Counts counts = read_counts(options.counts);
  std::optional<ExpertFile> current;
  if (!options.current.empty() && options.current != "trivial") current = read_expert_file(options.current);
  target.slots = counts.width + options.redundant.value_or(0);
  if (!options.redundant && current && current->placement) {
    target.slots = current->placement->width;
    require(target.slots >= counts.width && target.slots % target.blocks == 0,
            "{}: each layer has {} slots, which cannot hold {} experts on {} ranks alike", current->origin,
            target.slots, counts.width, target.blocks);
  }
  check_sizes(target, counts.width);

  const Placement start = current ? placement_in(*current, counts, target)
                                  : trivial_placement(counts.layers, counts.width, target.slots);
  const auto forecast = [&](const Placement& placement) {
    return Forecast{placement, block_loads(counts, placement, target.blocks),
                    imbalance(counts, placement, target.blocks),
                    copies_between(start, placement, target.blocks)};
  };
  Placement fresh = balance(counts, target);
  for (int layer = 0; layer < counts.layers; ++layer) {
    if (!has_load(counts[layer])) std::ranges::copy(start[layer], fresh[layer].begin());
  }
  BalanceReport report{counts, target, forecast(start), forecast(fresh)};
  if (!options.current.empty())
    report.from_scratch =
        std::exchange(report.after, forecast(rebalance(counts, target, start, options.most_copies)));
  report.lower_bound = least_imbalance(counts, target);
  report.split_layers = layers_with_split_groups(counts, target, report.after.placement);
  return report;
}

void write_file(const std::string& path, const std::string& text) {
  std::ofstream file(path, std::ios::binary);
  file << text;
  file.close();
  const int cause = errno;
  require(file.good(), "cannot write {}: {}", path, std::generic_category().message(cause));
}

}  // namespace

void run_balance(Settings settings, const Log& /*log*/) {
  const BalanceReport report = make_report(settings.balance);
  if (!settings.balance.svg_path.empty()) write_file(settings.balance.svg_path, to_svg(report));
  print_report(report, settings);
}

}  // namespace baleen
