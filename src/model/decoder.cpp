#include "model/blocks.h"

namespace baleen {
namespace {

struct Layer {
  std::unique_ptr<Junction> before_attention;
  std::unique_ptr<AttentionBlock> attention;
  std::unique_ptr<Junction> before_feed_forward;
  std::unique_ptr<FeedForwardBlock> feed_forward;
  Rotary rotary;
  std::vector<std::pair<size_t, int>> caches;  // each one's number, and its pool
};

class Decoder final : public Model {
 public:
  Decoder(const BuildContext& context, const Blueprint& blueprint)
      : share_(context.share), config_(share_.config()), tokens_(share_.tokens()), bank_(context.bank) {
    using enum Junction::Before;
    WeightLoader& loader = context.loader;
    frequencies_ = loader.array(config_.rotary.frequencies);
    const auto* compressed = std::get_if<CompressedConfig>(&config_.attention);
    if (compressed != nullptr) compressed_frequencies_ = loader.array(compressed->rotary.frequencies);
    embedding_ = loader.matrix(blueprint.embedding);
    for (int i = 0; i < config_.loaded_layers(); ++i) {
      const std::string prefix = layer_prefix(config_, i);
      layers_.push_back({blueprint.junction(context, kAttention, prefix), blueprint.attention(i, prefix),
                         blueprint.junction(context, kFeedForward, prefix), blueprint.feed_forward(i, prefix),
                         compressed != nullptr && compressed->ratio(i) > 0
                             ? Rotary{compressed_frequencies_.data()}
                             : Rotary{frequencies_.data(), config_.rotary.magnitude}});
    }
    for (size_t index = 0; const CacheSpec& cache : share_.model().caches)
      layers_[cache.layer].caches.emplace_back(index++, context.steps.pool_of(cache));
    before_head_ = blueprint.junction(context, kHead, "");
    head_ = config_.tied_embeddings ? embedding_ : loader.matrix(blueprint.head);
    if (config_.drafts == 0) return;
    draft_input_ = make_draft_input(context, layer_prefix(config_, config_.layers));
    before_draft_head_ = blueprint.junction(context, kDraftHead, layer_prefix(config_, config_.layers));
  }

  const Share& share() const override { return share_; }
  ExpertBank& experts() override { return *bank_; }

  void embed(Stream& stream, const MicroBatch& batch) const override {
    if (batch.rows == 0) return;
    if (batch.drafting) {
      return draft_input_->run(call_for(stream, batch, -1),
                               [&](const Matrix& out) { look_up(stream, batch, out); });
    }
    const Matrix entry = batch.activations->entry.slice_rows(0, batch.rows);
    look_up(stream, batch, entry);
    if (slices_vocabulary()) batch.lane->sum(entry, -1);
    if (config_.streams.count > 1) clear(stream, hidden_state(batch).residual);
  }

  void run(Stream& stream, const MicroBatch& batch, int index, Stage stage) const override {
    const int own = std::min(index, config_.layers);
    const Layer& layer = layers_[own];
    const Activations& a = *batch.activations;
    const BlockCall call = call_for(stream, batch, index);
    if (stage == Stage::kAttendAndRoute && batch.rows > 0) {
      std::vector<CacheView> caches;
      caches.reserve(layer.caches.size());
      for (const auto& [cache, pool] : layer.caches)
        caches.push_back({batch.layouts[pool], batch.caches[cache]});
      layer.before_attention->run(stream, a, index == 0 || batch.drafting ? Matrix{} : call.out, call.input);
      layer.attention->run(call, caches, layer.rotary);
      layer.before_feed_forward->run(stream, a, call.out, call.input);
    }
    layer.feed_forward->run(call, stage, a.picks[own]);
  }

  void finish(Stream& stream, const MicroBatch& batch) const override {
    const Activations& a = *batch.activations;
    (batch.drafting ? before_draft_head_ : before_head_)
        ->run(stream, a, a.branch.slice_rows(0, batch.rows), {a.normed.values.slice_rows(0, batch.rows)});
  }

  void carry(Stream& stream, const MicroBatch& from, const int32_t* rows,
             const MicroBatch& to) const override {
    stream.gather(
        {from.activations->final_states, rows, to.activations->final_states.slice_rows(0, to.rows)});
    if (config_.streams.count > 1)
      stream.gather({from.activations->residual, rows, hidden_state(to).residual});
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

  static BlockCall call_for(Stream& stream, const MicroBatch& batch, int layer) {
    const Activations& a = *batch.activations;
    return {stream,
            batch,
            a.normed.slice_rows(0, batch.rows),
            a.branch.slice_rows(0, batch.rows),
            a.temporaries,
            a.scratch,
            layer};
  }

  static void clear(Stream& stream, const Matrix& rows) {
    stream.fill(rows.data, std::byte{0}, sizeof(float) * rows.rows * rows.stride);
  }

  // This member's term.
  void look_up(Stream& stream, const MicroBatch& batch, const Matrix& out) const {
    if (!embedding_) return clear(stream, out);
    stream.embed({.table = embedding_.get(),
                  .tokens = batch.tokens,
                  .latest_tokens = batch.latest_tokens,
                  .scale = config_.embedding_scale,
                  .out = out,
                  .first_token = tokens_.first});
  }

  Share share_;
  const ModelConfig& config_;
  Range tokens_;  // this member's rows of the embedding and the head, which are null if it has none
  std::shared_ptr<ExpertBank> bank_;
  DeviceVector frequencies_;
  DeviceVector compressed_frequencies_;
  std::shared_ptr<PackedMatrix> embedding_;
  std::vector<Layer> layers_;
  std::unique_ptr<Junction> before_head_;
  std::shared_ptr<PackedMatrix> head_;
  std::unique_ptr<DraftInput> draft_input_;
  std::unique_ptr<Junction> before_draft_head_;
};

}  // namespace

std::unique_ptr<Model> make_decoder(const BuildContext& context, const Blueprint& blueprint) {
  if (!context.share.attends()) return make_ffn_model(context, blueprint);
  return std::make_unique<Decoder>(context, blueprint);
}

}  // namespace baleen
