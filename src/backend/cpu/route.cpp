#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/operations.h"
#include "core/error.h"

namespace baleen::cpu {
namespace {

// The best few of the values offered to it in ascending order of id, so that ties keep the lower id.
class Best {
 public:
  explicit Best(int count) : count_(count) {}

  void offer(int id, float value) {
    if (held_ == count_ && !(value > values_[held_ - 1])) return;
    int place = held_ < count_ ? held_++ : held_ - 1;
    for (; place > 0 && value > values_[place - 1]; --place) {
      values_[place] = values_[place - 1];
      ids_[place] = ids_[place - 1];
    }
    values_[place] = value;
    ids_[place] = id;
  }

  float sum() const { return std::accumulate(values_, values_ + held_, 0.0F); }

  // Ends the offers.
  std::span<const int> ascending_ids() {
    std::stable_sort(ids_, ids_ + held_);
    return {ids_, ids_ + held_};
  }

 private:
  static constexpr int kCapacity = std::max(kMaxPicks, kMaxExpertGroups);

  int count_;
  int held_ = 0;
  float values_[kCapacity];
  int ids_[kCapacity];
};

void score_row(const RoutingRule& rule, const float* logits, float* scores) {
  if (rule.score == RoutingRule::Score::kSigmoid) {
    for (int e = 0; e < rule.experts; ++e) scores[e] = 1 / (1 + std::exp(-logits[e]));
    return;
  }
  if (rule.score == RoutingRule::Score::kRootSoftplus) {
    for (int e = 0; e < rule.experts; ++e)
      scores[e] =
          std::sqrt(logits[e] > RoutingRule::kLinearSoftplus ? logits[e] : std::log1p(std::exp(logits[e])));
    return;
  }
  const float largest = *std::max_element(logits, logits + rule.experts);
  double total = 0;
  for (int e = 0; e < rule.experts; ++e) {
    scores[e] = std::exp(logits[e] - largest);
    total += scores[e];
  }
  for (int e = 0; e < rule.experts; ++e) scores[e] /= static_cast<float>(total);
}

void route_row(const RoutingRule& rule, const float* logits, const float* bias, const ExpertId* listed,
               ExpertId* picks, float* weights) {
  if (!std::all_of(logits, logits + rule.experts, [](float logit) { return std::isfinite(logit); })) {
    for (int p = 0; p < rule.picks; ++p) picks[p] = ExpertId{p};
    std::fill_n(weights, rule.picks, NAN);
    return;
  }
  float scores[kMaxExperts];
  score_row(rule, logits, scores);
  const int group_size = rule.experts / rule.groups;
  const auto offer_group = [&](int group, Best& best) {
    for (int e = group * group_size; e < (group + 1) * group_size; ++e) {
      best.offer(e, bias != nullptr ? scores[e] + bias[e] : scores[e]);
    }
  };

  Best groups(rule.kept_groups);
  for (int group = 0; group < rule.groups; ++group) {
    Best members(rule.group_score == RoutingRule::GroupScore::kBest ? 1 : 2);
    if (rule.groups > 1) offer_group(group, members);
    groups.offer(group, members.sum());
  }
  Best experts(rule.picks);
  if (listed != nullptr) {
    for (const ExpertId expert : std::span(listed, rule.picks)) experts.offer(static_cast<int>(expert), 0);
  } else {
    for (const int group : groups.ascending_ids()) offer_group(group, experts);
  }

  const std::span<const int> chosen = experts.ascending_ids();
  float total = 0;
  for (const int e : chosen) total += scores[e];
  for (int p = 0; p < rule.picks; ++p) {
    picks[p] = ExpertId{chosen[p]};
    weights[p] = scores[chosen[p]] / (rule.normalize ? total + 1e-20F : 1.0F) * rule.scale;
  }
}

}  // namespace

void route(const Context& context, const RouteArgs& args) {
  constexpr int kCostOfAnExpert = 32;  // in elements of a vectorised loop
  const int picks = args.rule.picks;
  require(args.rule.experts <= kMaxExperts && picks <= kMaxPicks && args.rule.groups <= kMaxExpertGroups,
          "cannot route to {} of {} experts in {} groups; the limits are {}, {} and {}", picks,
          args.rule.experts, args.rule.groups, kMaxPicks, kMaxExperts, kMaxExpertGroups);
  context.pool.for_each_row(args.logits.rows, args.rule.experts * kCostOfAnExpert, [&](int r) {
    const int first = r * picks;
    if (args.positions[r] < 0) {
      std::fill_n(args.picks + first, picks, ExpertId::kNone);
      std::fill_n(args.weights + first, picks, 0.0F);
    } else {
      route_row(args.rule, args.logits.row<float>(r), args.bias, args.listed_picks(r), args.picks + first,
                args.weights + first);
    }
  });
}

}  // namespace baleen::cpu
