#include "cli/launch/slurm.h"

#include <algorithm>
#include <iterator>
#include <sstream>
#include <thread>

#include "cli/commands.h"
#include "cli/launch/child.h"
#include "cli/launch/words.h"

namespace baleen::launch {
namespace {

constexpr auto kPoll = std::chrono::milliseconds(100);

Words ask(const Words& command, const Environment& inherited) {
  const Output output = output_of({command}, inherited);
  require(output.status == 0, "`{}` failed: {}", quoted(command), output.err);
  std::istringstream text(output.out);
  return {std::istream_iterator<std::string>(text), {}};
}

// Numeric, as a machine's own name may mean another address there than elsewhere.
std::string address_of(const std::string& node, const Environment& inherited) {
  constexpr std::string_view kField = "NodeAddr=";
  std::string name = node;
  for (const std::string& word : ask({"scontrol", "--oneliner", "show", "node", node}, inherited)) {
    if (word.starts_with(kField)) name = word.substr(kField.size());
  }
  return baleen::resolve(name, 0).front().host();
}

// sbatch reads % in a file's name as a pattern, unless it is doubled.
std::string as_pattern(const std::filesystem::path& path) {
  std::string pattern;
  for (const char c : path.string()) pattern.append(c == '%' ? 2 : 1, c);
  return pattern;
}

bool waits(const Launch& launch) {
  return launch.options().wait.value_or(!launch.deployment.benchmark.empty());
}

}  // namespace

bool is_in_allocation(const Environment& inherited) { return inherited.contains("SLURM_JOB_NODELIST"); }

bool slurm_has_gpus(const Environment& inherited) {
  const Output output = output_of({{"sinfo", "--noheader", "--format=%G"}}, inherited);
  return output.status != 0 || output.out.find("gpu") != std::string::npos;
}

std::vector<Host> allocated_hosts(const Launch& launch) {
  const Environment& inherited = launch.inherited();
  std::vector<Host> hosts;
  for (const std::string& node :
       ask({"scontrol", "show", "hostnames", inherited.at("SLURM_JOB_NODELIST")}, inherited))
    hosts.push_back({node, address_of(node, inherited)});
  const int needed = launch.deployment.on_gpus ? launch.deployment.nodes() : 1;
  require(std::ssize(hosts) >= needed, "the topology needs {} nodes, and the allocation has {}", needed,
          hosts.size());
  const auto is_loopback = [](const Host& host) {
    return baleen::resolve(host.address, 0).front().is_loopback();
  };
  if (const auto odd = std::ranges::find_if(hosts, is_loopback);
      odd != hosts.end() && !std::ranges::all_of(hosts, is_loopback))
    fail("{} resolves to {}, which the other nodes cannot reach; give it a NodeAddr in slurm.conf", odd->name,
         odd->address);
  return hosts;
}

Words sbatch_words(const Launch& launch) {
  const Deployment& deployment = launch.deployment;
  const std::filesystem::path& folder = launch.options().log_folder;
  // Nodes on the CPU can share machines.
  Words words = {"sbatch",
                 "--parsable",
                 "--export=ALL",
                 "--exclusive",
                 "--job-name=" + object_name(deployment, "job"),
                 fmt::format("--nodes={}{}", deployment.on_gpus ? "" : "1-", deployment.nodes()),
                 "--ntasks-per-node=1",
                 "--mem=0",
                 "--output=" + as_pattern(folder / "job.out"),
                 "--error=" + as_pattern(folder / "launch.log")};
  if (deployment.on_gpus) {
    words.push_back(fmt::format("--gpus-per-node={}", std::max(deployment.roles[0].layout.node_size(),
                                                               deployment.roles[1].layout.node_size())));
  }
  if (waits(launch)) words.emplace_back("--wait");
  append(words, launch.options().sbatch_flags);
  words.push_back(folder / "job.sh");
  return words;
}

void submit(const Launch& launch) {
  const std::filesystem::path& folder = launch.options().log_folder;
  // The recipe may be edited while the job is queued.
  write_private_file(folder / "recipes.yaml", launch.deployment.recipe.text);
  write_private_file(folder / "job.sh", fmt::format("#!/bin/sh\nexec {}\n",
                                                    quoted(direct_command({.words = {"launch"}}).words)));
  for (const char* name : {"job.out", "launch.log"}) write_private_file(folder / name, "");
  Words words = launch.options().words;
  append(words, {"--recipes=" + (folder / "recipes.yaml").string(), "--log-dir=" + folder.string(),
                 fmt::format("--device={}", launch.deployment.device)});

  stop_signals();
  const ScratchFile answer;
  Child sbatch({sbatch_words(launch), {{std::string(kJobVariable), quoted(words)}}}, launch.inherited(),
               answer.path(), {});
  std::string id;
  std::array<size_t, 2> shown{};
  for (bool ended = false, cancelled = false; !ended; std::this_thread::sleep_for(kPoll)) {
    ended = sbatch.status().has_value();
    if (const std::string line = text_of(answer.path()); id.empty() && line.ends_with('\n')) {
      id = line.substr(0, line.find_first_of(";\n"));
      launch.log.info("Submitted job {}", id);
    }
    if (!id.empty() && stop_signals() > 0 && !std::exchange(cancelled, true))
      ask({"scancel", id}, launch.inherited());
    require(stop_signals() < 2, "not waiting for the job's end");
    for (int i = 0; i < 2 && waits(launch); ++i) {
      const std::string news = text_of(folder / (i == 0 ? "job.out" : "launch.log"), shown[i]);
      shown[i] += news.size();
      fmt::print(i == 0 ? stdout : stderr, "{}", news);
    }
  }
  require(!id.empty(), "sbatch did not take the job");
  require(stop_signals() == 0, "job {} was cancelled", id);
  if (sbatch.wait() != 0)
    throw FailedTest(sbatch.wait(), fmt::format("job {} exited with {}", id, sbatch.wait()));
  if (!waits(launch)) fmt::print("{}\n", id);
}

}  // namespace baleen::launch
