#include <algorithm>

#include "core/error.h"
#include "model/blocks.h"

namespace baleen {
namespace {

struct DecoderActivations final : Activations {
  Matrix residual;
  Operand normed;
  Matrix branch;      // a block's output, which the next norm adds to the residual stream
  Matrix selected;    // the final hidden states whose logits are wanted
  Matrix own_logits;  // this member's slice of them, in a group of several
  std::vector<ExpertId*> picks;
  std::byte* temporaries = nullptr;
  Scratch scratch;
  size_t scratch_bytes = 0;  // known while only measuring, too
};

const DecoderActivations& own(const Activations& activations) {
  return static_cast<const DecoderActivations&>(activations);
}

Range own_tokens(const BuildContext& context) {
  const int vocabulary = context.config.vocabulary;
  return fixed_part(vocabulary, context.layout().vocabulary_part(vocabulary),
                    context.layout().member_of(context.rank));
}

struct Layer {
  DeviceVector attention_norm;
  DeviceVector feed_forward_norm;
  LayerBlocks blocks;
};

class Decoder final : public Model {
 public:
  Decoder(const BuildContext& context, const std::function<LayerBlocks(int, const std::string&)>& make_layer)
      : config_(context.config),
        backend_(context.loader.backend()),
        precision_(context.precision),
        tokens_(own_tokens(context)) {
    WeightLoader& loader = context.loader;
    const auto load_table = [&](const std::string& name) {
      return loader.matrix(slice_rows(loader.open(name), tokens_.first, tokens_.count));
    };
    frequencies_ = loader.array(config_.rotary.frequencies);
    embedding_ = load_table("model.embed_tokens.weight");
    for (int i = 0; i < config_.layers; ++i) {
      const std::string prefix = "model.layers." + std::to_string(i) + ".";
      layers_.push_back({loader.vector(prefix + "input_layernorm.weight"),
                         loader.vector(prefix + "post_attention_layernorm.weight"), make_layer(i, prefix)});
    }
    final_norm_ = loader.vector("model.norm.weight");
    head_ = config_.tied_embeddings ? embedding_ : load_table("lm_head.weight");
  }

  int vocabulary() const override { return config_.vocabulary; }
  float logit_scale() const override { return config_.logit_scale; }

  std::vector<LayerCache> layers() const override {
    std::vector<LayerCache> caches;
    for (const Layer& layer : layers_) caches.push_back(layer.blocks.attention->cache());
    return caches;
  }

  std::unique_ptr<Activations> make_activations(Arena& arena, const StepLimits& limits, int logit_rows,
                                                const Activations* sibling) const override {
    auto a = std::make_unique<DecoderActivations>();
    a->residual = arena.matrix(DType::kF32, limits.rows, config_.hidden);
    a->normed = arena.operand(precision_.activation, limits.rows, config_.hidden, precision_.fp8_inputs);
    a->branch = arena.matrix(precision_.activation, limits.rows, config_.hidden);
    a->selected = arena.matrix(precision_.activation, logit_rows, config_.hidden);
    if (slices_vocabulary()) a->own_logits = arena.matrix(DType::kF32, logit_rows, tokens_.count);

    BlockMemory most{.scratch_bytes = backend_.linear_scratch_bytes(head_->shape, logit_rows)};
    for (const Layer& layer : layers_) {
      const auto& [attention, feed_forward] = layer.blocks;
      for (const BlockMemory& need :
           {attention->memory(backend_, limits), feed_forward->memory(backend_, limits)}) {
        most = {std::max(most.temporary_bytes, need.temporary_bytes),
                std::max(most.scratch_bytes, need.scratch_bytes)};
      }
      a->picks.push_back(
          arena.take<ExpertId>(static_cast<size_t>(limits.rows) * feed_forward->picks_per_row()));
    }
    a->temporaries = arena.take<std::byte>(most.temporary_bytes);
    a->scratch_bytes = sibling == nullptr ? most.scratch_bytes : own(*sibling).scratch_bytes;
    require(most.scratch_bytes <= a->scratch_bytes,
            "a micro-batch needs {} bytes of scratch, and its sibling has {}", most.scratch_bytes,
            a->scratch_bytes);
    a->scratch = sibling == nullptr ? arena.bytes(most.scratch_bytes) : own(*sibling).scratch;
    return a;
  }

