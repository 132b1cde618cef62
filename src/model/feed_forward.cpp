#include <algorithm>

#include "model/blocks.h"

namespace baleen {
namespace {

class DenseMlp final : public FeedForwardBlock {
 public:
  explicit DenseMlp(std::unique_ptr<PackedMlps> weights) : weights_(std::move(weights)) {}

  int picks_per_row() const override { return 0; }

  BlockMemory memory(const Backend& backend, const StepLimits& limits) const override {
    return {.scratch_bytes = backend.mlp_scratch_bytes(weights_->shape, limits.rows)};
  }

  // A dense layer is a shared expert with nothing routed beside it.
  void run(const BlockCall& call, Stage stage, ExpertId* /*picks*/) const override {
    if (stage != Stage::kSharedExperts) return;
    call.stream.mlp(
        {.input = call.input, .weights = weights_.get(), .out = call.out, .scratch = call.scratch});
  }

 private:
  std::unique_ptr<PackedMlps> weights_;
};

class Moe final : public FeedForwardBlock {
 public:
  Moe(const RoutingRule& rule, DType dtype, MoeWeights weights)
      : rule_(rule), dtype_(dtype), weights_(std::move(weights)) {}

  int picks_per_row() const override { return rule_.picks; }

  BlockMemory memory(const Backend& backend, const StepLimits& limits) const override {
    Arena arena;
    lay_out(arena, limits.rows);
    return {arena.used_bytes(),
            std::max({backend.linear_scratch_bytes(weights_.router->shape, limits.rows),
                      backend.experts_scratch_bytes(weights_.experts->shape, limits.rows, rule_.picks),
                      weights_.shared ? backend.mlp_scratch_bytes(weights_.shared->shape, limits.rows) : 0})};
  }

  void run(const BlockCall& call, Stage stage, ExpertId* picks) const override {
    Arena arena(call.temporaries);
    const Temporaries t = lay_out(arena, call.batch.rows);
    Stream& stream = call.stream;
    switch (stage) {
      case Stage::kAttendAndRoute:
        stream.linear(
            {.input = call.input, .weight = weights_.router.get(), .out = t.logits, .scratch = call.scratch});
        return stream.route({.rule = rule_,
                             .logits = t.logits,
                             .bias = weights_.bias.data(),
                             .positions = call.batch.layout.positions,
                             .picks = picks,
                             .weights = t.pick_weights});
      case Stage::kSharedExperts:
        if (!weights_.shared) return;
        return stream.mlp({.input = call.input,
                           .weights = weights_.shared.get(),
                           .out = t.shared,
                           .scratch = call.scratch});
      case Stage::kRoutedExperts:
        return stream.experts({.input = call.input,
                               .weights = weights_.experts.get(),
                               .picks = picks,
                               .picks_per_row = rule_.picks,
                               .out = t.routed,
                               .scratch = call.scratch});
      case Stage::kCombine:
        return stream.combine({.expert_outputs = t.routed,
                               .picks = picks,
                               .weights = t.pick_weights,
                               .picks_per_row = rule_.picks,
                               .sum_group_size = rule_.sum_group_size(),
                               .shared = t.shared,
                               .out = call.out});
    }
  }

 private:
  struct Temporaries {
    Matrix logits;
    float* pick_weights;
    Matrix routed;
    Matrix shared;
  };

  Temporaries lay_out(Arena& arena, int rows) const {
    const int hidden = weights_.experts->shape.hidden;
    return {.logits = arena.matrix(DType::kF32, rows, rule_.experts),
            .pick_weights = arena.take<float>(static_cast<size_t>(rows) * rule_.picks),
            .routed = arena.matrix(dtype_, rows * rule_.picks, hidden),
            .shared = weights_.shared ? arena.matrix(dtype_, rows, hidden) : Matrix{}};
  }

  RoutingRule rule_;
  DType dtype_;
  MoeWeights weights_;
};

}  // namespace

std::unique_ptr<FeedForwardBlock> make_dense_mlp(const BuildContext& context, const std::string& prefix) {
  return std::make_unique<DenseMlp>(context.loader.mlps(std::array{context.loader.open_mlp(prefix)}, prefix));
}

std::unique_ptr<FeedForwardBlock> make_moe(const BuildContext& context, MoeWeights weights) {
  return std::make_unique<Moe>(context.config.moe->rule, context.precision.activation, std::move(weights));
}

}  // namespace baleen
