#include "cli/plan_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/units.h"
#include "model/model.h"
#include "plan/layouts.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

// In eighths of a character, and never empty for something that is not nothing.
std::string bar(size_t bytes, size_t full_bytes) {
  constexpr int kWidth = 40;
  constexpr const char* kEighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  const auto eighths =
      std::lround(std::ceil(8.0 * kWidth * static_cast<double>(bytes) / static_cast<double>(full_bytes)));
  std::string text;
  for (int i = 0; i < eighths / 8; ++i) text += "█";
  return text + kEighths[eighths % 8];
}

std::string layout_flags(const PlanReport& report) {
  return flags_for(report.plan.steps.layout(), report.model->config.moe.has_value());
}

std::string caveat(const PlanReport& report) {
  const std::optional<std::string> reason = why_unservable(report.model->config);
  return reason ? fmt::format("Note: {}.\n", *reason) : "";
}

std::string memory_lines(const Plan& plan) {
  const size_t full = std::max(plan.memory.total_bytes, plan.total_bytes());
  std::string text;
  const auto line = [&](std::string_view name, size_t bytes) {
    text += fmt::format("{:<28}{:>12}{}{}\n", name, format_bytes(bytes), bytes == 0 ? "" : "  ",
                        bar(bytes, full));
  };
  const auto part = [&](std::string_view name, size_t bytes) {
    if (bytes > 0) line(fmt::format("  {}", name), bytes);
  };
  line("Weights", plan.weights_bytes());
  for (size_t kind = 0; kind < kWeightKinds; ++kind)
    part(name_of(static_cast<WeightKind>(kind)), plan.footprint.weights.kinds[kind]);
  line("KV cache", plan.cache_bytes());
  part("of it, windows and state", plan.footprint.request_cache_bytes);
  line("Workspace", plan.workspace_bytes());
  line("Exchange buffers", plan.exchange_bytes());
  if (plan.upkeep_bytes() > 0) line("Expert counts and staging", plan.upkeep_bytes());
  line("Graphs", plan.footprint.graph_bytes);
  line("Driver and libraries", plan.driver_bytes);
  text += '\n';
  line("Total", plan.total_bytes());
  line("Allowed", plan.budget_bytes);
  line("Device", plan.memory.total_bytes);
  return text;
}

std::string verdict(const PlanReport& report) {
  const Plan& plan = report.plan;
  if (!plan.fits()) return fmt::format("It does not fit. {}\n", describe_remedies(report.remedies));
  if (!plan.steps.attends()) return "It fits.\n";
  const int groups = plan.steps.layout().groups;
  return fmt::format("It fits: {} tokens of cache{}, and {}{}.\n", plan.cache_tokens(),
                     groups > 1 ? fmt::format(" in each of {} groups", groups) : "",
                     describe_context(report.options, plan),
                     report.longest_context > plan.max_model_len
                         ? fmt::format(" (up to {} would fit)", report.longest_context)
                         : "");
}

Json layout_json(const PlanReport& report) {
  const Plan& plan = report.plan;
  const Layout& layout = plan.steps.layout();
  Json weights;
  for (size_t kind = 0; kind < kWeightKinds; ++kind) {
    std::string key(name_of(static_cast<WeightKind>(kind)));
    std::erase(key, ',');
    std::ranges::transform(key, key.begin(),
                           [](unsigned char c) { return c == ' ' ? '_' : std::tolower(c); });
    weights[key] = plan.footprint.weights.kinds[kind];
  }
  return {{"fits", plan.fits()},
          {"weights_bytes", plan.weights_bytes()},
          {"kv_cache_bytes", plan.cache_bytes()},
          {"workspace_bytes", plan.workspace_bytes()},
          {"exchange_bytes", plan.exchange_bytes()},
          {"expert_upkeep_bytes", plan.upkeep_bytes()},
          {"graph_bytes", plan.footprint.graph_bytes},
          {"driver_bytes", plan.driver_bytes},
          {"total_bytes", plan.total_bytes()},
          {"allowed_bytes", plan.budget_bytes},
          {"device_bytes", plan.memory.total_bytes},
          {"host_bytes", plan.host_bytes()},
          {"weights", weights},
          {"window_and_state_bytes", plan.footprint.request_cache_bytes},
          {"page_table_bytes", plan.page_table_bytes()},
          {"attention_allowance_bytes", 0},
          {"kv_cache_tokens", plan.cache_tokens()},
          {"total_kv_cache_tokens", plan.cache_tokens() * layout.groups},
          {"max_model_len", plan.fits() || report.options.max_model_len ? plan.max_model_len : 0},
          {"longest_model_len", report.longest_context},
          {"max_num_seqs", plan.steps.max_running},
          {"max_num_batched_tokens", plan.steps.limits.rows},
          {"rank", plan.footprint.rank},
          {"layout",
           {{"ranks", layout.ranks()},
            {"groups", layout.groups},
            {"group_size", layout.group_size},
            {"expert_slices", layout.expert_slices},
            {"nodes", layout.nodes},
            {"ffn_ranks", layout.ffn_ranks},
            {"ffn_nodes", layout.ffn_nodes}}},
          {"flags", layout_flags(report)}};
}

