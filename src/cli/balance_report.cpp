#include <fmt/ranges.h>

#include <ranges>

#include "cli/balance.h"
#include "placement/files.h"

namespace baleen {
namespace {

std::vector<int> loaded_layers(const Counts& counts) {
  std::vector<int> layers;
  for (int layer = 0; layer < counts.layers; ++layer) {
    if (has_load(counts[layer])) layers.push_back(layer);
  }
  return layers;
}

std::string pooling_of(const BalanceTarget& target) {
  if (target.keeps_groups())
    return fmt::format("each of {} groups stays on one of {} nodes", target.groups, target.nodes);
  if (target.nodes == 1 || target.groups == 1) return "all ranks are one pool";
  return fmt::format("all ranks are one pool, as {} groups do not divide among {} nodes", target.groups,
                     target.nodes);
}

std::string rank_totals(const Grid<double>& loads) {
  std::vector<double> totals(loads.width);
  for (int layer = 0; layer < loads.layers; ++layer)
    std::ranges::transform(totals, loads[layer], totals.begin(), std::plus());
  return fmt::format("[{:.1f}]", fmt::join(totals, ", "));
}

// A JSON list, with a line for each layer.
template <class Line>
std::string layer_list(int layers, Line line) {
  return fmt::format("[\n    {}\n  ]",
                     fmt::join(std::views::iota(0, layers) | std::views::transform(line), ",\n    "));
}

}  // namespace

std::string to_table(const BalanceReport& report) {
  const BalanceTarget& target = report.target;
  const std::vector<int> layers = loaded_layers(report.counts);
  std::string text = fmt::format("Experts: {} in {} slots, with load in {} of {} layers\nRanks: {}; {}\n\n",
                                 report.counts.width, target.slots, layers.size(), report.counts.layers,
                                 target.blocks, pooling_of(target));
  if (layers.empty()) return text + "Every count is zero, so nothing moves.\n";

  text += "Busiest rank over the mean   average   worst layer         copies\n";
  const auto line = [&](std::string_view name, const Forecast& forecast) {
    const auto peak = [&](int layer) { return peak_over_mean(forecast.loads[layer]); };
    const int worst = std::ranges::max(layers, {}, peak);
    text += fmt::format("{:<28}{:>8.3f}   {:.3f} in {}", name, forecast.imbalance, peak(worst), worst);
    if (&forecast != &report.before) {
      const size_t used = text.size() - text.rfind('\n') - 1;
      text += fmt::format(
          "{:>{}} ({:.1f}% of slots)", forecast.copies, 65 - std::min<size_t>(used, 64),
          100.0 * static_cast<double>(forecast.copies) / static_cast<double>(layers.size() * target.slots));
    }
    text += '\n';
  };
  line(report.from_scratch ? "Before" : "Before (trivial)", report.before);
  line("After", report.after);
  if (report.from_scratch) line("From scratch, to compare", *report.from_scratch);
  text += fmt::format("{:<28}{:>8.3f}\n\n", "Lower bound", report.lower_bound);

  if (report.split_layers > 0) {
    text += fmt::format(
        "--max-copies is too few to gather the groups, which still span nodes in {} of the layers.\n",
        report.split_layers);
  } else if (target.keeps_groups() && report.after.imbalance > report.before.imbalance) {
    text += "Keeping groups on nodes costs balance here; --eplb-algorithm deepseek lets them spread.\n";
  }
  return text + "--json prints the placement, as a file for serve's --init-expert-location.\n";
}

// Written by hand to keep each layer on one line.
std::string to_json(const BalanceReport& report) {
  const BalanceTarget& target = report.target;
  const Forecast& before = report.before;
  const Forecast& after = report.after;
  std::vector<std::string> members;
  const auto add = [&](std::string_view key, const auto& value) {
    members.push_back(fmt::format("\"{}\": {}", key, value));
  };
  add("version", kExpertFileVersion);
  add("ep_size", target.blocks);
  add("nnodes", target.nodes);
  add("num_experts", report.counts.width);
  add("ep_num_redundant_experts", target.slots - report.counts.width);
  add("groups_on_nodes", target.keeps_groups() && report.split_layers == 0);
  add("imbalance_before", before.imbalance);
  add("imbalance_after", after.imbalance);
  add("imbalance_from_scratch", report.from_scratch ? report.from_scratch->imbalance : after.imbalance);
  add("lower_bound", report.lower_bound);
  add("copies", after.copies);
  add("rank_load_before", rank_totals(before.loads));
  add("rank_load_after", rank_totals(after.loads));
  add("layers", layer_list(report.counts.layers, [&](int layer) {
        return fmt::format(
            R"({{"imbalance_before": {}, "imbalance_after": {}, "copies": {}, "rank_load_after": [{:.1f}]}})",
            peak_over_mean(before.loads[layer]), peak_over_mean(after.loads[layer]),
            copies_between(before.placement[layer], after.placement[layer], target.blocks),
            fmt::join(after.loads[layer], ", "));
      }));
  add("physical_to_logical_map", layer_list(report.counts.layers, [&](int layer) {
        const auto number = [](ExpertId id) { return static_cast<int>(id); };
        return fmt::format("[{}]", fmt::join(after.placement[layer] | std::views::transform(number), ", "));
      }));
  return fmt::format("{{\n  {}\n}}", fmt::join(members, ",\n  "));
}

}  // namespace baleen
