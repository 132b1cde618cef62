#include "model/blocks.h"

namespace baleen {
namespace {

// The routed experts of every layer, and nothing else. Its micro-batches have no rows, so a pass only serves
// those of other ranks.
class FfnModel final : public Model {
 public:
  FfnModel(const BuildContext& context, const Blueprint& blueprint)
      : share_(context.share), bank_(context.bank), layers_(context.config.loaded_layers()) {
    for (int i = context.config.dense_layers; i < context.config.loaded_layers(); ++i)
      layers_[i] = blueprint.feed_forward(i, layer_prefix(context.config, i));
  }

  const Share& share() const override { return share_; }
  ExpertBank& experts() override { return *bank_; }

  void run(Stream& stream, const MicroBatch& batch, int layer, Stage stage) const override {
    const Activations& a = *batch.activations;
    if (const auto& block = layers_[std::min(layer, share_.config().layers)])
      block->run({stream, batch, a.normed, a.branch, a.temporaries, a.scratch, layer}, stage, nullptr);
  }

  void embed(Stream& /*stream*/, const MicroBatch& /*batch*/) const override {}
  void finish(Stream& /*stream*/, const MicroBatch& /*batch*/) const override {}
  void logits(Stream& /*stream*/, const MicroBatch& /*batch*/, const int32_t* /*rows*/,
              const Matrix& /*out*/) const override {}
  void carry(Stream& /*stream*/, const MicroBatch& /*from*/, const int32_t* /*rows*/,
             const MicroBatch& /*to*/) const override {}
  Picks picks(const Activations& /*activations*/, int /*layer*/) const override { return {}; }
  HiddenState hidden_state(const MicroBatch& /*batch*/) const override { return {}; }

 private:
  Share share_;
  std::shared_ptr<ExpertBank> bank_;
  std::vector<std::unique_ptr<FeedForwardBlock>> layers_;  // null where dense
};

}  // namespace

std::unique_ptr<Model> make_ffn_model(const BuildContext& context, const Blueprint& blueprint) {
  return std::make_unique<FfnModel>(context, blueprint);
}

}  // namespace baleen
