#include "cli/launch/job.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "backend/cpu/host.h"
#include "cli/flags.h"
#include "cli/launch/words.h"
#include "comm/proof.h"

namespace baleen::launch {
namespace {

// What nodes get that have a host in common.
class Sharing {
 public:
  Sharing(const Deployment& deployment, const Ground& ground) : deployment_(deployment), ground_(ground) {
    for (const Role& role : deployment.roles) ranks_ += role.servers * role.layout.ranks();
    if (const auto visible = deployment.variables.find({visible_gpus_variable(deployment.device)})) {
      for (const auto name : std::views::split(visible->text(), ','))
        gpu_names_.emplace_back(name.begin(), name.end());
    }
    while (gpu_names_.size() < ground.gpu_bytes.size())
      gpu_names_.push_back(std::to_string(gpu_names_.size()));
  }

  void give(int index, Process& process) {
    const auto hosts = static_cast<int>(ground_.hosts.size());
    if (!ground_.gpu_bytes.empty()) return give_gpus(index, process);
    if (hosts == 0 || hosts >= deployment_.nodes()) return;
    const int sharers = ceil_div(deployment_.nodes(), hosts);
    process.words.push_back(fmt::format("--memory-limit={}", free_bytes_ / sharers));
    if (!process.role->has_threads)
      process.words.push_back(fmt::format("--threads={}", std::max(cpu::usable_processors() / sharers, 1)));
  }

 private:
  void give_gpus(int index, Process& process) {
    const auto gpus = static_cast<int>(ground_.gpu_bytes.size());
    const int ranks = process.role->layout.node_size();
    std::string& visible = process.variables[visible_gpus_variable(deployment_.device)];
    if (ranks_ <= gpus) {
      visible = fmt::to_string(
          fmt::join(std::span(gpu_names_).subspan(std::exchange(next_gpu_, next_gpu_ + ranks), ranks), ","));
      return;
    }
    const int gpu = index % gpus;
    visible = gpu_names_[gpu];
    append(process.words,
           {fmt::format("--ranks-per-gpu={}", ranks),
            fmt::format("--memory-limit={}",
                        ground_.gpu_bytes[gpu] / even_part(deployment_.nodes(), gpus, gpu).count)});
    // NCCL lets two processes share a GPU only if it takes them for two machines.
    process.variables.insert({{"NCCL_HOSTID", process.name},
                              {"NCCL_SOCKET_IFNAME", "lo"},
                              {"NCCL_IB_DISABLE", "1"},
                              {"NCCL_RAS_ENABLE", "0"}});
  }

