#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "engine/engine.h"

namespace baleen::test {

// An engine on one node, with the back ends of its ranks.
struct Deployment {
  Deployment(std::vector<std::unique_ptr<Backend>> ranks, const ModelConfig& config,
             const WeightStore& weights, const EngineOptions& options)
      : backends(std::move(ranks)) {
    Node node{.ranks_per_device = static_cast<int>(backends.size())};
    for (const auto& backend : backends) node.backends.push_back(backend.get());
    engine = start_engine(node, config, weights, make_plan(node, config, weights, options));
  }

  std::vector<std::unique_ptr<Backend>> backends;
  std::unique_ptr<Engine> engine;
};

}  // namespace baleen::test
