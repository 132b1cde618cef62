#pragma once

// From a model's name to a running engine, in two calls, so that a command can check everything else between
// them.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cli/backends.h"
#include "engine/engine.h"
#include "server/served_model.h"

namespace baleen {

inline constexpr std::string_view kDefaultModel = "ibm-granite/granite-3.1-1b-a400m-instruct";

struct ModelOptions {
  std::string model;  // a folder or a hub name; empty for the default
  std::string revision;
  std::filesystem::path download_dir;
  std::string config_overrides;  // a JSON object, or empty
  bool dummy_weights = false;
  bool expect_fp8 = false;
  std::optional<uint64_t> seed;  // of dummy weights, and of requests that give none
  DeviceChoice device = DeviceChoice::kAuto;
  int threads = 0;
  EngineOptions engine;
};

struct TextOptions {
  bool enabled = true;
  std::string tokenizer;  // a folder or a hub name; empty for the model's own
  PromptOptions prompt;
  bool model_sampling = true;        // take sampling defaults from generation_config.json
  std::string generation_overrides;  // a JSON object with that file's keys, or empty
};

// A model whose files are at hand and which is known to fit. No weight has been read.
struct PreparedModel {
  std::string name;
  std::optional<uint64_t> seed;
  ModelConfig config;
  std::optional<Tokenizer> tokenizer;
  std::unique_ptr<PromptEncoder> prompt_encoder;
  std::unique_ptr<WeightStore> weights;
  std::unique_ptr<Backend> backend;
  Plan plan;
};

// Downloads what is missing, and logs the plan. A model, tokenizer or template that cannot be
// served is refused before its weights are downloaded.
PreparedModel prepare_model(const ModelOptions& options, const TextOptions& text, const Log& log);

// The engine must be destroyed before `model`.
std::unique_ptr<Engine> load_engine(const PreparedModel& model, const Log& log);

// The result refers to both arguments.
ServedModel served_model(const PreparedModel& model, Service& service);

}  // namespace baleen
