#include "model/mlp.h"

namespace baleen {
namespace {

class DenseMlp final : public FeedForwardBlock {
 public:
  DenseMlp(const BuildContext& context, const std::string& prefix) : mlp_(context, prefix) {}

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

GroupMlp::GroupMlp(const BuildContext& context, const std::string& prefix, const MlpNames& names)
    : gating_(context.config.gating),
      weights_(context.loader.mlps(prefix + std::string(names.back()) + ".weight",
                                   [&](int) { return context.loader.open_mlp(prefix, names); })) {}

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
