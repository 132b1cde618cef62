#include "model/mlp.h"

namespace baleen {
namespace {

// A rank's share of a MoE layer.
class Moe : public FeedForwardBlock {
 protected:
  Moe(const BuildContext& context, const MoeTensors& tensors)
      : rule_(context.config.moe->rule),
        gating_(context.config.gating),
        router_(context.loader.matrix(tensors.router)) {
    experts_ = context.loader.mlps(tensors.experts, [&](int expert) {
      opened_.push_back(ExpertId{expert});
      return tensors.open_expert(expert);
    });
    if (!tensors.bias.empty()) bias_ = context.loader.vector(tensors.bias);
    if (!tensors.shared.empty()) shared_.emplace(context, tensors.shared);
  }

  void route(const BlockCall& call, Range rows, const RouterTemporaries& memory, ExpertId* picks) const {
    if (rows.count == 0) return;
    call.stream.linear({.input = call.input.slice_rows(rows.first, rows.count),
                        .weight = router_.get(),
                        .out = memory.logits,
                        .scratch = call.scratch});
    call.stream.route({.rule = rule_,
                       .logits = memory.logits,
                       .bias = bias_.data(),
                       .positions = call.batch.layout.positions + rows.first,
                       .picks = picks,
                       .weights = memory.weights});
  }

  RoutingRule rule_;
  Gating gating_;
  std::unique_ptr<PackedMatrix> router_;
  DeviceVector bias_;  // may be empty
  std::unique_ptr<PackedMlps> experts_;
  std::vector<ExpertId> opened_;  // what `experts_` was packed from, in order
  std::optional<GroupMlp> shared_;
};

// The only rank has every expert, and its rows stay where they are.
class LocalMoe final : public Moe {
 public:
  LocalMoe(const BuildContext& context, const MoeTensors& tensors)
      : Moe(context, tensors), dtype_(context.precision.activation) {}

  void run(const BlockCall& call, Stage stage, ExpertId* picks) const override {
    Arena arena(call.temporaries);
    const LocalMoeTemporaries t(arena, rule_, experts_->shape.hidden, shared_.has_value(), dtype_,
                                call.batch.rows);
    switch (stage) {
      case Stage::kAttendAndRoute:
        return route(call, {0, call.batch.rows}, t.router, picks);
      case Stage::kSharedExperts:
        if (shared_) shared_->apply(call, t.shared);
        return;
      case Stage::kRoutedExperts:
        return call.stream.experts({.input = call.input,
                                    .weights = experts_.get(),
                                    .picks = picks,
                                    .picks_per_row = rule_.picks,
                                    .out = t.routed,
                                    .scratch = call.scratch,
                                    .gating = gating_});
      case Stage::kCombine:
        return call.stream.combine({.expert_outputs = t.routed,
                                    .picks = picks,
                                    .weights = t.router.weights,
                                    .picks_per_row = rule_.picks,
                                    .sum_group_size = rule_.sum_group_size(),
                                    .shared = t.shared,
                                    .out = call.out});
    }
  }

 private:
  DType dtype_;
};

// Each member of a group routes its own rows, and completes them from the experts' replies and the members'
// terms of the shared expert. The group then shares the finished rows.
class SpreadMoe final : public Moe {
 public:
  SpreadMoe(const BuildContext& context, const MoeTensors& tensors)
      : Moe(context, tensors),
        plan_(context.exchange),
        rank_(context.share.rank()),
        placement_(context.loader.array(linear_placement(plan_.layout, rule_.experts))) {
    // Arriving rows are checked against this table. Were it derived from the placement, a wrong placement
    // would agree with itself.
    std::vector<ExpertId> held = opened_;
    held.resize(plan_.layout.slots_per_block(rule_.experts), ExpertId::kNone);
    held_ = context.loader.array(held);
  }

  void run(const BlockCall& call, Stage stage, ExpertId* picks) const override {
    Lane& lane = *call.batch.lane;
    const Range own = plan_.layout.own_rows(rank_, call.batch.rows);
    Arena arena(call.temporaries);
    const RouterTemporaries router(arena, rule_, own.count);
    const OwnPicks own_picks{own.count, picks, router.weights, placement_.data()};
    switch (stage) {
      case Stage::kAttendAndRoute: {
        route(call, own, router, picks);
        const Operand input = call.input.slice_rows(own.first, own.count);
        return lane.dispatch(call.layer, own_picks,
                             experts_->shape.dtype == DType::kFp8 ? input : Operand{input.values});
      }
      case Stage::kSharedExperts:
        if (!shared_) return;
        shared_->apply(call, call.out);
        return lane.offer(call.out, call.layer);
      case Stage::kRoutedExperts:
        return lane.serve(call.layer, {experts_.get(), held_.data(), gating_}, call.scratch);
      case Stage::kCombine: {
        const Matrix out = call.out.slice_rows(own.first, own.count);
        if (shared_) lane.sum_own(call.out, call.layer);
        lane.settle(call.layer, own_picks, shared_ ? out : Matrix{}, out);
        return lane.spread_rows(call.out, call.layer);
      }
    }
  }

 private:
  ExchangePlan plan_;
  int rank_;
  DeviceArray<SlotId> placement_;
  DeviceArray<ExpertId> held_;
};

}  // namespace

std::unique_ptr<FeedForwardBlock> make_moe(const BuildContext& context, const MoeTensors& tensors) {
  if (context.share.layout().ranks() == 1) return std::make_unique<LocalMoe>(context, tensors);
  return std::make_unique<SpreadMoe>(context, tensors);
}

}  // namespace baleen
