#pragma once

// What the tests of placing, recording and moving experts share.

#include <chrono>
#include <thread>

#include "ranks/cluster.h"
#include "request/experts.h"
#include "support/random.h"

namespace baleen::test {

// Three layers of 32 experts, after a dense one.
inline constexpr std::string_view kFewExperts =
    R"({"num_attention_heads": 2, "num_key_value_heads": 2, "moe_intermediate_size": 64, "intermediate_size": 64,
        "n_routed_experts": 32, "num_hidden_layers": 4})";

// Any expert may have replicas, and anywhere, even beside itself.
inline Placement random_placement(const ModelConfig& config, int redundant, uint64_t seed) {
  const int experts = config.moe.value().rule.experts;
  Random random(seed);
  auto placement = Placement::filled(config.layers, experts + redundant);
  for (int layer = 0; layer < config.layers; ++layer) {
    std::ranges::transform(random.permutation(placement.width), placement[layer].begin(),
                           [&](int id) { return ExpertId{id < experts ? id : random.below(redundant / 2)}; });
  }
  return placement;
}

// Returns false if that has not come about in a minute.
template <class Condition>
bool eventually(const Condition& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace baleen::test
