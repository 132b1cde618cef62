#include "model/mlp.h"

namespace baleen {
namespace {

std::vector<ExpertId> placement_of(const BuildContext& context, int layer) {
  if (layer == context.config.layers) return draft_placement(context.steps.experts);
  return {context.placement[layer].begin(), context.placement[layer].end()};
}

// A rank's share of a MoE layer.
class Moe : public FeedForwardBlock {
 protected:
  Moe(const BuildContext& context, int layer, const MoeTensors& tensors)
      : rule_(context.config.moe->rule), gating_(context.config.gating) {
    const Share& share = context.share;
    if (share.attends()) router_ = context.loader.matrix(tensors.router);
    std::vector<ExpertId> opened;
    if (share.holds_experts()) {
      const int first_slot = share.layout().block_of(share.rank()) * context.steps.experts.slots_per_block();
      const std::vector<ExpertId> placement = placement_of(context, layer);
      experts_ = context.loader.mlps(tensors.experts, [&](int slot) {
        return tensors.open_expert(static_cast<int>(opened.emplace_back(placement[first_slot + slot])));
      });
    }
    context.bank->add_layer(experts_.get(), opened);
    if (!share.attends()) return;
    if (!tensors.bias.empty()) bias_ = context.loader.vector(tensors.bias);
    if (!tensors.logit_bias.empty()) logit_bias_ = context.loader.vector(tensors.logit_bias);
    if (!tensors.table.empty()) table_ = context.loader.picks(tensors.table);
    if (!tensors.shared.empty()) shared_.emplace(context, tensors.shared, tensors.names);
  }

  void route(const BlockCall& call, Range rows, const RouterTemporaries& memory, ExpertId* picks) const {
    if (rows.count == 0) return;
    call.stream.linear({.input = call.input.slice_rows(rows.first, rows.count),
                        .weight = router_.get(),
                        .out = memory.logits,
                        .scratch = call.scratch});
    if (logit_bias_.buffer) call.stream.add_bias({memory.logits, logit_bias_.data()});
    call.stream.route({.rule = rule_,
                       .logits = memory.logits,
                       .bias = bias_.data(),
                       .positions = call.batch.layouts[0].positions + rows.first,
                       .picks = picks,
                       .weights = memory.weights,
                       .table = table_.data(),
                       .tokens = call.batch.tokens + rows.first,
                       .latest_tokens = call.batch.latest_tokens});
  }

  RoutingRule rule_;
  Gating gating_;
  std::unique_ptr<PackedMatrix> router_;
  DeviceVector logit_bias_;  // these three may be empty
  DeviceVector bias_;
  DeviceArray<ExpertId> table_;
  std::unique_ptr<PackedMlps> experts_;
  std::optional<GroupMlp> shared_;
};

// The only rank has every expert, and its rows stay where they are.
class LocalMoe final : public Moe {
 public:
  LocalMoe(const BuildContext& context, int layer, const MoeTensors& tensors)
      : Moe(context, layer, tensors), dtype_(context.precision.activation) {}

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
// terms of the shared expert. The group then shares the finished rows. An FFN rank has only the experts, and
// no rows.
class SpreadMoe final : public Moe {
 public:
  SpreadMoe(const BuildContext& context, int layer, const MoeTensors& tensors)
      : Moe(context, layer, tensors),
        plan_(context.steps.exchange),
        rank_(context.share.rank()),
        fp8_experts_(context.loader.dtype_of(tensors.experts) == DType::kFp8),
        placement_(context.bank->slot_table(layer)),
        held_(context.bank->held_table(layer)) {
    std::vector<int32_t> words(context.steps.experts.tables().words);
    context.bank->write_tables(layer, placement_of(context, layer), words.data());
    context.loader.write(context.bank->tables(layer), std::as_bytes(std::span(words)));
  }

  void run(const BlockCall& call, Stage stage, ExpertId* picks) const override {
    Lane& lane = *call.batch.lane;
    const Range own = plan_.layout.own_rows(rank_, call.batch.rows);
    Arena arena(call.temporaries);
    const RouterTemporaries router(arena, rule_, own.count);
    const OwnPicks own_picks{own.count, picks, router.weights, placement_};
    switch (stage) {
      case Stage::kAttendAndRoute: {
        route(call, own, router, picks);
        const Operand input = call.input.slice_rows(own.first, own.count);
        return lane.dispatch(call.layer, own_picks, fp8_experts_ ? input : Operand{input.values});
      }
      case Stage::kSharedExperts:
        if (!shared_) return;
        shared_->apply(call, call.out);
        return lane.offer(call.out, call.layer);
      case Stage::kRoutedExperts:
        return lane.serve(call.layer, {experts_.get(), held_, gating_}, call.scratch);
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
  bool fp8_experts_;
  SlotTable placement_;
  const ExpertId* held_;
};

}  // namespace

std::unique_ptr<FeedForwardBlock> make_moe(const BuildContext& context, int layer,
                                           const MoeTensors& tensors) {
  if (context.share.layout().ranks() == 1) return std::make_unique<LocalMoe>(context, layer, tensors);
  return std::make_unique<SpreadMoe>(context, layer, tensors);
}

}  // namespace baleen
