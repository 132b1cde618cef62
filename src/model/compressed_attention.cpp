// V4's attention. A layer's caches are its window, and then for each compressor its state and its entries.

#include <optional>

#include "model/indexer.h"

namespace baleen {
namespace {

class Compressor {
 public:
  Compressor(const BuildContext& context, const std::string& prefix, int ratio)
      : ratio_(ratio),
        eps_(context.config.norm_eps),
        input_(context.loader, prefix + "wkv.weight"),
        bias_(context.loader.vector(prefix + "ape")),
        norm_(context.loader.vector(prefix + "norm.weight")) {}

  // `store` says how an entry is rotated and rounded, and where it goes.
  void run(const BlockCall& call, const CompressedTemporaries& t, const CacheView& state,
           HeadsArgs store) const {
    const Matrix projected = t.to_pool.slice_cols(0, input_.width());
    store.rows = t.pooled.slice_cols(0, store.size);
    store.norm = HeadsArgs::Norm::kRms;
    store.weight = norm_.data();
    store.eps = eps_;
    input_.apply(call, call.input, projected);
    call.stream.pool({projected, bias_.data(), ratio_, state.layout, state.cache, store.rows});
    call.stream.prepare_heads(store);
  }

 private:
  int ratio_;
  float eps_;
  Projection input_;  // the values, then the scores
  DeviceVector bias_;
  DeviceVector norm_;
};

class CompressedAttention final : public AttentionBlock {
 public:
  CompressedAttention(const BuildContext& context, int layer, const std::string& prefix)
      : share_(context.share),
        precision_(context.precision),
        rounding_(context.rounding(HeadsArgs::Rounding::kUnrotatedFp8)),
        input_(context.loader, prefix + "wq_a.weight"),
        query_norm_(context.loader.vector(prefix + "q_norm.weight")),
        key_norm_(context.loader.vector(prefix + "kv_norm.weight")),
        query_up_(context.loader, prefix + "wq_b.weight"),
        sinks_(context.loader.vector(prefix + "attn_sink")),
        groups_(context.loader, prefix + "wo_a.weight"),
        output_(context.loader, prefix + "wo_b.weight") {
    const int ratio = config().ratio(layer);
    if (ratio > 0) compressor_.emplace(context, prefix + "compressor.", ratio);
    if (ratio != CompressedConfig::kIndexedRatio) return;
    indexer_.emplace(context, prefix + "indexer.", HeadsArgs::Rotation::kLastAdjacent,
                     HeadsArgs::Rounding::kHadamardMxfp4);
    index_compressor_.emplace(context, prefix + "indexer.compressor.", ratio);
  }

  void run(const BlockCall& call, std::span<const CacheView> caches, const Rotary& rotary) const override {
    Arena arena(call.temporaries);
    const CompressedTemporaries t(arena, share_, precision_, call.batch.rows);
    const int rank = config().query_rank;
    const float eps = share_.config().norm_eps;
    const auto store_in = [&](const CacheView& view) -> HeadsArgs {
      return {.rows = t.projected.slice_cols(rank, CompressedShape::kHeadSize),
              .size = CompressedShape::kHeadSize,
              .norm = HeadsArgs::Norm::kRms,
              .weight = key_norm_.data(),
              .eps = eps,
              .rotary = rotary,
              .rounding = rounding_,
              .layout = view.layout,
              .cache = view.cache};
    };

    input_.apply(call, call.input, t.projected);
    call.stream.prepare_heads(store_in(caches[0]));
    call.stream.norm({.input = t.projected.slice_cols(0, rank),
                      .weight = query_norm_.data(),
                      .eps = eps,
                      .out = t.query_latent});
    query_up_.apply(call, t.query_latent, t.queries);

    CompressedAttentionArgs::Source pooled;
    if (compressor_) {
      compressor_->run(call, t, caches[1], store_in(caches[2]));
      pooled = {caches[2].layout, caches[2].cache};
    }
    if (indexer_ && index_compressor_) {
      index_compressor_->run(call, t, caches[3], indexer_->heads({}, rotary, caches[4]));
      pooled.keys = indexer_->choose(call, t.query_latent, caches[4], rotary, t.indexer);
    }
    call.stream.compressed_attention(
        {.shape = compressed_shape(share_),
         .queries = t.queries,
         .norm_eps = eps,
         .rotary = rotary,
         .softmax_scale = share_.config().softmax_scale,
         .sinks = sinks_.data(),
         .recent = {caches[0].layout, caches[0].cache, {.window = config().window}},
         .pooled = pooled,
         .out = t.attended.values,
         .scratch = call.scratch});

    if (t.attended.quantized()) call.stream.quantize(t.attended);
    groups_.apply_by_blocks(call, t.attended, t.grouped.values);
    if (t.grouped.quantized()) call.stream.quantize(t.grouped);
    output_.apply(call, t.grouped, call.out);
    call.sum_over_group();
  }

 private:
  const CompressedConfig& config() const { return std::get<CompressedConfig>(share_.config().attention); }

  Share share_;
  Precision precision_;
  HeadsArgs::Rounding rounding_;
  Projection input_;  // the queries' latent, then the token's entry
  DeviceVector query_norm_;
  DeviceVector key_norm_;
  Projection query_up_;
  DeviceVector sinks_;
  Projection groups_;
  Projection output_;
  std::optional<Compressor> compressor_;
  std::optional<Indexer> indexer_;
  std::optional<Compressor> index_compressor_;
};

}  // namespace

std::unique_ptr<AttentionBlock> make_compressed_attention(const BuildContext& context, int layer,
                                                          const std::string& prefix) {
  return std::make_unique<CompressedAttention>(context, layer, prefix);
}

}  // namespace baleen
