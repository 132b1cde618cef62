#pragma once

// Small seeded checkpoints for any test: link baleen_test_checkpoints.

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"

namespace baleen {

// One for each published layout, with true head sizes, 2 or 3 layers, 4,096 positions, a vocabulary of 512
// (Granite's is 515) and end token 1. "v3_int4" is quantized like Kimi-K2.5, and "v3_mxfp4" like V4, whose
// clamp it has too. "v3_situ" has Kimi-K3's gating and packing, the latter in attention and every MLP.
// "v32" keeps 64 keys, "v32_bf16" 16, and "v4" 40 of its pooled entries.
inline constexpr std::array<std::string_view, 18> kTinyModels = {
    "v2_lite",  "v2", "v3",      "v3_fp8",   "v3_int8", "v3_int4", "v3_mxfp4", "v3_situ",     "v32",
    "v32_bf16", "v4", "kimi_k2", "kimi_k25", "gpt_oss", "granite", "llama",    "granite_f32", "llama_f16"};

// Holds only the config.json, which is enough for --load-format dummy.
std::filesystem::path tiny_model_folder(std::string_view name);
// `overrides` is a JSON object whose keys replace the config's own, or is empty.
std::string tiny_config_json(std::string_view name, std::string_view overrides = {});
ModelConfig tiny_config(std::string_view name, std::string_view overrides = {});

// Writes config.json and the weights of make_dummy_weights(config, seed): model.safetensors, or for several
// shards an index and files among which neighbouring tensors are scattered.
void write_checkpoint(const std::filesystem::path& folder, std::string_view config_json, uint64_t seed,
                      int shards = 1);

// The steps of the above, for tests that damage a checkpoint on the way.
struct RawTensor {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  std::string bytes;
};
std::vector<RawTensor> seeded_tensors(const ModelConfig& config, uint64_t seed);
std::string safetensors_file(const std::vector<RawTensor>& tensors);
std::string safetensors_file(std::string_view header, std::string_view data);
void write_weights(const std::filesystem::path& folder, const std::vector<RawTensor>& tensors,
                   int shards = 1);

// Makes the parent folders too.
void write_file(const std::filesystem::path& path, std::string_view contents);

// A new, empty folder that is removed with this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace baleen
