#include "core/error.h"
#include "model/blocks.h"

namespace baleen {
namespace {

struct Layer {
  DeviceVector attention_norm;
  DeviceVector feed_forward_norm;
  std::unique_ptr<AttentionBlock> attention;
  std::unique_ptr<FeedForwardBlock> feed_forward;
};

class Decoder final : public Model {
 public:
  Decoder(const BuildContext& context, const LayerMakers& makers)
      : share_(context.share), config_(share_.config()), tokens_(share_.tokens()), bank_(context.bank) {
    WeightLoader& loader = context.loader;
    frequencies_ = loader.array(config_.rotary.frequencies);
    embedding_ = loader.matrix("model.embed_tokens.weight");
    for (int i = 0; i < config_.layers; ++i) {
      const std::string prefix = layer_prefix(i);
      layers_.push_back({loader.vector(prefix + "input_layernorm.weight"),
                         loader.vector(prefix + "post_attention_layernorm.weight"), makers.attention(prefix),
                         makers.feed_forward(i, prefix)});
      require(layers_[i].attention->cache_width() == share_.cache_width(share_.model().caches.at(i)),
              "layer {}'s cache is not as it was planned", i);
    }
    final_norm_ = loader.vector("model.norm.weight");
    head_ = config_.tied_embeddings ? embedding_ : loader.matrix("lm_head.weight");
  }

  const Share& share() const override { return share_; }
  ExpertBank& experts() override { return *bank_; }

  void embed(Stream& stream, const MicroBatch& batch) const override {
    const Matrix residual = hidden_state(batch).residual;
    if (embedding_) {
      stream.embed({.table = embedding_.get(),
                    .tokens = batch.tokens,
                    .latest_tokens = batch.latest_tokens,
                    .scale = config_.embedding_scale,
                    .out = residual,
                    .first_token = tokens_.first});
    } else {
      stream.fill(residual.data, std::byte{0}, sizeof(float) * residual.rows * residual.stride);
    }
    if (slices_vocabulary()) batch.lane->sum(residual, -1);
  }

  void run(Stream& stream, const MicroBatch& batch, int index, Stage stage) const override {
    const Layer& layer = layers_[index];
    const Activations& a = *batch.activations;
    const BlockCall call{stream,
                         batch,
                         a.normed.slice_rows(0, batch.rows),
                         a.branch.slice_rows(0, batch.rows),
                         a.temporaries,
                         a.scratch,
                         index};
    if (stage == Stage::kAttendAndRoute && batch.rows > 0) {
      add_and_norm(stream, a, index == 0 ? Matrix{} : call.out, layer.attention_norm, call.input);
      layer.attention->run(call, batch.caches[index], {frequencies_.data(), config_.rotary.magnitude});
      add_and_norm(stream, a, call.out, layer.feed_forward_norm, call.input);
    }
    layer.feed_forward->run(call, stage, a.picks[index]);
  }

  void finish(Stream& stream, const MicroBatch& batch) const override {
    const Activations& a = *batch.activations;
    add_and_norm(stream, a, a.branch.slice_rows(0, batch.rows), final_norm_,
                 {a.normed.values.slice_rows(0, batch.rows)});
  }

  void logits(Stream& stream, const MicroBatch& batch, const int32_t* rows,
              const Matrix& out) const override {
    const Activations& a = *batch.activations;
    const Matrix hidden = (rows == nullptr ? a.normed.values : a.selected).slice_rows(0, out.rows);
    if (rows != nullptr) stream.gather({.input = a.final_states, .indices = rows, .out = hidden});
    const Matrix part = slices_vocabulary() ? a.own_logits.slice_rows(0, out.rows) : out;
    if (head_) stream.linear({.input = {hidden}, .weight = head_.get(), .out = part, .scratch = a.scratch});
    if (slices_vocabulary()) batch.lane->spread_logits(part, out);
  }

  Picks picks(const Activations& activations, int layer) const override {
    return layer < config_.dense_layers ? Picks{} : Picks{activations.picks[layer], config_.moe->rule.picks};
  }

  HiddenState hidden_state(const MicroBatch& batch) const override {
    const Activations& a = *batch.activations;
    return {a.residual.slice_rows(0, batch.rows), a.branch.slice_rows(0, batch.rows)};
  }

 private:
  bool slices_vocabulary() const { return tokens_.count < config_.vocabulary; }

  void add_and_norm(Stream& stream, const Activations& a, const Matrix& addend, const DeviceVector& weight,
                    const Operand& out) const {
    stream.norm({.input = a.residual.slice_rows(0, out.values.rows),
                 .addend = addend,
                 .addend_scale = config_.residual_scale,
                 .weight = weight.data(),
                 .eps = config_.norm_eps,
                 .out = out});
  }

  Share share_;
  const ModelConfig& config_;
  Range tokens_;  // this member's rows of the embedding and the head, which are null if it has none
  std::shared_ptr<ExpertBank> bank_;
  DeviceVector frequencies_;
  std::shared_ptr<PackedMatrix> embedding_;
  std::vector<Layer> layers_;
  DeviceVector final_norm_;
  std::shared_ptr<PackedMatrix> head_;
};

}  // namespace

std::unique_ptr<Model> make_decoder(const BuildContext& context, const LayerMakers& makers) {
  if (!context.share.attends()) return make_ffn_model(context, makers);
  return std::make_unique<Decoder>(context, makers);
}

}  // namespace baleen
