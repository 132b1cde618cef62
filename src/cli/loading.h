#pragma once

// From a model's name to a running engine, in two calls, so that a command can check everything else between
// them.

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cli/backends.h"
#include "cli/terms.h"
#include "engine/engine.h"
#include "server/served_model.h"

namespace baleen {

inline constexpr std::string_view kDefaultModel = "ibm-granite/granite-3.1-1b-a400m-instruct";

class Profile;

// This process's place among the nodes.
struct NodeOptions {
  int index = 0;
  std::string address = "127.0.0.1";  // of node 0
  int port = 29501;
  double meeting_seconds = 600;
  std::string secret;
};

struct ModelOptions {
  std::string model;  // a folder or a hub name; empty for the default
  std::string revision;
  std::filesystem::path download_dir;
  std::string config_overrides;  // a JSON object, or empty
  bool dummy_weights = false;
  std::optional<Scheme> scheme;
  int drafts = 0;
  std::optional<uint64_t> seed;  // of dummy weights, and of requests that give none
  DeviceChoice device = DeviceChoice::kAuto;
  KernelChoice kernels = KernelChoice::kAuto;
  bool check_kernels = false;        // even on a device that the project has been tested on
  int threads = 0;                   // for all of this node's ranks on the CPU; 0 for every usable core
  std::optional<int> ranks_per_gpu;  // default 1
  size_t memory_limit = SIZE_MAX;
  EngineOptions engine;
  std::string exchange_choice;  // the flag that set the engine's exchange mode
  NodeOptions node;
  HandOffSite hand_off;              // without its terms
  std::string_view command;          // every node must run the same
  std::shared_ptr<Profile> profile;  // or null
};

struct TextOptions {
  bool enabled = true;
  std::string tokenizer;  // a folder or a hub name; empty for the model's own
  PromptOptions prompt;
  bool model_sampling = true;        // take sampling defaults from generation_config.json
  std::string generation_overrides;  // a JSON object with that file's keys, or empty
};

// A model whose files are at hand. No weight has been read.
struct ModelFiles {
  std::string name;
  std::optional<uint64_t> seed;
  ModelConfig config;
  std::optional<Tokenizer> tokenizer;
  std::unique_ptr<PromptEncoder> prompt_encoder;
  std::shared_ptr<const WeightStore> weights;
};

// Downloads what is missing. Before the weights are, it checks the rest and calls `check`, with dummy ones.
void read_model(const ModelOptions& options, const TextOptions& text, const Log& log,
                const std::function<void(const ModelConfig&, const WeightStore&)>& check, ModelFiles& model);

// The config as dummy weights would leave it. The model may also be named by its config.json, and nothing
// else is read or downloaded.
ModelConfig read_config_alone(const ModelOptions& options, const Log& log);

using BackendOpener = std::function<Backends(const ModelOptions&, Range ranks, const Log&)>;

// Puts the back ends of these ranks under --profile, if it was given.
Backends profiled(Backends backends, const ModelOptions& options, int first_rank);

// A model that is known to fit this node, and that the other nodes have too.
struct PreparedModel : ModelFiles {
  Backends backends;
  int ranks_per_device = 1;
  size_t memory_limit = SIZE_MAX;
  Plan plan;
  Terms terms;  // that tell the model
  HandOffSite hand_off;
  std::unique_ptr<Network> network;
  std::function<void(size_t loaded_bytes, size_t total_bytes)> on_loading = [](size_t, size_t) {};

  // Opens the back ends of this node's ranks.
  void open(const ModelOptions& options, const Log& log, const BackendOpener& opener);
  Node node() const;
};

// Reads the model, logs its plan and meets the other nodes.
PreparedModel prepare_model(const ModelOptions& options, const TextOptions& text, const Log& log,
                            const BackendOpener& open = open_backends);
void log_plan(const ModelOptions& options, const ModelConfig& config, const DeviceTraits& device,
              const Plan& plan, const Log& log);

// The engine must be destroyed before `model`.
std::unique_ptr<Engine> load_engine(const PreparedModel& model, const Log& log);

// Loads the engine for the time of `work`. After a failure a rank's thread may be stuck for good, and waiting
// for it would keep the process from exiting. So if either throws, the engine and the model are never freed.
// The ranks then have `stop_time` to stop in, which is never less than a few seconds.
void with_engine(PreparedModel& model, const Log& log, const std::function<void(Engine&)>& work,
                 std::chrono::duration<double> stop_time = std::chrono::seconds(30));

// The result refers to both arguments.
ServedModel served_model(const PreparedModel& model, Service& service);

}  // namespace baleen
