#include <fcntl.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <nlohmann/json.hpp>
#include <thread>

#include "cli/commands.h"
#include "cli/launch/child.h"
#include "cli/launch/targets.h"
#include "client/client.h"

namespace baleen::launch {
namespace {

using namespace std::chrono_literals;

constexpr auto kPoll = 50ms;
constexpr Seconds kReportPause{15};
constexpr Seconds kPartingTime{5};
constexpr double kProbeSeconds = 2;
constexpr int kShownLines = 8;

struct Interrupted {};

struct Running {
  Running(Process own, const CommandLine& line, const Environment& inherited, std::filesystem::path file)
      : process(std::move(own)), log(std::move(file)), child(line, inherited, log, log) {}

  Process process;
  std::filesystem::path log;
  Child child;
};

std::string last_words(const Running& running, int status) {
  const std::string text =
      text_of(running.log, std::max<uintmax_t>(std::filesystem::file_size(running.log), 8192) - 8192);
  size_t first = text.size();
  for (int line = 0; line <= kShownLines && first > 0 && first != std::string::npos; ++line)
    first = text.rfind('\n', first - 1);
  return fmt::format("{} {}. The end of {}:\n{}", running.process.name,
                     status > 128 ? fmt::format("was killed by signal {}", status - 128)
                                  : fmt::format("exited with {}", status),
                     running.log.string(), text.substr(first + 1, text.find_last_not_of('\n') - first));
}

class Supervisor {
 public:
  Supervisor(const Launch& launch, const Job& job) : launch_(launch), job_(job), log_(launch.log) {}

  void run() {
    try {
      check_plans();
      start(job_.router);
      for (const Process& node : job_.nodes) start(node);
      await_readiness();
      log_.info("Serving {} at {}, with its dashboard at /", launch_.deployment.recipe.name, job_.router.url);
      log_.info("Application startup complete.");
      const int status = job_.benchmark ? run_benchmark(*job_.benchmark) : serve();
      stop_all();
      if (status != 0) throw FailedTest(status, fmt::format("the benchmark exited with {}", status));
    } catch (const Interrupted&) {
      log_.info("Stopping; a second signal kills");
      stop_all();
      require(!job_.benchmark, "the launch was stopped before its benchmark had ended");
    } catch (const Error&) {
      stop([](const Process&) { return true; }, kPartingTime);
      throw;
    }
  }

 private:
  using Choice = std::function<bool(const Process&)>;

  Running& start(const Process& process, std::list<Running>& list) {
    return list.emplace_back(process, command_of(process, launch_.deployment, launch_.settings),
                             launch_.inherited(), launch_.options().log_folder / (process.name + ".log"));
  }
  void start(const Process& process) {
    const pid_t pid = start(process, running_).child.pid();
    log_.info("Started {} as process {}{}", process.name, pid,
              process.url.empty() ? "" : ", at " + process.url);
  }

  // Throws if any part has ended. The loss of one node ends its fellows, so one that was killed is named
  // first.
  void pause() {
    std::this_thread::sleep_for(kPoll);
    Running* worst = nullptr;
    for (Running& each : running_) {
      if (each.child.status() > (worst != nullptr ? worst->child.status() : std::nullopt)) worst = &each;
    }
    // Slurm signals a job's steps just before its script.
    if (worst != nullptr && launch_.options().slurm) std::this_thread::sleep_for(4 * kPoll);
    if (stop_signals() > 0) throw Interrupted();
    if (worst != nullptr) throw Error(last_words(*worst, worst->child.wait()));
  }

  void check_plans() {
    std::list<Running> planners;
    for (const Process& planner : job_.planners()) start(planner, planners);
    for (Running& planner : planners) {
      while (!planner.child.status()) pause();
      if (planner.child.wait() != 0) throw Error(last_words(planner, planner.child.wait()));
    }
    log_.info("Both roles' memory plans fit");
  }

  client::Json probe(const Process& process, const char* path) const {
    const auto key = process.variables.find("BALEEN_API_KEY");
    return client::send_one({.url = process.url,
                             .api_key = key != process.variables.end() ? key->second : "",
                             .timeout_seconds = kProbeSeconds,
                             .insecure = true,
                             .direct = true},
                            {path})
        .json();
  }

