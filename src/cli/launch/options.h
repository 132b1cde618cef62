#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace baleen::launch {

using Words = std::vector<std::string>;

// What `baleen launch` was given. docs/launch.md describes it.
struct Options {
  std::string recipes;
  std::string model;
  std::string model_path;
  std::string topology;
  std::optional<int> ranks_per_node;
  std::optional<size_t> gpu_bytes;
  Words variables;  // NAME=VALUE, or NAME for its value here

  std::string benchmark;
  Words benchmark_flags;  // each to be split as a shell would
  double ready_seconds = 3600;
  std::filesystem::path log_folder;
  bool dry_run = false;
  std::string host;  // the router's

  bool slurm = false;
  Words sbatch_flags;
  std::optional<bool> wait;
  int first_port = 20000;

  std::string image;
  std::string engine = "docker";
  Words engine_flags;

  std::filesystem::path manifests;
  std::string volume;

  // As they came, for a batch job to read again.
  Words words;
  Words environment;
};

}  // namespace baleen::launch
