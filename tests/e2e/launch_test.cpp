// `baleen launch` on this machine. test_slurm.py runs it under Slurm.

#include <csignal>
#include <future>

#include "cli/program.h"
#include "e2e/fleet.h"

namespace baleen {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr std::string_view kKey = "Authorization: Bearer user-key\r\n";
constexpr std::string_view kOddText = R"(a "b" 'c' $(touch pwned) `d` \n; *)";

Launch launching(const Words& flags) {
  return with({.flags = {"--model-path=models/test-model", "--device=cpu", "-e", "MAX_MODEL_LEN=4096"},
               .launches = true},
              flags);
}

// The latest of each name.
std::map<std::string, pid_t> processes_of(const ServerProcess& launch) {
  std::map<std::string, pid_t> found;
  std::istringstream log(launch.log());
  for (std::string word, name; log >> word;) {
    if (word == "Started") log >> name >> word >> word >> found[name];
  }
  return found;
}

std::string proc_file(pid_t pid, const char* name) {
  return file_text(fmt::format("/proc/{}/{}", pid, name));
}

bool leaves_nothing(const ServerProcess& launch) {
  const auto processes = processes_of(launch);
  return !processes.empty() && eventually([&] {
    return std::ranges::all_of(processes,
                               [](const auto& entry) { return proc_file(entry.second, "cmdline").empty(); });
  });
}

std::string variable_of(pid_t pid, const std::string& name) {
  std::istringstream entries(proc_file(pid, "environ"));
  for (std::string entry; std::getline(entries, entry, '\0');) {
    if (entry.starts_with(name + "=")) return entry.substr(name.size() + 1);
  }
  return {};
}

TEST(Launch, RunsTheGateFromTheOldVariablesAndGathersTheLogs) {
  Launch launch = launching({"--topology=2P2D"});
  launch.environment = {"MODEL_NAME=DeepSeek-V3", "BENCHMARK_SCRIPT=niah", "CONNECTOR=moriio", "WIDE_EP=1",
                        "EP_BACKEND=mori",        "NIAH_WORDS=2000"};
  ServerProcess job(launch, ServerProcess::NoWait{});
  EXPECT_EQ(job.wait(), 0) << job.log();
  EXPECT_THAT(job.log(), AllOf(HasSubstr("PASS"), Not(HasSubstr("Killing"))));
  EXPECT_TRUE(leaves_nothing(job));
  EXPECT_EQ(Json::parse(file_text(job.folder() / "benchmark.json"))["passed"], true);
  EXPECT_THAT(file_text(job.folder() / "prefill-0-node-1.log"), HasSubstr("high-throughput"));
  EXPECT_THAT(file_text(job.folder() / "decode-0-node-0.log"),
              AllOf(HasSubstr("low-latency"), HasSubstr("Stopped")));
  EXPECT_FALSE(std::filesystem::exists(job.folder() / "admin-key"));
}

TEST(Launch, ExitsAsItsGateDoes) {
  ServerProcess job(
      launching({"--model=test-model", "--benchmark=niah", "--benchmark-args", "--words 100 --max-tokens 3"}),
      ServerProcess::NoWait{});
  EXPECT_EQ(job.wait(), 4) << job.log();
  EXPECT_TRUE(leaves_nothing(job));
}

TEST(Launch, StartsNothingIfAPlanDoesNotFit) {
  ServerProcess job(launching({"--model=test-model", "-e", "KV_CACHE_MEMORY_BYTES=900GiB"}),
                    ServerProcess::NoWait{});
  EXPECT_EQ(job.wait(), 1);
  EXPECT_THAT(job.log(), AllOf(HasSubstr("does not fit"), Not(HasSubstr("Started"))));
}

TEST(Launch, LeavesNothingHoweverItEnds) {
  for (const auto& [victim, signal, status] :
       {std::tuple<std::string, int, int>{"decode-0-node-1", SIGKILL, 1},
        {"router", SIGKILL, 1},
        {"", SIGTERM, 0},
        {"", SIGKILL, 137}}) {
    ServerProcess job(launching({"--model=test-model", "--topology=1P2D"}), ServerProcess::NoWait{});
    job.await_serving();
    if (victim.empty()) job.signal(signal);
    if (!victim.empty()) kill(processes_of(job).at(victim), signal);
    EXPECT_EQ(job.wait(), status) << job.log();
    EXPECT_TRUE(leaves_nothing(job));
    EXPECT_THAT(job.log(), HasSubstr(victim.empty() ? "" : victim + " was killed by signal 9"));
  }
}

TEST(Launch, ReplacesEveryServerUnderLoadAndNoRequestFails) {
  ServerProcess job(launching({"--model=test-model", "--topology=2x1P2x2D"}), ServerProcess::NoWait{});
  job.await_serving();
  const std::map<std::string, pid_t> before = processes_of(job);
  std::atomic<bool> done = false;
  const auto load = [&](bool stream) {
    const std::string body = Json{
        {"prompt", " otter heron"},
        {"max_tokens", 40},
        {"ignore_eos", true},
        {"seed", 1},
        {"stream", stream}}.dump();
    std::map<std::string, int> texts;
    while (!done) {
      const Answer answer = job.post("/v1/completions", body);
      require(answer.status == 200, "{}", answer.body);
      std::string text;
      for (const Json& part : stream ? answer.events() : std::vector{answer.json()})
        text += part.at("choices")[0].at("text").get<std::string>();
      ++texts[text];
    }
    return texts;
  };
  std::vector<std::future<std::map<std::string, int>>> clients;
  for (const bool stream : {true, true, false, false})
    clients.push_back(std::async(std::launch::async, load, stream));
  job.signal(SIGUSR1);
  EXPECT_NO_THROW(job.await_line("Every server has been replaced"));
  done = true;
  for (auto& client : clients)
    EXPECT_THAT(client.get(), testing::ElementsAre(testing::Pair(testing::_, testing::Gt(1))));
  for (const auto& [name, pid] : processes_of(job))
    EXPECT_EQ(pid == before.at(name), name == "router") << name;
}

// Stands in for the engine: it gives the program only what the command line names, and outlives a killed
// client.
constexpr std::string_view kEngine = R"(#!/bin/bash
variables=()
for word; do
  shift
  case $word in
    --env=*=*) variables+=("${word#--env=}") ;;
    --env=*) name=${word#--env=} && variables+=("$name=${!name}") ;;
    an-image) break ;;
  esac
