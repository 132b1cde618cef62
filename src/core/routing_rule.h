#pragma once

#include <cstdint>

#include "core/arithmetic.h"

namespace baleen {

// How a router's logits become picks and weights. Everything is in F32, and ties go to the lower index.
//
//   score   = softmax over all experts, sigmoid, or sqrt(softplus)
//   choice  = score + bias, where the layer has a bias
//   groups  : the `kept_groups` groups with the best group score stay; the others are masked with -infinity
//   picks   : the `picks` best experts by choice
//   weight  = score, divided by (the picks' sum + 1e-20) if `normalize`, times `scale`
//
// Granite's softmax over the picked logits is kSoftmax with `normalize`.
struct RoutingRule {
  enum class Score : uint8_t { kSoftmax, kSigmoid, kRootSoftplus };
  enum class GroupScore : uint8_t { kBest, kSumOfBestTwo };

  static constexpr float kLinearSoftplus = 20;  // from here on, softplus(x) is x in F32

  int experts = 0;
  int picks = 0;
  Score score = Score::kSoftmax;
  int groups = 1;  // runs of experts / groups consecutive ids
  int kept_groups = 1;
  GroupScore group_score = GroupScore::kBest;
  bool normalize = false;
  float scale = 1.0F;

  // How many consecutive expert ids share one partial sum when outputs are combined: a routing group, or an
  // eighth of the experts where there are no groups.
  constexpr int sum_group_size() const { return groups > 1 ? experts / groups : ceil_div(experts, 8); }
};

}  // namespace baleen