Json report_json(const PlanReport& report) {
  const ModelConfig& config = report.model->config;
  Json json = {{"version", 1},
               {"model_type", config.model_type},
               {"servable", !why_unservable(config)},
               {"device", report.device}};
  json.update(layout_json(report));
  json["reason"] = report.plan.fits() ? Json() : Json(report.plan.shortfall);
  json["remedies"] = Json::array();
  for (const Remedy& remedy : report.remedies) {
    json["remedies"].push_back({{"flags", remedy.flags},
                                {"replaces_layout", remedy.new_layout},
                                {"max_model_len", remedy.max_model_len},
                                {"kv_cache_tokens", remedy.cache_tokens}});
  }
  return json;
}

}  // namespace

std::string to_table(const PlanReport& report) {
  const Plan& plan = report.plan;
  const StepPlan& steps = plan.steps;
  std::string text = fmt::format("Model: {}\nLayout: {}\n", describe_formats(report.model->config, steps),
                                 describe_layout(steps));
  if (const std::string experts = describe_experts(report.options.experts, steps.experts); !experts.empty())
    text += fmt::format("Experts: {}\n", experts);
  text += fmt::format("Steps: up to {}{} tokens\n\n",
                      steps.attends() ? fmt::format("{} requests and ", steps.max_running) : "",
                      steps.exchange.group_rows);
  const std::string side = steps.layout().has_sides() ? fmt::format("{} ", name_of(steps.side)) : "";
  text += fmt::format("{} {}:\n{}\n",
                      steps.layout().ranks() > 1
                          ? fmt::format("The fullest {}rank, {}, on", side, plan.footprint.rank)
                          : "On",
                      report.device, memory_lines(plan));
  if (!plan.on_host && steps.layout().nodes > 1)
    text += fmt::format("Each rank also locks {} of host memory.\n", format_bytes(plan.host_bytes()));
  return text + caveat(report) + verdict(report);
}

std::string to_json(const PlanReport& report) { return report_json(report).dump(2); }

std::string to_table(const LayoutList& list) {
  const PlanReport& best = list.layouts.front();
  const int gpus = best.plan.steps.layout().ranks();
  if (!best.plan.fits()) {
    return fmt::format("No layout of {} GPU{} fits. The nearest is {}:\n\n{}", gpus, gpus == 1 ? "" : "s",
                       layout_flags(best), to_table(best));
  }
  constexpr const char* kRow = "{:>15}  {:>8}  {:>10}  {:>10}  {}\n";
  std::string text = fmt::format("Model: {}\nDevices: {} of {}, each {}\n\n",
                                 describe_formats(best.model->config, best.plan.steps), gpus,
                                 format_bytes(best.plan.memory.total_bytes), best.device);
  text += fmt::format(kRow, "tokens of cache", "context", "weights", "KV cache", "flags");
  for (const PlanReport& report : list.layouts) {
    const Plan& plan = report.plan;
    const Layout& layout = plan.steps.layout();
    text += fmt::format(kRow, plan.cache_tokens() * layout.groups, plan.max_model_len,
                        format_bytes(plan.weights_bytes()), format_bytes(plan.cache_bytes()),
                        layout_flags(report));
  }
  text += "\nTokens are those of all groups together, and sizes the fullest rank's.\n";
  return text + caveat(best);
}

std::string to_json(const LayoutList& list) {
  Json json = report_json(list.layouts.front());
  json["layouts"] = Json::array();
  for (const PlanReport& report : list.layouts) {
    if (report.plan.fits()) json["layouts"].push_back(layout_json(report));
  }
  return json.dump(2);
}

}  // namespace baleen