  void embed(Stream& stream, const MicroBatch& batch) const override {
    const Matrix residual = hidden_state(batch).residual;
    stream.embed({.table = embedding_.get(),
                  .tokens = batch.tokens,
                  .latest_tokens = batch.latest_tokens,
                  .scale = config_.embedding_scale,
                  .out = residual,
                  .first_token = tokens_.first});
    if (slices_vocabulary()) batch.lane->sum(residual, -1);
  }

  void run(Stream& stream, const MicroBatch& batch, int index, Stage stage) const override {
    const Layer& layer = layers_[index];
    const DecoderActivations& a = own(*batch.activations);
    const BlockCall call{stream,
                         batch,
                         a.normed.slice_rows(0, batch.rows),
                         a.branch.slice_rows(0, batch.rows),
                         a.temporaries,
                         a.scratch,
                         index};
    if (stage == Stage::kAttendAndRoute && batch.rows > 0) {
      add_and_norm(stream, a, index == 0 ? Matrix{} : call.out, layer.attention_norm, call.input);
      layer.blocks.attention->run(call, batch.caches[index], {frequencies_.data(), config_.rotary.magnitude});
      add_and_norm(stream, a, call.out, layer.feed_forward_norm, call.input);
    }
    layer.blocks.feed_forward->run(call, stage, a.picks[index]);
  }

  void finish(Stream& stream, const MicroBatch& batch) const override {
    const DecoderActivations& a = own(*batch.activations);
    add_and_norm(stream, a, a.branch.slice_rows(0, batch.rows), final_norm_,
                 {a.normed.values.slice_rows(0, batch.rows)});
  }

  void logits(Stream& stream, const MicroBatch& batch, const int32_t* rows,
              const Matrix& out) const override {
    const DecoderActivations& a = own(*batch.activations);
    const Matrix hidden = (rows == nullptr ? a.normed.values : a.selected).slice_rows(0, out.rows);
    if (rows != nullptr)
      stream.gather({.input = a.normed.values.slice_rows(0, batch.rows), .indices = rows, .out = hidden});
    const Matrix part = slices_vocabulary() ? a.own_logits.slice_rows(0, out.rows) : out;
    stream.linear({.input = {hidden}, .weight = head_.get(), .out = part, .scratch = a.scratch});
    if (slices_vocabulary()) batch.lane->spread_logits(part, out);
  }

  Picks picks(const Activations& activations, int layer) const override {
    const int per_row = layers_[layer].blocks.feed_forward->picks_per_row();
    return {per_row == 0 ? nullptr : own(activations).picks[layer], per_row};
  }

  HiddenState hidden_state(const MicroBatch& batch) const override {
    const DecoderActivations& a = own(*batch.activations);
    return {a.residual.slice_rows(0, batch.rows), a.branch.slice_rows(0, batch.rows)};
  }

 private:
  bool slices_vocabulary() const { return tokens_.count < config_.vocabulary; }

  void add_and_norm(Stream& stream, const DecoderActivations& a, const Matrix& addend,
                    const DeviceVector& weight, const Operand& out) const {
    stream.norm({.input = a.residual.slice_rows(0, out.values.rows),
                 .addend = addend,
                 .addend_scale = config_.residual_scale,
                 .weight = weight.data(),
                 .eps = config_.norm_eps,
                 .out = out});
  }

  ModelConfig config_;
  const Backend& backend_;
  Precision precision_;
  Range tokens_;  // this member's rows of the embedding and the head
  DeviceVector frequencies_;
  std::shared_ptr<PackedMatrix> embedding_;
  std::vector<Layer> layers_;
  DeviceVector final_norm_;
  std::shared_ptr<PackedMatrix> head_;
};

}  // namespace

std::unique_ptr<Model> make_decoder(const BuildContext& context,
                                    const std::function<LayerBlocks(int, const std::string&)>& make_layer) {
  return std::make_unique<Decoder>(context, make_layer);
}

}  // namespace baleen
