#include <fmt/chrono.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/launch/slurm.h"
#include "cli/launch/words.h"
#include "comm/socket.h"

namespace baleen {
namespace {

using namespace launch;

constexpr int kPodPort = 8000;

// Ports that the kernel gives to nobody else, and on which a child can still listen.
class Ports {
 public:
  int reserve(const std::string& host, int port) {
    const Address address = baleen::resolve(host, port).front();
    const Descriptor& held =
        held_.emplace_back(socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int yes = 1;
    setsockopt(held.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    if (bind(held.get(), address.get(), address.size) != 0)
      fail("cannot listen on {}: {}; choose another with --port or --host", address.text(),
           std::generic_category().message(errno));
    return own_address(held).port();
  }

 private:
  std::vector<Descriptor> held_;
};

void check_options(const Settings& settings) {
  const Options& options = settings.launch;
  const bool pods = !options.manifests.empty();
  if (pods && options.slurm) misuse("give --slurm or --kubernetes, and not both");
  if (pods && options.image.empty()) misuse("--kubernetes needs --image");
  if (pods && !settings.server.certificate.chain_file.empty())
    misuse("under --kubernetes, leave TLS to an Ingress");
  if (!pods && !options.volume.empty()) misuse("--model-volume needs --kubernetes");
  if (!options.slurm && (!options.sbatch_flags.empty() || options.wait))
    misuse("--sbatch-arg and --wait need --slurm");
  if (!options.engine_flags.empty() && (pods || options.image.empty()))
    misuse("--container-arg needs --image, without --kubernetes");
  if (options.image.starts_with('-')) misuse("{:.80?} is not an image's name", options.image);
  if (options.gpu_bytes && !pods && !options.slurm && !options.dry_run)
    misuse("--gpu-memory is for a cluster's GPUs, or for --dry-run");
  http::serving_context(settings.server.certificate);
}

// A batch job has them in a variable.
Settings with_words_of_job(Settings settings) {
  Words& environment = settings.launch.environment;
  const std::string prefix = fmt::format("{}=", kJobVariable);
  const auto entry =
      std::ranges::find_if(environment, [&](const std::string& each) { return each.starts_with(prefix); });
  if (entry == environment.end() || !settings.launch.words.empty()) return settings;
  const Words words = split_words(entry->substr(prefix.size()));
  environment.erase(entry);
  return parse_settings(command_named("launch"), words, environment);
}

class Launcher {
 public:
  Launcher(const Settings& settings, const Log& log)
      : settings_(settings), options_(settings.launch), log_(log) {}

  void run() {
    const Deployment deployment = resolve(settings_, std::bind_front(&Launcher::find_hardware, this), log_);
    const Launch launch{settings_, deployment, log_};
    const bool submits = options_.slurm && !is_in_allocation(launch.inherited());
    const Job job = make_job(deployment, settings_, find_ground(launch));
    for (const Role& role : deployment.roles) log_.info("{}: {}", role.name, role.describe());
    if (options_.dry_run) return show(launch, job);
    if (submits || makes_pods()) check_plans_here(launch, job);
    if (makes_pods()) return write_manifests(launch, job);
    std::filesystem::create_directories(options_.log_folder);
    log_.info("The logs are in {}", options_.log_folder.string());
    submits ? submit(launch) : supervise(launch, job);
  }

 private:
  bool makes_pods() const { return !options_.manifests.empty(); }

  Hardware find_hardware(DeviceChoice device, const Variables& variables) {
    if (device == DeviceChoice::kCpu) return {};
    if (makes_pods() || options_.gpu_bytes) return {true};
    if (options_.slurm) {
      const bool has_gpus = device != DeviceChoice::kAuto || slurm_has_gpus(variables.inherited());
      if (!has_gpus) log_.info("Using the CPU: Slurm lists no GPU");
      return {has_gpus};
    }
    gpu_bytes_ = usable_gpus(device, log_);
    // The recipe or -e may name fewer than this process sees.
    if (const auto visible = variables.find({visible_gpus_variable(gpu_device_name(device))}))
      gpu_bytes_.resize(std::min<size_t>(gpu_bytes_.size(), 1 + std::ranges::count(visible->text(), ',')));
    return {!gpu_bytes_.empty(), static_cast<int>(gpu_bytes_.size())};
  }

  Ground find_ground(const Launch& launch) {
    const int port = settings_.server.port;
    if (!makes_pods() && !options_.slurm) {
      const Host here{.address = "127.0.0.1"};
      if (launch.deployment.on_gpus && gpu_bytes_.empty())
        gpu_bytes_.assign(2 * Layout::kMaxRanks, options_.gpu_bytes.value_or(0));
      return {{here},
              gpu_bytes_,
              [this, here] { return ports_.reserve(here.address, 0); },
              here,
              options_.dry_run ? port
                               : ports_.reserve(options_.host.empty() ? here.address : options_.host, port)};
    }
    // A server's two ports.
    if (makes_pods())
      return {.next_port = [turn = 0]() mutable { return kPodPort + turn++ % 2; },
              .router = {.address = object_name(launch.deployment, "router")},
              .router_port = port == 0 ? kPodPort : port};
    Ground ground{.next_port = [next = options_.first_port]() mutable { return ++next; },
                  .router_port = port == 0 ? options_.first_port : port};
    if (is_in_allocation(launch.inherited())) {
      ground.hosts = allocated_hosts(launch);
    } else {
      for (int node = 0; node < launch.deployment.nodes(); ++node)
        ground.hosts.push_back({fmt::format("node{}", node), fmt::format("node{}", node)});
    }
    ground.router = ground.hosts.front();
    return ground;
  }

  const Settings& settings_;
  const Options& options_;
  const Log& log_;
  std::vector<size_t> gpu_bytes_;
  Ports ports_;
};

}  // namespace

void run_launch(Settings settings, const Log& log) {
  settings = with_words_of_job(std::move(settings));
  check_options(settings);
  std::filesystem::path& folder = settings.launch.log_folder;
  if (folder.empty())
    folder =
        fmt::format("baleen-logs/{:%Y%m%d-%H%M%S}-{}",
                    std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()), getpid());
  folder = std::filesystem::absolute(folder);
  for (std::string* file : {&settings.server.certificate.chain_file, &settings.server.certificate.key_file}) {
    if (!file->empty()) *file = std::filesystem::absolute(*file);
  }
  Launcher(settings, log).run();
}

}  // namespace baleen
