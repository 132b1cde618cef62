#include "bench/kernels/shapes.h"

#include <algorithm>

#include "core/error.h"

namespace baleen {

std::vector<LayerShapes> shapes_named(std::span<const std::string> names, const DeviceTraits& device) {
  using enum DType;
  using Score = RoutingRule::Score;
  // V3's experts and heads are those of a rank of 32 and of 8, and V4-Pro's experts those of a rank of 8.
  const std::vector<LayerShapes> all = {
      {.name = "v3",
       .hidden = 7168,
       .vocabulary = 129280,
       .linears = {{kFp8, 2112, 7168}, {kFp8, 24576, 1536}, {kFp8, 7168, 16384}},
       .logits = {{kBf16, 256, 7168}},
       .shared = {kFp8, 1, 7168, 2048},
       .experts = {{kFp8, 8, 7168, 2048}, {kFp8, 32, 7168, 2048}},
       .rule = {256, 8, Score::kSigmoid, 8, 4, RoutingRule::GroupScore::kSumOfBestTwo, true, 2.5F},
       .biased_routing = true,
       .latents = {{128, kFp8}, {16, kFp8}}},
      {.name = "v4-pro",
       .hidden = 7168,
       .vocabulary = 129280,
       .linears = {{kFp8, 2048, 7168}, {kFp8, 65536, 1536}, {kFp8, 1024, 4096}},
       .shared = {kFp8, 1, 7168, 3072},
       .experts = {{kMxfp4, 48, 7168, 3072}},
       .rule = {.experts = 384, .picks = 6, .score = Score::kRootSoftplus, .normalize = true, .scale = 2.5F},
       .biased_routing = true,
       .compressed_heads = 128},
      {.name = "v2-lite",
       .hidden = 2048,
       .vocabulary = 102400,
       .linears = {{kBf16, 3648, 2048}, {kBf16, 2048, 2048}},
       .logits = {{kBf16, 102400, 2048}},
       .shared = {kBf16, 1, 2048, 2816},
       .experts = {{kBf16, 64, 2048, 1408}},
       .rule = {.experts = 64, .picks = 6},
       .latents = {{16, kBf16}}},
  };
  if (names.empty()) return device.host_memory ? std::vector{all.back()} : all;
  std::vector<LayerShapes> named;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(all, name, &LayerShapes::name);
    require(found != all.end(), "--shapes takes v3, v4-pro and v2-lite, not {:.40?}", name);
    named.push_back(*found);
  }
  return named;
}

}  // namespace baleen
