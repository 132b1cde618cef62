#pragma once

#include <span>
#include <string>
#include <vector>

#include "ops/sizing.h"

namespace baleen {

// The operations of one model's layer, as one rank has them.
struct LayerShapes {
  std::string name;
  int hidden = 0;
  int vocabulary = 0;
  std::vector<WeightShape> linears;
  std::vector<WeightShape> logits;  // whose results are F32
  MlpShape shared;
  std::vector<MlpShape> experts;
  RoutingRule rule;
  bool biased_routing = false;
  std::vector<LatentShape> latents;
  int compressed_heads = 0;  // with an indexer and four residual streams, if there are any
};

// Without names: all, or on the host the smallest. Throws Error for a name that is not known.
std::vector<LayerShapes> shapes_named(std::span<const std::string> names, const DeviceTraits& device);

}  // namespace baleen
