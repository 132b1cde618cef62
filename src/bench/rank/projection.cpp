#include "bench/rank/projection.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "checkpoint/file.h"
#include "core/error.h"

namespace baleen {
namespace {

constexpr int kSampledTokens = 4096;
constexpr const char* kCaveat =
    "This is a projection, not a measurement. It takes the load to be even, and leaves out the links' "
    "latency, the hand-off of KV and idle time.";

// The first so many become a random choice of all.
void choose(std::vector<int>& items, int count, uint64_t& state) {
  for (int i = 0; i < count; ++i) std::swap(items[i], items[i + mix64(++state) % (items.size() - i)]);
  items.resize(count);
}

// A token goes once to each other node that has one of its picks. Such a node replies once for a sum group
// whose picks it has all, and otherwise for each pick.
double link_bytes_per_token(const RankTimes& times, const RoutingRule& rule, int node_gpus) {
  const int nodes = ceil_div(times.ranks, node_gpus);
  const int group_size = rule.experts / rule.groups;
  uint64_t state = 0;
  double bytes = 0;
  for (int token = 0; token < kSampledTokens; ++token) {
    std::vector<int> groups(rule.groups);
    std::iota(groups.begin(), groups.end(), 0);
    choose(groups, rule.kept_groups, state);
    std::vector<int> experts;
    for (const int group : groups) {
      for (int i = 0; i < group_size; ++i) experts.push_back(group * group_size + i);
    }
    choose(experts, rule.picks, state);

    const int home = token % nodes;
    std::map<int, std::multiset<int>> nodes_by_sum;
    for (const int expert : experts)
      nodes_by_sum[expert / rule.sum_group_size()].insert(expert * nodes / rule.experts);
    std::set<int> reached;
    for (const auto& [sum, holders] : nodes_by_sum) {
      reached.insert(holders.begin(), holders.end());
      const size_t away = holders.size() - holders.count(home);
      bytes += times.reply_bytes *
               static_cast<double>(*holders.begin() == *holders.rbegin() ? std::min<size_t>(away, 1) : away);
    }
    bytes += times.token_bytes * static_cast<double>(reached.size() - reached.count(home));
  }
  return bytes / kSampledTokens;
}

}  // namespace

double Projection::prefill_to_decode() const {
  return times.prompt_tokens / prefill.exposed_rate() / (options.output_tokens / decode.exposed_rate());
}

double Projection::requests_per_second() const {
  return gpus /
         (times.prompt_tokens / prefill.exposed_rate() + options.output_tokens / decode.exposed_rate());
}

Projection project(const RankTimes& times, const ModelConfig& config, const ProjectionOptions& options,
                   std::optional<int> gpus) {
  require(config.moe && times.model_type == config.model_type && times.layers == config.layers &&
              times.hidden == config.hidden,
          "{} has the times of {} with {} layers of {}, and the model is {} with {} of {}",
          options.rank_times.string(), quoted_text(times.model_type), times.layers, times.hidden,
          config.model_type, config.layers, config.hidden);
  Projection projection = {times, options, link_bytes_per_token(times, config.moe->rule, options.node_gpus)};
  const int moe_layers = config.layers - config.dense_layers + times.drafts;
  for (const bool prefill : {true, false}) {
    std::optional<Projection::Phase> best;
    for (const RankCase& measured : times.cases) {
      const Projection::Phase phase = {measured, projection.link_bytes_per_token * measured.rows *
                                                     moe_layers /
                                                     options.link_bytes_per_second.value_or(INFINITY)};
      if (measured.prefill == prefill && (!best || phase.exposed_rate() > best->exposed_rate())) best = phase;
    }
    if (!best)
      fail("{} has no time for {}, and a projection needs both phases", options.rank_times.string(),
           prefill ? "prefill" : "decode");
    (prefill ? projection.prefill : projection.decode) = *best;
  }
  projection.gpus = gpus.value_or(
      static_cast<int>(std::min(std::round(times.ranks * (1 + projection.prefill_to_decode())), 1e9)));
  return projection;
}

std::string to_table(const Projection& p) {
  std::string text = fmt::format(
      "Projection for layouts of {} GPUs, {} to a node, each with a link of {:.4g} GB/s\nFrom one rank on "
      "{}\n\n",
      p.times.ranks, p.options.node_gpus, p.options.link_bytes_per_second.value_or(0) / 1e9,
      quoted_text(p.times.device));
  constexpr const char* kRow = "{:<8} {:>6} {:>12} {:>8} {:>15} {:>16}\n";
  text += fmt::format(kRow, "", "rows", "measured ms", "link ms", "tokens/s a GPU", "if link is hidden");
  for (const Projection::Phase& phase : {p.prefill, p.decode}) {
    text += fmt::format(kRow, phase.measured.prefill ? "prefill" : "decode", phase.measured.rows,
                        fmt::format("{:.2f}", phase.measured.seconds * 1e3),
                        fmt::format("{:.2f}", phase.link_seconds * 1e3), std::lround(phase.exposed_rate()),
                        std::lround(phase.hidden_rate()));
  }
  const double requests = p.requests_per_second();
  return text + fmt::format(
                    "\nFor prompts of {} tokens and answers of {}: {:.2f} prefill GPUs for each decode GPU.\n"
                    "{} GPUs in that ratio would serve {:.1f} requests, {:.0f} input and {:.0f} output "
                    "tokens a second.\n{}\n",
                    p.times.prompt_tokens, p.options.output_tokens, p.prefill_to_decode(), p.gpus, requests,
                    requests * p.times.prompt_tokens, requests * p.options.output_tokens, kCaveat);
}

std::string to_json(const Projection& p) {
  using Json = nlohmann::ordered_json;
  const auto phase = [](const Projection::Phase& of) {
    return Json{{"rows", of.measured.rows},
                {"measured_seconds", of.measured.seconds},
                {"link_seconds", of.link_seconds},
                {"tokens_per_second_per_gpu", of.exposed_rate()},
                {"tokens_per_second_per_gpu_if_link_hidden", of.hidden_rate()}};
  };
  return Json{{"version", 1},
              {"projection", true},
              {"note", kCaveat},
              {"ranks", p.times.ranks},
              {"gpus_per_node", p.options.node_gpus},
              {"link_bytes_per_second", p.options.link_bytes_per_second.value_or(0)},
              {"link_bytes_per_token_and_layer", p.link_bytes_per_token},
              {"prefill", phase(p.prefill)},
              {"decode", phase(p.decode)},
              {"prompt_tokens", p.times.prompt_tokens},
              {"output_tokens", p.options.output_tokens},
              {"prefill_to_decode_gpus", p.prefill_to_decode()},
              {"gpus", p.gpus},
              {"requests_per_second", p.requests_per_second()}}
      .dump(2);
}

}  // namespace baleen
