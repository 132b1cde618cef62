#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "checkpoint/config.h"
#include "checkpoint/weight_store.h"

namespace baleen {

// The folder's model.safetensors, or the shards that its model.safetensors.index.json names. Rows are read
// straight into the caller's memory and nothing is mapped, so the store adds nothing to the resident set.
std::unique_ptr<WeightStore> open_safetensors(const std::filesystem::path& folder, const ModelConfig& config);

// Random weights in the config's dtypes. A value depends only on the config, the seed, its tensor's name and
// its place there. They are scaled to behave like a trained model's where speed and tests can tell:
// activations stay near 1 at any depth, attention and logits are peaked, and tokens spread over the experts.
std::unique_ptr<WeightStore> make_dummy_weights(const ModelConfig& config, uint64_t seed);

}  // namespace baleen