done
setsid env -i "${variables[@]}" FROM_IMAGE=1 "$BALEEN" "$@" <&0 &
echo $! >>"$0.pids"
wait $!
)";

TEST(Launch, PassesTextAsTextAndKeepsSecretsOutOfSight) {
  const Files files;
  std::filesystem::permissions(files.write("bin/docker", kEngine), std::filesystem::perms::owner_all);
  const std::string recipes = files.write(
      "models.yaml",
      Json{{"m", {{"env", {{"ODD", kOddText}}}, {"dp_flags", {"--served-model-name", kOddText}}}}}.dump());
  for (const bool contained : {false, true}) {
    Launch launch = launching({recipes, "--topology=2P1D"});
    launch.environment = {"BALEEN_API_KEY=user-key", "ODD=inherited", "BALEEN=" BALEEN_BINARY,
                          "PATH=" + files.path("bin") + ":/usr/bin:/bin"};
    if (contained) launch.flags.emplace_back("--image=an-image");
    ServerProcess job(launch, ServerProcess::NoWait{});
    job.await_serving();
    EXPECT_EQ(job.get("/v1/models", kKey).json()["data"][0]["id"], kOddText);

    std::vector<pid_t> pids;
    for (const auto& [name, pid] : processes_of(job)) pids.push_back(pid);
    std::istringstream inside(files.read("bin/docker.pids"));
    pids.insert(pids.end(), std::istream_iterator<pid_t>(inside), {});
    const pid_t server = *std::ranges::find_if(pids.rbegin(), pids.rend(), [](pid_t pid) {
      return !variable_of(pid, "BALEEN_CLUSTER_SECRET").empty();
    });
    EXPECT_EQ(variable_of(server, "ODD"), kOddText);
    EXPECT_EQ(variable_of(server, "FROM_IMAGE"), contained ? "1" : "");
    std::string in_sight = job.log();
    for (const pid_t pid : pids) in_sight += proc_file(pid, "cmdline");
    for (const auto& [name, pid] : processes_of(job)) in_sight += file_text(job.folder() / (name + ".log"));
    for (const char* name : {"BALEEN_CLUSTER_SECRET", "BALEEN_ADMIN_API_KEY", "BALEEN_API_KEY"})
      EXPECT_EQ(in_sight.find(variable_of(server, name)), std::string::npos) << name;

    job.signal(SIGKILL);
    for (const pid_t pid : pids) EXPECT_TRUE(eventually([&] { return proc_file(pid, "cmdline").empty(); }));
  }
  EXPECT_FALSE(std::filesystem::exists("pwned"));
}

TEST(Launch, TheApiKeyAloneChangesNothing) {
  ServerProcess job(launching({"--model=test-model", "--api-key=user-key"}), ServerProcess::NoWait{});
  job.await_serving();
  std::string admin = file_text(job.folder() / "admin-key");
  admin = "Authorization: Bearer " + admin.insert(admin.size() - 1, "\r");
  const std::string url = job.get("/servers", admin).json()["servers"][0]["url"];
  const std::string body = Json{{"url", url}, {"role", "worker"}}.dump();
  EXPECT_EQ(job.post("/servers/join", body, kKey).status, 403);
  EXPECT_EQ(job.post("/servers/drain", body, kKey).status, 403);
  Client server(static_cast<uint16_t>(std::stoi(url.substr(url.rfind(':') + 1))));
  EXPECT_EQ(server.post("/start_expert_distribution_record", "", kKey).status, 403);
  EXPECT_EQ(job.post("/servers/drain", body, admin).status, 200);
}

}  // namespace
}  // namespace baleen
