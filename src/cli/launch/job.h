#pragma once

// A deployment as processes, each with its place.

#include "cli/launch/deployment.h"

namespace baleen::launch {

inline constexpr const char* kClusterSecret = "BALEEN_CLUSTER_SECRET";
inline constexpr const char* kAdminKey = "BALEEN_ADMIN_API_KEY";

// Kubernetes fills it in.
inline constexpr const char* kOwnPodAddress = "$(POD_IP)";

struct Host {
  std::string name;  // Slurm's, if it has one
  std::string address;
};

// Where a job is to run.
struct Ground {
  std::vector<Host> hosts;        // take the nodes in turn. With none, each node is a pod
  std::vector<size_t> gpu_bytes;  // of a lone host, whose GPUs the nodes share out
  std::function<int()> next_port;
  Host router;
  int router_port = 0;
};

struct Process {
  std::string name;    // "decode-0-node-1"
  std::string server;  // "decode-0"; empty for the router and the benchmark
  const Role* role = nullptr;
  Host host;
  std::string url;        // if it takes requests
  Words words;            // baleen's
  Environment variables;  // over those that it inherits

  // `baleen plan` in its place.
  Process planner() const;
};

struct Job {
  std::vector<Process> nodes;
  Process router;
  std::optional<Process> benchmark;
  Environment secrets;  // that launch has made

  std::vector<Process> planners() const;  // one for each role
};

// It refers to the deployment.
Job make_job(const Deployment& deployment, const Settings& settings, const Ground& ground);

// Of a Kubernetes object, which is also its name in DNS.
std::string object_name(const Deployment& deployment, std::string_view part);

struct CommandLine {
  Words words;
  Environment variables;  // over launch's own
};

// Through srun and a container engine, as the options ask. No secret is among the words.
CommandLine command_of(const Process& process, const Deployment& deployment, const Settings& settings);
// On this machine, whatever they ask.
CommandLine direct_command(const Process& process);

}  // namespace baleen::launch
