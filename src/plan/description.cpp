#include <fmt/format.h>

#include "core/units.h"
#include "plan/plan.h"

namespace baleen {
namespace {

std::string counted(int count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_experts(const Layout& layout, int experts) {
  const int most = layout.slots_per_block(experts);
  const char* about = experts % layout.blocks() == 0 ? "" : "up to ";
  if (layout.expert_slices == 1)
    return fmt::format("{}{} on each rank", about, counted(most, "whole expert"));
  if (layout.blocks() == 1) return "every expert sliced over all ranks";
  return fmt::format("{}{} sliced over each {} ranks", about, counted(most, "expert"), layout.expert_slices);
}

std::string describe_modes(const EngineOptions& options, const ExchangePlan& plan) {
  if (options.exchange_mode == ExchangeMode::kHighThroughput)
    return "high-throughput as asked, with exact sizes and no graphs";
  if (options.exchange_mode == ExchangeMode::kLowLatency) {
    return fmt::format("low-latency as asked, which holds a step to {} a rank",
                       counted(plan.low_latency_rows, "token"));
  }
  if (plan.high_throughput_rows == 0) {
    return fmt::format("low-latency (auto), because no step has more than {} a rank",
                       counted(plan.low_latency_rows, "token"));
  }
  return fmt::format(
      "auto: low-latency for steps of up to {} a rank, which fit its fixed buffers, and high-throughput for "
      "larger ones",
      counted(plan.low_latency_rows, "token"));
}

}  // namespace

std::string describe_memory(const Plan& plan) {
  const Footprint& f = plan.footprint;
  std::string text = fmt::format("weights {}, workspace {}, page tables {}", format_bytes(f.weights_bytes),
                                 format_bytes(f.workspace_bytes), format_bytes(f.page_table_bytes));
  if (plan.exchange_bytes() > 0) text += ", exchange " + format_bytes(plan.exchange_bytes());
  text += fmt::format(", KV pool {} ({} tokens)", format_bytes(plan.cache_bytes()), plan.cache_tokens());
  if (plan.reserve_bytes > 0) text += ", driver and graphs " + format_bytes(plan.reserve_bytes);
  text += ", in all " + format_bytes(plan.total_bytes());
  if (plan.steps.layout().ranks() > 1) text += " a rank";
  if (!plan.on_host && plan.steps.layout().nodes > 1)
    text += fmt::format(", and {} of host memory for the network", format_bytes(f.exchange_host_bytes));
  return text;
}

std::string describe_layout(const StepPlan& steps) {
  const Layout& layout = steps.layout();
  if (layout.ranks() == 1) return "1 rank";
  const int experts = steps.exchange.rule.experts;
  return fmt::format("{} ranks on {}: {} of {}{}", layout.ranks(), counted(layout.nodes, "node"),
                     counted(layout.groups, "attention group"), counted(layout.group_size, "rank"),
                     experts > 0 ? ", " + describe_experts(layout, experts) : "");
}

std::string describe_exchange(const EngineOptions& options, const StepPlan& steps) {
  const ExchangePlan& plan = steps.exchange;
  if (plan.layout.ranks() == 1 || plan.rule.experts == 0) {
    return fmt::format("no mode{}, because {}", options.dual_batch ? " and no dual-batch overlap" : "",
                       plan.layout.ranks() == 1 ? "there is one rank" : "the model has no experts");
  }
  std::string text = describe_modes(options, plan);
  if (plan.lanes > 1) {
    text += fmt::format("; dual-batch overlap from {} in decode and {} in prefill",
                        counted(steps.dual_batch_decode_rows, "token"), steps.dual_batch_prefill_rows);
  }
  return text;
}

}  // namespace baleen
