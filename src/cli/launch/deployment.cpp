#include "cli/launch/deployment.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "cli/commands.h"
#include "cli/launch/topology.h"
#include "cli/launch/words.h"

namespace baleen::launch {
namespace {

using Given = std::optional<Argument>;
using Flags = std::map<std::string_view, Argument>;

constexpr int kGpusOfANode = 8;
constexpr int kCpuRanksOfANode = 2;  // the fewest that exchange rows
constexpr const char* kOwn = "launch";

// What a recipe may not set, since only launch knows it or would have to show it.
constexpr std::string_view kReserved[] = {"--model",
                                          "--host",
                                          "--port",
                                          "--api-key",
                                          "--admin-api-key",
                                          "--cluster-secret-file",
                                          "--ssl-certfile",
                                          "--ssl-keyfile",
                                          "--shutdown-timeout",
                                          "--nnodes",
                                          "--node-rank",
                                          "--master-addr",
                                          "--master-port",
                                          "--headless",
                                          "--data-parallel-size-local",
                                          "--data-parallel-start-rank",
                                          "--disaggregation-mode",
                                          "--disaggregation-bootstrap-port"};

Flags check_pieces(std::span<const Piece> pieces) {
  const Command serve = command_named("serve");
  Flags all;
  for (const auto& [words, origin] : pieces) {
    try {
      for (auto& [flag, argument] : flags_in(serve, words)) {
        require(flag != "--model", "{:.80?} would be a second model; a value with spaces needs quotes",
                argument.text());
        require(std::ranges::count(kReserved, flag) == 0, "launch sets {} itself", flag);
        all[flag] = {fmt::format("{} in {}", argument.name, origin), std::move(argument.values)};
      }
    } catch (const Error& error) {
      misuse("{}: {}", origin, error.what());
    }
  }
  return all;
}

Given among(const Flags& flags, std::string_view flag) {
  return flags.contains(flag) ? Given(flags.at(flag)) : std::nullopt;
}
int size_or(const Given& given, int otherwise) {
  return given ? given->integer(1, Layout::kMaxRanks) : otherwise;
}

// A role's own names among the variables.
struct RoleNames {
  std::string name;
  std::string prefix;
  std::string nodes;
  std::string usual_mode;
};

class Resolver {
 public:
  Resolver(const Settings& settings, const Log& log)
      : options_(settings.launch), log_(log), device_(settings.model.device) {}

  Deployment resolve(const HardwareFinder& find_hardware) {
    const Given file = choose("recipes", "RECIPES", options_.recipes, {"MODELS_YAML"});
    const Given model = choose("model", "--model", options_.model, {"MODEL_NAME"});
    made_.recipe = read_recipe(file ? file->text() : "", model ? model->text() : "");
    if (const Words changed = made_.variables.add(made_.recipe); !changed.empty())
      log_.warn("The recipe overrides the inherited {}; -e NAME would override the recipe",
                fmt::join(changed, ", "));
    read_model_path();
    read_mode();
    const std::array<RoleNames, 2> names = {
        {{"prefill", "PREFILL_", "xP", "high_throughput"}, {"decode", "DECODE_", "yD", "low_latency"}}};
    std::array<Flags, 2> flags;
    for (int side = 0; side < 2; ++side) {
      flags[side] = check_pieces(made_.recipe.flags_of(names[side].name, mode()));
      if (const Given device = among(flags[side], "--device"); device && device_ == DeviceChoice::kAuto)
        device_ = static_cast<DeviceChoice>(device->choice({"auto", "cpu", "cuda", "hip"}));
    }
    hardware_ = find_hardware(device_, variables());
    made_.on_gpus = hardware_.has_gpus;
    if (made_.on_gpus) made_.device = gpu_device_name(device_);
    made_.gpu_bytes = options_.gpu_bytes;
    if (const Given bytes = variables().find({"GPU_MEMORY"}); bytes && !made_.gpu_bytes)
      made_.gpu_bytes = bytes->size(1);
    per_node_ =
        choose("ranks per node", "--ranks-per-node",
               options_.ranks_per_node ? std::to_string(*options_.ranks_per_node) : "", {"GPUS_PER_NODE"});

    const Given topology = choose("topology", "--topology", options_.topology, {"TOPOLOGY"});
    std::array<Extent, 2> extents;
    for (int side = 0; side < 2; ++side)
      extents[side] =
          topology ? read_topology(*topology, wide_)[side] : usual_extent(names[side], flags[side]);
    nodes_ = extents[0].servers * extents[0].nodes + extents[1].servers * extents[1].nodes;
    for (int side = 0; side < 2; ++side)
      made_.roles[side] = make_role(names[side], flags[side], extents[side]);
    read_benchmark();
    return std::move(made_);
  }

