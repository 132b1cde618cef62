#include "model/mlp.h"

#include "plan/layout_rules.h"

namespace baleen {
namespace {

class DenseMlp final : public FeedForwardBlock {
 public:
  DenseMlp(const BuildContext& context, const std::string& prefix) : mlp_(context, prefix) {}

  int picks_per_row() const override { return 0; }

  BlockMemory memory(const Backend& backend, const StepLimits& limits) const override {
    return {.scratch_bytes = mlp_.scratch_bytes(backend, limits.rows)};
  }

  // A dense layer is a shared expert with nothing routed beside it.
  void run(const BlockCall& call, Stage stage, ExpertId* /*picks*/) const override {
    if (stage != Stage::kSharedExperts) return;
    mlp_.apply(call, call.out);
    call.sum_over_group();
  }

 private:
  GroupMlp mlp_;
};

}  // namespace

Range mlp_part(const MlpSource& whole, int slices, int index) {
  return even_part(whole.gate.shape.rows, slices, index, slicing_unit(whole.gate.shape.dtype));
}

MlpSource slice_mlp(const MlpSource& whole, Range part) {
  return {slice_rows(whole.gate, part.first, part.count), slice_rows(whole.up, part.first, part.count),
          slice_cols(whole.down, part.first, part.count)};
}

GroupMlp::GroupMlp(const BuildContext& context, const std::string& prefix) : gating_(context.config.gating) {
  const MlpSource whole = context.loader.open_mlp(prefix);
  const Range part = mlp_part(whole, context.layout().group_size, context.layout().member_of(context.rank));
  if (part.count > 0) weights_ = context.loader.mlps(std::array{slice_mlp(whole, part)}, prefix);
}

size_t GroupMlp::scratch_bytes(const Backend& backend, int rows) const {
  return weights_ ? backend.mlp_scratch_bytes(weights_->shape, rows) : 0;
}

void GroupMlp::apply(const BlockCall& call, const Matrix& out) const {
  if (out.rows == 0) return;
  if (!weights_) return call.stream.fill(out.data, std::byte{0}, size_of(out.dtype) * out.rows * out.stride);
  call.stream.mlp({.input = call.input,
                   .weights = weights_.get(),
                   .out = out,
                   .scratch = call.scratch,
                   .gating = gating_});
}

std::unique_ptr<FeedForwardBlock> make_dense_mlp(const BuildContext& context, const std::string& prefix) {
  return std::make_unique<DenseMlp>(context, prefix);
}

}  // namespace baleen
