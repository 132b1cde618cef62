#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "backend/reference/operations.h"

namespace baleen::reference {
namespace {

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

float gated(const Gating& gating, float gate, float up) {
  if (gating.kind == Gating::Kind::kSitu) {
    return gating.gate_limit * std::tanh(gate / gating.gate_limit) * sigmoid(gate) * gating.up_limit *
           std::tanh(up / gating.up_limit);
  }
  if (gating.kind != Gating::Kind::kSilu) {
    gate = std::min(gate, gating.gate_limit);
    up = std::clamp(up, -gating.up_limit, gating.up_limit);
  }
  if (gating.kind == Gating::Kind::kGptOss) return gate * sigmoid(Gating::kGptOssSlope * gate) * (up + 1);
  return gate * sigmoid(gate) * up;
}

void apply(const Mlp& mlp, const Gating& gating, const Operand& input, int row, float* out) {
  const std::vector<float> x = product_input(input, row, mlp.gate);
  const std::vector<float> up = multiply(mlp.up, x);
  std::vector<float> inner = multiply(mlp.gate, x);
  for (size_t i = 0; i < inner.size(); ++i) inner[i] = gated(gating, inner[i], up[i]);

  const int width = mlp.gate.shape.rows;
  const int blocks = ceil_div(width, kFp8Block);
  std::vector<uint8_t> codes(width);
  std::vector<float> scales(blocks);
  Operand operand{.values = {inner.data(), DType::kF32, 1, width, width}};
  if (input.quantized()) {
    operand.codes = {codes.data(), DType::kFp8, 1, width, width};
    operand.scales = {scales.data(), DType::kF32, 1, blocks, blocks};
    quantize(operand);
  }
  std::ranges::copy(multiply(mlp.down, product_input(operand, 0, mlp.down)), out);
}

// The indices of the `count` largest values, ascending.
std::vector<int> best(const std::vector<float>& values, int count) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return values[a] > values[b]; });
  order.resize(count);
  std::ranges::sort(order);
  return order;
}

std::vector<float> scores_of(const RoutingRule& rule, std::span<const float> logits) {
  std::vector<float> scores(logits.begin(), logits.end());
  if (rule.score == RoutingRule::Score::kSigmoid) {
    for (float& score : scores) score = sigmoid(score);
    return scores;
  }
  if (rule.score == RoutingRule::Score::kRootSoftplus) {
    for (float& score : scores)
      score = std::sqrt(std::max(score, 0.0F) + std::log1p(std::exp(-std::abs(score))));
    return scores;
  }
  const float largest = std::ranges::max(logits);
  for (float& score : scores) score = std::exp(score - largest);
  const auto total = static_cast<float>(std::accumulate(scores.begin(), scores.end(), 0.0));
  for (float& score : scores) score /= total;
  return scores;
}

void mask_dropped_groups(const RoutingRule& rule, std::vector<float>& choice) {
  const int size = rule.experts / rule.groups;
  std::vector<float> group_scores;
  for (auto first = choice.begin(); first != choice.end(); first += size) {
    std::vector<float> members(first, first + size);
    std::ranges::sort(members, std::greater());
    group_scores.push_back(rule.group_score == RoutingRule::GroupScore::kBest ? members[0]
                                                                              : members[0] + members[1]);
  }
  const std::vector<int> kept = best(group_scores, rule.kept_groups);
  for (int e = 0; e < rule.experts; ++e) {
    if (!std::ranges::binary_search(kept, e / size)) choice[e] = -INFINITY;
  }
}

void route_row(const RoutingRule& rule, std::span<const float> logits, const float* bias,
               const ExpertId* listed, ExpertId* picks, float* weights) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    for (int p = 0; p < rule.picks; ++p) picks[p] = ExpertId{p};
    std::fill_n(weights, rule.picks, NAN);
    return;
  }
  const std::vector<float> scores = scores_of(rule, logits);
  std::vector<float> choice = scores;
  for (int e = 0; bias != nullptr && e < rule.experts; ++e) choice[e] += bias[e];
  if (rule.groups > 1) mask_dropped_groups(rule, choice);
  for (int p = 0; listed != nullptr && p < rule.picks; ++p) choice[static_cast<size_t>(listed[p])] = INFINITY;

  const std::vector<int> chosen = best(choice, rule.picks);
  float total = 0;
  for (const int e : chosen) total += scores[e];
  for (int p = 0; p < rule.picks; ++p) {
    picks[p] = ExpertId{chosen[p]};
    weights[p] = scores[chosen[p]] / (rule.normalize ? total + 1e-20F : 1.0F) * rule.scale;
  }
}

}  // namespace

void mlp(const MlpArgs& args) {
  const auto& weights = static_cast<const Mlps&>(*args.weights);
  for (int r = 0; r < args.out.rows; ++r)
    apply(*weights.each.at(0), args.gating, args.input, r, args.out.row<float>(r));
}

void route(const RouteArgs& args) {
  const int picks = args.rule.picks;
  for (int r = 0, at = 0; r < args.logits.rows; ++r, at += picks) {
    if (args.positions[r] < 0) {
      std::fill_n(args.picks + at, picks, ExpertId::kNone);
      std::fill_n(args.weights + at, picks, 0.0F);
    } else {
      const std::span logits(args.logits.row<float>(r), args.rule.experts);
      route_row(args.rule, logits, args.bias, args.listed_picks(r), args.picks + at, args.weights + at);
    }
  }
}

void experts(const ExpertsArgs& args) {
  const auto& weights = static_cast<const Mlps&>(*args.weights);
  const PickList& list = args.list;
  for (int i = 0; i < (list.present() ? *list.count : args.out.rows); ++i) {
    if (args.picks[i] == ExpertId::kNone) continue;
    apply(*weights.each.at(static_cast<size_t>(args.picks[i])), args.gating, args.input,
          list.present() ? list.sources[i] : i / args.picks_per_row, args.out.row<float>(i));
  }
}

void combine(const CombineArgs& args) {
  for (int r = 0; r < args.out.rows; ++r) {
    for (int c = 0; c < args.out.cols; ++c) {
      float total = 0;
      float partial = 0;
      int group = -1;
      for (int i = r * args.picks_per_row; i < (r + 1) * args.picks_per_row; ++i) {
        if (args.picks[i] == ExpertId::kNone) continue;
        if (const int next = static_cast<int>(args.picks[i]) / args.sum_group_size; next != group) {
          total += std::exchange(partial, 0.0F);
          group = next;
        }
        partial = std::fma(args.weights[i], args.expert_outputs.row<float>(i)[c], partial);
      }
      total += partial;
      args.out.row<float>(r)[c] = args.shared.present() ? total + args.shared.row<float>(r)[c] : total;
    }
  }
}

}  // namespace baleen::reference
