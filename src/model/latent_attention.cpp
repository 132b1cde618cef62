#include <optional>

#include "model/indexer.h"

namespace baleen {
namespace {

// V3.2's indexer, which has a key for every token.
class TokenIndexer {
 public:
  TokenIndexer(const BuildContext& context, const std::string& prefix)
      : indexer_(context, prefix, HeadsArgs::Rotation::kFirstHalves, HeadsArgs::Rounding::kHadamardFp8),
        key_(context.loader, prefix + "wk.weight"),
        norm_(context.loader.vector(prefix + "k_norm.weight")),
        bias_(context.loader.vector(prefix + "k_norm.bias")) {}

  KeyChoice choose(const BlockCall& call, const LatentTemporaries& t, const CacheView& keys,
                   const Rotary& rotary) const {
    key_.apply(call, call.input, t.index_key);
    HeadsArgs store = indexer_.heads(t.index_key, rotary, keys);
    store.norm = HeadsArgs::Norm::kLayer;
    store.weight = norm_.data();
    store.bias = bias_.data();
    store.eps = kEps;
    call.stream.prepare_heads(store);
    return indexer_.choose(call, t.query_latent, keys, rotary, t.indexer);
  }

 private:
  static constexpr float kEps = 1e-6F;

  Indexer indexer_;
  Projection key_;
  DeviceVector norm_;
  DeviceVector bias_;
};

class LatentAttention final : public AttentionBlock {
 public:
  LatentAttention(const BuildContext& context, const std::string& prefix)
      : config_(std::get<LatentConfig>(context.config.attention)),
        precision_(context.precision),
        softmax_scale_(context.config.softmax_scale),
        input_(context.loader, prefix + (config_.query_rank > 0 ? "q_a_proj.weight" : "q_proj.weight")),
        latent_norm_(context.loader.vector(prefix + "kv_a_layernorm.weight")),
        up_(context.loader.latent(prefix + "kv_b_proj.weight")),
        output_(context.loader, prefix + "o_proj.weight") {
    if (config_.query_rank > 0) {
      query_norm_ = context.loader.vector(prefix + "q_a_layernorm.weight");
      query_up_.emplace(context.loader, prefix + "q_b_proj.weight");
    }
    if (config_.indexer) indexer_.emplace(context, prefix + "indexer.");
  }

  void run(const BlockCall& call, std::span<const CacheView> caches, const Rotary& rotary) const override {
    Arena arena(call.temporaries);
    const LatentTemporaries t(arena, up_->shape.heads, config_, precision_, call.batch.rows);
    const int query_width = t.projected.cols - LatentShape::cache_width();

    input_.apply(call, call.input, t.projected);
    Matrix queries = t.projected.slice_cols(0, query_width);
    if (query_up_) {
      call.stream.norm(
          {.input = queries, .weight = query_norm_.data(), .eps = config_.norm_eps, .out = t.query_latent});
      query_up_->apply(call, t.query_latent, t.queries);
      queries = t.queries;
    }
    call.stream.latent_attention({
        .queries = queries,
        .latents = t.projected.slice_cols(query_width, LatentShape::cache_width()),
        .norm_weight = latent_norm_.data(),
        .norm_eps = config_.norm_eps,
        .weights = up_.get(),
        .rotary = rotary,
        .softmax_scale = softmax_scale_,
        .layout = caches[0].layout,
        .cache = caches[0].cache,
        .out = t.attended.values,
        .scratch = call.scratch,
        .keys = indexer_ ? indexer_->choose(call, t, caches[1], rotary) : KeyChoice{},
    });
    if (t.attended.quantized()) call.stream.quantize(t.attended);
    output_.apply(call, t.attended, call.out);
    call.sum_over_group();
  }

 private:
  LatentConfig config_;
  Precision precision_;
  float softmax_scale_;
  Projection input_;  // the queries or their latent, then the KV latent and the rotary key
  DeviceVector latent_norm_;
  std::unique_ptr<PackedLatent> up_;
  Projection output_;
  DeviceVector query_norm_;
  std::optional<Projection> query_up_;
  std::optional<TokenIndexer> indexer_;
};

}  // namespace

std::unique_ptr<AttentionBlock> make_latent_attention(const BuildContext& context,
                                                      const std::string& prefix) {
  return std::make_unique<LatentAttention>(context, prefix);
}

}  // namespace baleen
