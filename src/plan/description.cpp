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
  std::string text = fmt::format("weights {}, KV cache {} ({} tokens), workspace {}",
                                 format_bytes(plan.weights_bytes()), format_bytes(plan.cache_bytes()),
                                 plan.cache_tokens(), format_bytes(plan.workspace_bytes()));
  if (plan.exchange_bytes() > 0) text += ", exchange " + format_bytes(plan.exchange_bytes());
  if (plan.upkeep_bytes() > 0) text += ", expert counts and staging " + format_bytes(plan.upkeep_bytes());
  if (plan.footprint.graph_bytes > 0) text += ", graphs " + format_bytes(plan.footprint.graph_bytes);
  if (plan.driver_bytes > 0) text += ", driver " + format_bytes(plan.driver_bytes);
  text += ", in all " + format_bytes(plan.total_bytes());
  if (plan.steps.layout().ranks() > 1) text += " a rank";
  if (!plan.on_host && plan.steps.layout().nodes > 1)
    text += fmt::format(", and {} of host memory for the network",
                        format_bytes(plan.footprint.exchange_host_bytes));
  return text;
}

std::string describe_formats(const ModelConfig& config, const StepPlan& steps) {
  return fmt::format("{}, {}; weights {}; activations {}; KV cache {}", config.model_type,
                     counted(config.layers, "layer") +
                         (config.drafts > 0 ? " and MTP with " + counted(config.drafts, "draft") : ""),
                     describe(config.formats), name_of(steps.activations), name_of(steps.cache_dtype));
}

std::string describe_context(const EngineOptions& options, const Plan& plan) {
  const std::string context = "a context of " + counted(plan.max_model_len, "token");
  if (options.max_model_len) return context;
  return fmt::format("{} (--max-model-len auto: {})", context,
                     plan.max_model_len == plan.steps.max_context
                         ? "the model's own limit"
                         : fmt::format("the longest that fits, of the model's {}", plan.steps.max_context));
}

std::string describe_layout(const StepPlan& steps) {
  const Layout& layout = steps.layout();
  if (layout.ranks() == 1) return "1 rank";
  const int experts = steps.exchange.rule.experts + steps.experts.redundant;
  if (layout.has_sides()) {
    return fmt::format("{} on {}, in {} of {}; {} on {}, with {}",
                       counted(layout.attention_ranks(), "attention rank"),
                       counted(layout.attention_nodes(), "node"), counted(layout.groups, "group"),
                       layout.group_size, counted(layout.ffn_ranks, "FFN rank"),
                       counted(layout.ffn_nodes, "node"), describe_experts(layout, experts));
  }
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
