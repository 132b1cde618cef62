#include "cli/expert_flags.h"

#include "cli/flags.h"
#include "cli/json_argument.h"
#include "placement/files.h"

namespace baleen {
namespace {

using Given = ExpertFlags::Given;

constexpr RebalanceOptions kVllmRebalancing{.interval_steps = 3000, .window_steps = 1000};

Flag kept(std::string_view names, std::string_view value, std::string_view help, Given ExpertFlags::* place) {
  return {names, value, help, [place](const Argument& a, Settings& s) { s.placing.*place = a; }};
}

// The keys of --eplb-config that are honoured.
struct ConfigKeys {
  Given window;
  Given interval;
  Given redundant;
};

ConfigKeys read_config(const Argument& config, Settings& settings) {
  ConfigKeys keys;
  for (const auto& [key, a] : members_of(config)) {
    if (key == "window_size") {
      keys.window = a;
    } else if (key == "step_interval") {
      keys.interval = a;
    } else if (key == "num_redundant_experts") {
      keys.redundant = a;
    } else {
      note_no_effect(a, settings,
                     key.starts_with("log_balancedness") ? "balancedness is always in /metrics"
                     : key == "use_async"                ? "experts always move while steps go on"
                                                         : "baleen has one way to plan and to move experts");
    }
  }
  return keys;
}

// One number, for which each peer has a flag.
std::optional<int> either(const Given& vllm, const Given& sglang, int min) {
  if (vllm && sglang && vllm->integer(min) != sglang->integer(min))
    misuse("{} {} disagrees with {} {}; give one", vllm->name, vllm->text(), sglang->name, sglang->text());
  const Given& given = vllm ? vllm : sglang;
  return given ? std::optional(given->integer(min)) : std::nullopt;
}

void read_first_placement(const ExpertFlags& flags, Settings& settings) {
  ExpertOptions& options = settings.model.engine.experts;
  if (flags.location) {
    pass_over({flags.strategy}, settings, flags.location->name + " is used");
    if (flags.location->is({"trivial"})) {
      options.first = FirstPlacement::kTrivial;
      return;
    }
    try {
      options.file = std::make_shared<ExpertFile>(read_expert_file(flags.location->text()));
    } catch (const Error& error) {
      misuse("{}: {}", flags.location->name, error.what());
    }
  } else if (flags.strategy && flags.strategy->choice({"linear", "round_robin"}) == 1) {
    options.first = FirstPlacement::kRoundRobin;
  }
}

void read_algorithms(const ExpertFlags& flags, Settings& settings) {
  ExpertOptions& options = settings.model.engine.experts;
  if (const Given& flag = flags.dispatch) {
    if (flag->choice({"static", "dynamic", "lp"}) == 0) options.choice = ReplicaChoice::kStatic;
    if (flag->is({"lp"})) note_no_effect(*flag, settings, "an expert's replicas get even shares of its rows");
  }
  if (const Given& flag = flags.algorithm) {
    if (flag->is({"elasticity_aware", "elasticity_aware_hierarchical"}))
      return note_no_effect(*flag, settings, "ranks never leave or join");
    flag->choice({"auto", "deepseek", "deepseek_hierarchical", "deepseek_vec", "deepseek_vec_hierarchical"});
    options.keep_groups_on_nodes = !flag->is({"deepseek", "deepseek_vec"});
  }
}

RebalanceOptions read_rebalancing(const ExpertFlags& flags, const ConfigKeys& keys) {
  RebalanceOptions options = flags.config ? kVllmRebalancing : RebalanceOptions{};
  options.interval_steps = either(keys.interval, flags.interval, 1).value_or(options.interval_steps);
  if (keys.window) options.window_steps = keys.window->integer(1);
  if (flags.layers_per_chunk) options.layers_per_chunk = flags.layers_per_chunk->integer(1);
  if (flags.threshold) options.balanced_enough = flags.threshold->real(0, 1);
  return options;
}

void read_placing(const ExpertFlags& flags, Settings& settings) {
  ExpertOptions& options = settings.model.engine.experts;
  const ConfigKeys keys = flags.config ? read_config(*flags.config, settings) : ConfigKeys{};
  options.redundant = either(keys.redundant, flags.redundant, 0);
  read_algorithms(flags, settings);
  if (flags.rebalance && flags.rebalance->on()) {
    options.rebalancing = read_rebalancing(flags, keys);
  } else {
    pass_over({keys.window, keys.interval, flags.interval, flags.layers_per_chunk, flags.threshold}, settings,
              "experts move only with --enable-eplb");
  }
  read_first_placement(flags, settings);
}

}  // namespace

FlagGroup expert_flags() {
  return {
      "Experts",
      {
          kept("--ep-num-redundant-experts", "N",
               "Extra slots in each layer, for replicas of busy experts (default 0, or what the placement "
               "has)",
               &ExpertFlags::redundant),
          kept("--init-expert-location", "PLACEMENT",
               "trivial, or a .json or .pt file or JSON text that has a placement, or counts to balance",
               &ExpertFlags::location),
          kept("--expert-placement-strategy", "NAME",
               "Without that: linear (default) gives each rank a run of experts, and round_robin deals them",
               &ExpertFlags::strategy),
          {"--ep-dispatch-algorithm", "NAME",
           "Which replica gets a row: dynamic (default; also for lp) shares them evenly, and static fixes "
           "one "
           "for each sending rank",
           [](auto& a, auto& s) {
             if (a.is({"fake"})) a.refuse("tokens always go to the experts that the router picks");
             s.placing.dispatch = a;
           }},
          kept("--eplb-algorithm", "NAME",
               "auto (default) and the _hierarchical names keep each expert group on one node, if groups "
               "divide by nodes; deepseek and deepseek_vec pool all ranks",
               &ExpertFlags::algorithm),
          kept("--enable-eplb", "", "Move experts while serving, to even out the ranks' load",
               &ExpertFlags::rebalance),
          kept("--eplb-config", "JSON",
               "Its window_size (default 1000), step_interval (default 3000) and num_redundant_experts are "
               "honoured",
               &ExpertFlags::config),
          kept("--eplb-rebalance-num-iterations", "N",
               "Steps between rebalances. Without --eplb-config it is the window too, and 1000 by default",
               &ExpertFlags::interval),
          kept("--eplb-rebalance-layers-per-chunk", "N",
               "Move at most this many layers at a time (default: as many as staging memory holds)",
               &ExpertFlags::layers_per_chunk),
          kept("--eplb-min-rebalancing-utilization-threshold", "SHARE",
               "Move nothing while balancedness is above this (default 1)", &ExpertFlags::threshold),
          kept("--enable-expert-distribution-metrics", "",
               "Count the experts' load for the metrics and the dashboard (on by default)",
               &ExpertFlags::counted),
          {"--expert-distribution-recorder-mode", "MODE",
           "stat, stat_approx, per_pass or per_token. Dumps go to SGLANG_EXPERT_DISTRIBUTION_RECORDER_DIR "
           "(default /tmp)",
           [](auto& a, auto& s) {
             s.model.engine.experts.recorder =
                 static_cast<RecorderMode>(a.choice({"stat", "stat_approx", "per_pass", "per_token"}));
           }},
          kept("--expert-distribution-recorder-buffer-size", "N",
               "The latest steps to keep (default 1000); with -1 the stat modes keep the sum of all",
               &ExpertFlags::recorder_steps),
      },
      true};
}

void resolve_experts(Settings& settings) {
  const ExpertFlags& flags = settings.placing;
  EngineOptions& engine = settings.model.engine;
  engine.experts.counted = !flags.counted || flags.counted->on();
  if (!engine.experts.recorder) {
    pass_over({flags.recorder_steps}, settings, "there is no --expert-distribution-recorder-mode");
  } else if (flags.recorder_steps) {
    engine.experts.recorder_steps = flags.recorder_steps->integer(ExpertOptions::kAllSteps);
  }
  if (settings.lists_layouts() || engine.layout.blocks() > 1) return read_placing(flags, settings);
  pass_over({flags.redundant, flags.location, flags.strategy, flags.dispatch, flags.algorithm,
             flags.rebalance, flags.config, flags.interval, flags.layers_per_chunk, flags.threshold},
            settings, "without expert parallelism, there is only one place for an expert");
}

}  // namespace baleen