  const Deployment& deployment_;
  const Ground& ground_;
  const size_t free_bytes_ = cpu::host_memory().free_bytes;
  int ranks_ = 0;
  Words gpu_names_;
  int next_gpu_ = 0;
};

// Those that the user has given travel with the rest, so that a container has them too.
Environment shared_variables(const Deployment& deployment, Environment& made) {
  Environment variables = deployment.variables.passed();
  if (const auto key = deployment.variables.find({"BALEEN_API_KEY", "VLLM_API_KEY"}))
    variables["BALEEN_API_KEY"] = key->text();
  for (const char* name : {kClusterSecret, kAdminKey}) {
    const auto given = deployment.variables.find({name});
    if (given && name == std::string_view(kClusterSecret)) checked_secret(given->name, given->text());
    variables[name] = given ? given->text() : made[name] = make_secret();
  }
  return variables;
}

std::string drain_flag(const Settings& settings) {
  return fmt::format("--shutdown-timeout={}",
                     std::chrono::duration<double>(settings.server.drain_time).count());
}

Process make_router(const Job& job, const Settings& settings, const Ground& ground, Environment variables) {
  const http::Certificate& certificate = settings.server.certificate;
  const std::string listening = settings.launch.host.empty()
                                    ? ground.hosts.empty() ? "0.0.0.0" : ground.router.address
                                    : settings.launch.host;
  const std::optional<IpAddress> own = IpAddress::parse(listening);
  const http::Url url{own && own->is_wildcard() ? ground.router.address : listening,
                      static_cast<uint16_t>(ground.router_port), !certificate.chain_file.empty()};
  variables.erase(kClusterSecret);
  Process router{
      .name = "router",
      .host = ground.router,
      .url = url.text(),
      .words = {"route", drain_flag(settings), "--host=" + listening, fmt::format("--port={}", url.port)},
      .variables = std::move(variables)};
  for (const Process& node : job.nodes) {
    if (!node.url.empty()) router.words.push_back(fmt::format("--{}={}", node.role->name, node.url));
  }
  if (url.tls) router.words.push_back("--ssl-certfile=" + certificate.chain_file);
  if (!certificate.key_file.empty()) router.words.push_back("--ssl-keyfile=" + certificate.key_file);
  return router;
}

Process make_benchmark(const Deployment& deployment, const Settings& settings, const Process& router) {
  Process benchmark{.name = "benchmark", .words = deployment.benchmark, .variables = router.variables};
  benchmark.variables.erase(kAdminKey);
  Words own = {"--base-url=" + router.url};
  if (settings.launch.manifests.empty())
    own.push_back("--save=" + (settings.launch.log_folder / "benchmark.json").string());
  // The certificate is for the name that clients use, and this is the process that launch has just started.
  if (router.url.starts_with("https")) own.emplace_back("--insecure");
  if (settings.json) own.emplace_back("--json");
  benchmark.words.insert(benchmark.words.begin() + 2, own.begin(), own.end());
  if (deployment.variables.find({"http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy"})) {
    const auto others = deployment.variables.find({"no_proxy", "NO_PROXY"});
    benchmark.variables["no_proxy"] = http::parse_url(router.url).host + (others ? "," + others->text() : "");
  }
  return benchmark;
}

// The option is a line of CSV.
std::string mount_of(const std::string& path) {
  std::string field;
  for (const char c : path) field.append(c == '"' ? 2 : 1, c);
  return fmt::format(R"(--mount=type=bind,"source={0}","target={0}",readonly)", field);
}

Words container_words(const Process& process, const Deployment& deployment, const Settings& settings) {
  const Options& options = settings.launch;
  Words words = {
      options.engine,       "run", "--rm", "--interactive", "--init", "--network=host", "--ipc=host",
      "--ulimit=memlock=-1"};
  if (process.role != nullptr && deployment.on_amd()) {
    words.insert(words.end(), {"--device=/dev/kfd", "--device=/dev/dri"});
  } else if (process.role != nullptr && deployment.on_gpus) {
    words.emplace_back(options.engine == "podman" ? "--device=nvidia.com/gpu=all" : "--gpus=all");
  }
  const http::Certificate& certificate = settings.server.certificate;
  for (const std::string& path : process.role != nullptr
                                     ? std::set{deployment.model_path}
                                     : std::set{certificate.chain_file, certificate.key_file}) {
    if (path.starts_with('/')) words.push_back(mount_of(path));
  }
  for (const auto& [name, value] : process.variables)
    words.push_back(is_secret(name) ? "--env=" + name : fmt::format("--env={}={}", name, value));
  append(words, options.engine_flags);
  append(words, {"--entrypoint=baleen", options.image});
  return words;
}

// A binary that is replaced under a running launch is found again at its path.
const std::string& own_program() {
  static const std::string kPath = std::filesystem::read_symlink("/proc/self/exe");
  return kPath;
}

}  // namespace

Process Process::planner() const {
  Process plan = *this;
  plan.name = role->name + "-plan";
  plan.words.front() = "plan";
  return plan;
}

std::vector<Process> Job::planners() const {
  const auto decode = std::ranges::find(nodes, nodes.back().role, &Process::role);
  return {nodes.front().planner(), decode->planner()};
}

Job make_job(const Deployment& deployment, const Settings& settings, const Ground& ground) {
  const bool pods = ground.hosts.empty();
  Job job;
  const Environment variables = shared_variables(deployment, job.secrets);
  Sharing sharing(deployment, ground);
  std::set<std::string> prefills;
  for (const Role& role : deployment.roles) {
    for (int server = 0; server < role.servers; ++server) {
      const std::string name = fmt::format("{}-{}", role.name, server);
      const auto host_of = [&](size_t index) {
        return pods ? Host{.address = object_name(deployment, name)}
                    : ground.hosts[index % ground.hosts.size()];
      };
      const http::Url url{host_of(job.nodes.size()).address, static_cast<uint16_t>(ground.next_port())};
      const int meeting_port = ground.next_port();
      if (role.name == "prefill") prefills.insert(url.host);
      for (int node = 0; node < role.layout.nodes; ++node) {
        Process process{.name = fmt::format("{}-node-{}", name, node),
                        .server = name,
                        .role = &role,
                        .host = host_of(job.nodes.size()),
                        .url = node == 0 ? url.text() : "",
                        .words = {"serve"},
                        .variables = role.variables};
        process.variables.insert(variables.begin(), variables.end());
        Words& words = process.words;
        words.push_back(drain_flag(settings));
        append(words, role.words());
        append(words,
               {"--host=" + (pods ? "0.0.0.0" : process.host.address), fmt::format("--port={}", url.port)});
        if (role.layout.nodes > 1) {
          append(words, {fmt::format("--node-rank={}", node),
                         "--master-addr=" + (pods && node == 0 ? kOwnPodAddress : url.host),
                         fmt::format("--master-port={}", meeting_port)});
        }
        if (role.name == "decode")
          words.push_back(fmt::format("--disaggregation-allowed-peers={}", fmt::join(prefills, ",")));
        if (role.name == "prefill" && !pods) words.emplace_back("--disaggregation-bootstrap-port=0");
        sharing.give(static_cast<int>(job.nodes.size()), process);
        if (!pods) words.emplace_back("--exit-with-stdin");
        job.nodes.push_back(std::move(process));
      }
    }
  }
  job.router = make_router(job, settings, ground, variables);
  if (!pods) job.router.words.emplace_back("--exit-with-stdin");
  if (!deployment.benchmark.empty()) job.benchmark = make_benchmark(deployment, settings, job.router);
  return job;
}

std::string object_name(const Deployment& deployment, std::string_view part) {
  std::string name = "baleen-";
  for (const unsigned char c : deployment.recipe.name.substr(0, 32))
    name += std::isalnum(c) != 0 ? static_cast<char>(std::tolower(c)) : '-';
  return fmt::format("{}-{}", name, part);
}

CommandLine direct_command(const Process& process) {
  CommandLine line{{own_program()}, process.variables};
  append(line.words, process.words);
  return line;
}

// The variables of the recipe are for baleen, and not for srun or the engine. Only the secrets pass through
// those.
CommandLine command_of(const Process& process, const Deployment& deployment, const Settings& settings) {
  const Options& options = settings.launch;
  if (!options.slurm && options.image.empty()) return direct_command(process);
  CommandLine line;
  if (options.slurm) {
    line.words = {"srun",
                  "--overlap",
                  "--nodes=1",
                  "--ntasks=1",
                  "--cpu-bind=none",
                  "--export=ALL",
                  "--nodelist=" + process.host.name,
                  "--job-name=" + process.name};
  }
  append(line.words, options.image.empty() ? Words{"env"} : container_words(process, deployment, settings));
  for (const auto& [name, value] : process.variables) {
    if (is_secret(name)) {
      line.variables[name] = value;
    } else if (options.image.empty()) {
      line.words.push_back(fmt::format("{}={}", name, value));
    }
  }
  if (options.image.empty()) line.words.push_back(own_program());
  append(line.words, process.words);
  return line;
}

}  // namespace baleen::launch