  // Empty once it is ready.
  std::string state_of(const Process& process) const {
    if (process.role == nullptr) {
      const client::Json report = probe(process, "/status");
      const client::Json& servers = client::value_at(report, "/servers");
      const auto is_up = [](const client::Json& server) { return client::text_at(server, "/state") == "up"; };
      return !servers.empty() && std::all_of(servers.begin(), servers.end(), is_up)
                 ? ""
                 : "not using every server";
    }
    const client::Json live = probe(process, "/live");
    const std::string state = client::text_at(live, "/state");
    const client::Json& progress = client::value_at(live, "/progress");
    if (state == "loading" && progress.is_number())
      return fmt::format("loading, at {:.0f}%", 100 * progress.get<double>());
    return state == "serving" ? "" : state.empty() ? "not answering" : state;
  }

  void await_readiness() {
    const Instant deadline = now() + Seconds(launch_.options().ready_seconds);
    Instant report = now() + kReportPause;
    const auto await = [&](const Process& process) {
      for (std::string state; pause(), !(state = state_of(process)).empty();) {
        require(now() < deadline, "{} is still {} after {} s; see its log in {}, or raise --ready-timeout",
                process.name, state, launch_.options().ready_seconds, launch_.options().log_folder.string());
        if (now() < report) continue;
        log_.info("Waiting for {}, which is {}", process.name, state);
        report = now() + kReportPause;
      }
    };
    for (const Process& node : job_.nodes) {
      if (!node.url.empty()) await(node);
    }
    await(job_.router);
  }

  int run_benchmark(const Process& process) {
    Child benchmark(direct_command(process), launch_.inherited(), {}, {});
    while (!benchmark.status()) pause();
    pause();
    return benchmark.wait();
  }

  [[noreturn]] int serve() {
    for (;; pause()) {
      if (take_restart_signal()) replace_servers();
    }
  }

  // A server that drains refuses new requests, which the router then sends to its fellows.
  void replace_servers() {
    if (std::ranges::count(launch_.deployment.roles, 1, &Role::servers) > 0)
      return log_.warn("Not replacing the servers: each role needs two, as in --topology 2x1P2x1D");
    for (const Process& leader : job_.nodes) {
      if (leader.url.empty()) continue;
      log_.info("Replacing {}", leader.server);
      const Choice is_its = [&](const Process& process) { return process.server == leader.server; };
      stop(is_its, drain_time());
      pause();
      for (const Process& node : job_.nodes) {
        if (is_its(node)) start(node);
      }
      await_readiness();
    }
    log_.info("Every server has been replaced");
  }

  Seconds drain_time() const { return launch_.settings.server.drain_time + kPartingTime; }

  void stop(const Choice& chosen, Seconds patience) {
    const auto is_chosen = [&](const Running& each) { return chosen(each.process); };
    const auto lingers = [&](Running& each) { return is_chosen(each) && !each.child.status(); };
    for (Running& each : running_) {
      if (is_chosen(each)) each.child.end_input();
    }
    const Instant deadline = now() + patience;
    while (std::ranges::any_of(running_, lingers) && now() < deadline && stop_signals() < 2)
      std::this_thread::sleep_for(kPoll);
    for (Running& each : running_) {
      if (lingers(each)) log_.warn("Killing {}", each.process.name);
    }
    running_.remove_if(is_chosen);
  }

  void stop_all() {
    stop([](const Process& process) { return process.role == nullptr; }, drain_time());
    stop([](const Process&) { return true; }, drain_time());
  }

  const Launch& launch_;
  const Job& job_;
  const Log& log_;
  std::list<Running> running_;
};

// For as long as the key is of use.
class KeyFile {
 public:
  KeyFile(const Launch& launch, const Job& job) : path_(launch.options().log_folder / "admin-key") {
    if (!job.secrets.contains(kAdminKey)) return;
    write_private_file(path_, job.secrets.at(kAdminKey) + "\n");
    launch.log.info("The admin key is in {} while this runs", path_.string());
  }
  KeyFile(const KeyFile&) = delete;
  KeyFile& operator=(const KeyFile&) = delete;
  ~KeyFile() { unlink(path_.c_str()); }

 private:
  std::filesystem::path path_;
};

}  // namespace

void supervise(const Launch& launch, const Job& job) {
  stop_signals();
  const KeyFile key(launch, job);
  Supervisor(launch, job).run();
}

void write_private_file(const std::filesystem::path& path, std::string_view text) {
  unlink(path.c_str());
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file || write(file.get(), text.data(), text.size()) != std::ssize(text))
    fail("cannot write {}: {}", path.string(), std::generic_category().message(errno));
}

}  // namespace baleen::launch