 private:
  const Variables& variables() const { return made_.variables; }
  std::string mode() const { return wide_ ? "dp" : "tp"; }

  // A flag of launch outranks the variables that stand for it.
  Given choose(const char* what, const char* flag, const std::string& value,
               std::initializer_list<std::string> names) {
    Given given = value.empty() ? variables().find(names) : Argument{flag, {value}};
    if (given) made_.choices.emplace_back(what, *given);
    return given;
  }

  void read_model_path() {
    std::string& path = made_.model_path;
    const Given given =
        choose("model path", "--model-path", options_.model_path, {"MODEL_PATH", "MODEL_DIR"});
    if (!given) misuse("give the checkpoint's folder or hub name with --model-path or MODEL_PATH");
    path = given->name.starts_with("MODEL_DIR")
               ? (std::filesystem::path(given->text()) / made_.recipe.name).string()
               : given->text();
    if (std::error_code absent; std::filesystem::exists(path, absent))
      path = std::filesystem::absolute(path).lexically_normal();
  }

  void read_mode() {
    const Given wide = variables().find({"WIDE_EP"});
    wide_ = wide ? wide->on() : made_.recipe.speaks_of("dp") && !made_.recipe.speaks_of("tp");
    made_.choices.emplace_back("mode", Argument{wide ? wide->name : "the recipe's keys", {mode()}});
    const Given connector = variables().find({"CONNECTOR"});
    const Given backend = variables().find({"EP_BACKEND"});
    if (connector) connector->choice({"moriio", "rixl", "nixl"});
    if (backend) backend->choice({"mori", "deepep"});
    if (connector || backend)
      log_.info(
          "CONNECTOR and EP_BACKEND choose nothing here: baleen has its own exchange, and hands KV over UCX");
  }

  int group_size(const Flags& flags) const {
    return size_or(among(flags, "--tensor-parallel-size"), size_or(variables().find({"EP_TP_SIZE"}), 1));
  }

  // Of one server, if anything but its nodes decides it.
  std::optional<int> ranks_asked(const RoleNames& names, const Flags& flags) const {
    const Given slices = among(flags, "--tensor-parallel-size");
    const Given groups = wide_ ? variables().find({names.prefix + "DP_SIZE"}) : std::nullopt;
    if (groups) return size_or(groups, 1) * group_size(flags);
    const Given own = among(flags, "--data-parallel-size");
    if (!own && (wide_ || !slices)) return std::nullopt;
    const Given shared = among(flags, "--enable-dp-attention");
    return (shared && shared->on() ? 1 : size_or(own, 1)) * group_size(flags);
  }

  Extent usual_extent(const RoleNames& names, const Flags& flags) const {
    if (const Given nodes = variables().find({names.nodes}))
      return Extent::of_nodes(nodes->integer(1, kMostNodes), wide_);
    return {1, ceil_div(ranks_asked(names, flags).value_or(1), size_or(per_node_, kGpusOfANode))};
  }

