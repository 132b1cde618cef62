#pragma once

#include <algorithm>

#include "checkpoint/checkpoints.h"
#include "checkpoint/failure.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/stores.h"

namespace baleen {

// A seeded checkpoint that a test damages before opening it.
struct Checkpoint {
  explicit Checkpoint(std::string_view model, std::string_view overrides = {})
      : config(tiny_config(model, overrides)), tensors(seeded_tensors(config, 5)) {}

  RawTensor& tensor(const std::string& name) { return *std::ranges::find(tensors, name, &RawTensor::name); }
  void remove(const std::string& name) {
    std::erase_if(tensors, [&](const RawTensor& each) { return each.name == name; });
  }
  void add_copy(const std::string& from, const std::string& name) {
    tensors.push_back(RawTensor(tensor(from)));
    tensors.back().name = name;
  }
  void write(int shards = 1) const { write_weights(folder.path(), tensors, shards); }
  std::filesystem::path file(std::string_view name = kSingleWeightsFile) const {
    return folder.path() / name;
  }
  std::unique_ptr<WeightStore> open() const { return open_safetensors(folder.path(), config); }
  void expect_refusal(const std::vector<std::string>& parts) const {
    expect_error([&] { open(); }, parts);
  }
  // As one file, whose name the error must hold.
  void write_and_expect_refusal(std::vector<std::string> parts) const {
    write();
    parts.push_back(file());
    expect_refusal(parts);
  }

  TemporaryFolder folder;
  ModelConfig config;
  std::vector<RawTensor> tensors;
};

}  // namespace baleen
