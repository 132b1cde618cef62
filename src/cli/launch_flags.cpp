#include <algorithm>

#include "cli/flags.h"

namespace baleen {
namespace {

using launch::Options;

template <class T>
Flag kept(std::string_view names, std::string_view value, std::string_view help, T Options::* place) {
  return {names, value, help, [place](const Argument& a, Settings& s) { s.launch.*place = a.text(); }};
}

Flag gathered(std::string_view names, std::string_view value, std::string_view help,
              launch::Words Options::* place) {
  const auto apply = [place](const Argument& a, Settings& s) {
    std::ranges::copy(a.values, std::back_inserter(s.launch.*place));
  };
  return {.names = names, .value = value, .help = help, .apply = apply, .one_at_a_time = true};
}

Flag key_flag(std::string_view name, std::string_view help, const char* variable) {
  return {name, "KEY", help, [variable](const Argument& a, Settings& s) {
            s.launch.variables.push_back(fmt::format("{}={}", variable, a.text()));
          }};
}

FlagGroup deployment_flags() {
  return {
      "Deployment",
      {
          kept("--recipes", "FILE",
               "The same as RECIPES: a models.yaml (also MODELS_YAML; default: the built-in one)",
               &Options::recipes),
          kept("--model", "NAME", "Which of its recipes (also MODEL_NAME)", &Options::model),
          kept("--model-path", "PATH",
               "The checkpoint's folder or hub name (also MODEL_PATH, or MODEL_DIR for its parent)",
               &Options::model_path),
          kept("--topology", "SHAPE",
               "Each role's nodes, as in 2P2D, or its servers x their nodes, as in 2x1P1x4D (default 1P1D)",
               &Options::topology),
          {"--ranks-per-node --gpus-per-node", "N",
           "Also GPUS_PER_NODE (default: 8 on a cluster's GPUs, and a share of this machine's)",
           [](auto& a, auto& s) { s.launch.ranks_per_node = a.integer(1, Layout::kMaxRanks); }},
          device_flag(),
          {"--gpu-memory", "SIZE", "Of each GPU, to check plans away from them (also GPU_MEMORY)",
           [](auto& a, auto& s) { s.launch.gpu_bytes = a.size(kMiB); }},
          gathered(
              "--env -e", "NAME=VALUE...",
              "Set a variable, over the recipe's. Give it once for each; NAME alone takes the value here",
              &Options::variables),
          kept("--benchmark", "NAME",
               "Run niah, gsm8k or serve, and then stop (also BENCHMARK_SCRIPT; default none: serve until a "
               "signal)",
               &Options::benchmark),
          gathered("--benchmark-args", "FLAGS...", "Its flags, in one word", &Options::benchmark_flags),
          {"--ready-timeout", "SECONDS", "How long the servers may take to start (default 3600)",
           [](auto& a, auto& s) { s.launch.ready_seconds = a.real(0.001, 1e7); }},
          kept("--log-dir", "FOLDER", "Where each process's log goes (default: a new folder in baleen-logs)",
               &Options::log_folder),
          {"--dry-run", "", "Show every value, plan and command, and start nothing",
           [](auto& a, auto& s) { s.launch.dry_run = a.on(); }},
          json_flag(),
      }};
}

FlagGroup router_flags() {
  FlagGroup group{
      "The router and the keys",
      {
          kept("--host", "ADDRESS",
               "Where the router listens (default: 127.0.0.1 here, and its node's address on a cluster)",
               &Options::host),
          key_flag("--api-key", "That clients must give (also BALEEN_API_KEY)", "BALEEN_API_KEY"),
          key_flag("--admin-api-key",
                   "For routes that change a server (also BALEEN_ADMIN_API_KEY; default: a new one)",
                   "BALEEN_ADMIN_API_KEY"),
      }};
  std::ranges::copy_if(listening_flags().flags, std::back_inserter(group.flags), [](const Flag& flag) {
    return flag.names == "--port" || flag.names == "--shutdown-timeout" || flag.names.starts_with("--ssl");
  });
  return group;
}

FlagGroup place_flags() {
  return {
      "Clusters and containers",
      {
          {"--slurm", "", "Submit a job with sbatch; or, within an allocation, use its nodes",
           [](auto& a, auto& s) { s.launch.slurm = a.on(); }},
          gathered("--sbatch-arg", "WORD...", "One more argument for sbatch, such as --partition=gpu",
                   &Options::sbatch_flags),
          {"--wait", "", "Follow the job to its end, and cancel it at a signal (default: with a benchmark)",
           [](auto& a, auto& s) { s.launch.wait = a.on(); }},
          {"--first-port", "N", "Under Slurm, servers take the ports after this (default 20000)",
           [](auto& a, auto& s) { s.launch.first_port = a.integer(1024, 64000); }},
          kept("--image", "NAME", "Run the servers and the router in containers of this image",
               &Options::image),
          {"--container-engine", "NAME", "docker (default) or podman",
           [](auto& a, auto& s) {
             s.launch.engine = a.choice({"docker", "podman"}) == 0 ? "docker" : "podman";
           }},
          gathered("--container-arg", "WORD...",
                   "One more argument for the engine, such as --device=/dev/infiniband",
                   &Options::engine_flags),
          kept("--kubernetes", "FOLDER", "Write manifests there, and start nothing", &Options::manifests),
          kept("--model-volume", "CLAIM[:PATH]",
               "The volume claim that has the model, mounted at PATH or the model's (default: a host path)",
               &Options::volume),
      }};
}

}  // namespace

std::vector<FlagGroup> launch_flags() {
  return {deployment_flags(), router_flags(), place_flags(), general_flags()};
}

}  // namespace baleen