  int usual_ranks_per_node() const {
    if (!hardware_.has_gpus) return wide_ ? kCpuRanksOfANode : 1;
    return hardware_.gpus_here ? static_cast<int>(std::bit_floor(
                                     static_cast<unsigned>(std::max(*hardware_.gpus_here / nodes_, 1))))
                               : kGpusOfANode;
  }

  Piece layout_flags(const RoleNames& names, const Flags& flags, int nodes) const {
    const std::optional<int> asked = ranks_asked(names, flags);
    const int slices = group_size(flags);
    const int usual = nodes * size_or(per_node_, usual_ranks_per_node());
    const int ranks = asked.value_or(wide_ && !per_node_ ? std::lcm(usual, slices) : usual);
    const int room =
        nodes *
        size_or(per_node_, hardware_.has_gpus && !hardware_.gpus_here ? kGpusOfANode : Layout::kMaxRanks);
    if (ranks > room || ranks % nodes != 0 || (wide_ && ranks % slices != 0)) {
      misuse(
          "a {} server's {} ranks, in groups of {}, do not go evenly on {} nodes of up to {}; change "
          "--topology or --ranks-per-node",
          names.name, ranks, slices, nodes, room / nodes);
    }
    Words words = {fmt::format("--nnodes={}", nodes)};
    const Given groups = wide_ ? variables().find({names.prefix + "DP_SIZE"}) : std::nullopt;
    if (wide_ && (groups || !asked))
      append(words, {fmt::format("--data-parallel-size={}", ranks / slices),
                     fmt::format("--tensor-parallel-size={}", slices)});
    if (!wide_ && !asked) words.push_back(fmt::format("--tensor-parallel-size={}", ranks));
    return {words, groups ? groups->name : "the topology"};
  }

  std::vector<Piece> flags_from_variables(const RoleNames& names) const {
    std::vector<Piece> pieces;
    const auto add = [&](const char* flag, const Given& given) {
      if (given) pieces.push_back({{fmt::format("{}={}", flag, given->text())}, given->name});
    };
    for (const auto& [name, flag] : {std::pair{"MAX_MODEL_LEN", "--max-model-len"},
                                     {"KV_BLOCK_SIZE", "--block-size"},
                                     {"KV_CACHE_DTYPE", "--kv-cache-dtype"},
                                     {"KV_CACHE_MEMORY_BYTES", "--kv-cache-memory-bytes"},
                                     {"GPU_MEMORY_UTILIZATION", "--gpu-memory-utilization"},
                                     {"CUDAGRAPH_CAPTURE_SIZES", "--cudagraph-capture-sizes"}}) {
      add(flag, variables().find({name}));
    }
    add("--compilation-config.cudagraph_mode",
        variables().find({names.prefix + "CUDAGRAPH_MODE", "VLLM_CUDAGRAPH_MODE"}));
    return pieces;
  }

  // The server reads VLLM_ALL2ALL_BACKEND too, and must find it agreeing, whatever its image has.
  void choose_exchange(const RoleNames& names, const Flags& flags, Role& role) const {
    const Given variable = variables().find({names.prefix + "MORI_BACKEND", "VLLM_ALL2ALL_BACKEND"});
    const bool in_recipe = flags.contains("--all2all-backend") || flags.contains("--deepep-mode");
    std::string& backend = role.variables["VLLM_ALL2ALL_BACKEND"];
    if (in_recipe ? !variable || variable->name.ends_with("(inherited)") : !variable && !wide_) return;
    const Given family = variables().find({"EP_BACKEND"});
    backend = variable ? variable->text()
                       : (family && family->is({"mori"}) ? "mori_" : "deepep_") + names.usual_mode;
    role.flags.push_back(
        {{"--all2all-backend=" + backend}, variable ? variable->name : "the role's default"});
    if (flags.contains("--deepep-mode")) role.flags.back().words.emplace_back("--deepep-mode=auto");
  }

