#pragma once

// What a launch asks for, before it is known where it will run.

#include <array>

#include "cli/launch/variables.h"
#include "cli/settings.h"

namespace baleen::launch {

struct Role {
  std::string name;  // prefill or decode
  int servers = 1;
  Layout layout;             // of each
  std::vector<Piece> flags;  // in rising precedence
  Environment variables;     // that launch sets for it
  std::string exchange;      // low_latency, high_throughput, auto or none
  bool has_threads = false;  // by the recipe's word

  Words words() const;
  // "1 server of 2 nodes, 16 ranks wide (dp 16, tp 1); exchange high_throughput"
  std::string describe() const;
};

struct Deployment {
  Recipe recipe;
  Variables variables;
  std::string model_path;
  bool on_gpus = false;
  std::string_view device = "cpu";  // as --device takes it
  std::optional<size_t> gpu_bytes;  // of a cluster's, if they are known here
  std::array<Role, 2> roles;
  Words benchmark;                                        // a command of baleen's with its flags, or nothing
  std::vector<std::pair<std::string, Argument>> choices;  // for a dry run: each one's value, under its origin

  int nodes() const;
  bool on_amd() const { return device == "hip"; }
};

inline const char* visible_gpus_variable(std::string_view device) {
  return device == "hip" ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
}

// What the choice of a device comes to.
struct Hardware {
  bool has_gpus = false;
  std::optional<int> gpus_here;  // if all nodes must share these
};

using HardwareFinder = std::function<Hardware(DeviceChoice, const Variables&)>;

// Throws UsageError, naming where the fault came from.
Deployment resolve(const Settings& settings, const HardwareFinder& find_hardware, const Log& log);

}  // namespace baleen::launch