  Role make_role(const RoleNames& names, const Flags& flags, const Extent& extent) const {
    Role role{.name = names.name, .servers = extent.servers, .has_threads = flags.contains("--threads")};
    Words defaults = {"--model=" + made_.model_path};
    if (!flags.contains("--served-model-name"))
      append(defaults,
             {"--served-model-name=" + made_.recipe.name, "--served-model-name=" + made_.model_path});
    if (wide_ && !flags.contains("--ep-size")) defaults.emplace_back("--enable-expert-parallel");
    role.flags = {{defaults, kOwn}};
    std::ranges::move(made_.recipe.flags_of(names.name, mode()), std::back_inserter(role.flags));
    const auto checked = std::ssize(role.flags);
    std::ranges::move(flags_from_variables(names), std::back_inserter(role.flags));
    choose_exchange(names, flags, role);
    check_pieces(std::span(role.flags).subspan(checked));
    role.flags.push_back(layout_flags(names, flags, extent.nodes));
    role.flags.push_back(
        {{"--disaggregation-mode=" + names.name, fmt::format("--device={}", made_.device)}, kOwn});

    try {
      const EngineOptions engine = parse_settings(command_named("serve"), role.words()).model.engine;
      require(!engine.layout.has_sides(), "launch starts no FFN servers");
      role.layout = engine.layout;
      role.exchange = engine.layout.ranks() == 1                          ? "none"
                      : !engine.exchange_mode                             ? "auto"
                      : engine.exchange_mode == ExchangeMode::kLowLatency ? "low_latency"
                                                                          : "high_throughput";
    } catch (const Error& error) {
      Words origins;
      for (const Piece& piece : role.flags) {
        if (piece.origin != kOwn) origins.push_back(piece.origin);
      }
      misuse("{}: {}\nIts flags come from {}", role.name, error.what(), fmt::join(origins, "; "));
    }
    return role;
  }

  void read_benchmark() {
    const Given name = choose("benchmark", "--benchmark", options_.benchmark, {"BENCHMARK_SCRIPT"});
    constexpr std::string_view kCommands[] = {"", "eval niah", "eval gsm8k", "bench serve", "bench serve"};
    const std::string_view command =
        kCommands[name ? name->choice({"none", "niah", "gsm8k", "serve", "sweep"}) : 0];
    if (command.empty() && !options_.benchmark_flags.empty()) misuse("--benchmark-args needs --benchmark");
    if (command.empty()) return;
    made_.benchmark = split_words(command);
    try {
      for (const std::string& text : options_.benchmark_flags) append(made_.benchmark, split_words(text));
      const Command parser = command_named(command);
      Words environment;
      for (const auto& [variable, flag] : parser.variables) {
        if (const Given given = variables().find({std::string(variable)}))
          environment.push_back(fmt::format("{}={}", variable, given->text()));
      }
      parse_settings(parser, std::span(made_.benchmark).subspan(2), environment);
    } catch (const Error& error) {
      misuse("the benchmark, `baleen {}`: {}", command, error.what());
    }
  }

  const Options& options_;
  const Log& log_;
  DeviceChoice device_;
  Deployment made_{.variables = Variables(options_)};
  bool wide_ = false;
  Hardware hardware_;
  Given per_node_;
  int nodes_ = 0;
};

}  // namespace

Words Role::words() const {
  Words all;
  for (const Piece& piece : flags) append(all, piece.words);
  return all;
}

std::string Role::describe() const {
  return fmt::format("{} server{} of {} node{}, {} rank{} wide (dp {}, tp {}); exchange {}", servers,
                     servers == 1 ? "" : "s", layout.nodes, layout.nodes == 1 ? "" : "s", layout.ranks(),
                     layout.ranks() == 1 ? "" : "s", layout.groups, layout.group_size, exchange);
}

int Deployment::nodes() const {
  return roles[0].servers * roles[0].layout.nodes + roles[1].servers * roles[1].layout.nodes;
}

Deployment resolve(const Settings& settings, const HardwareFinder& find_hardware, const Log& log) {
  return Resolver(settings, log).resolve(find_hardware);
}

}  // namespace baleen::launch
