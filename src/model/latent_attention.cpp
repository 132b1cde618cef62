#include <optional>

#include "model/projection.h"

namespace baleen {
namespace {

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
  }

  int cache_width() const override { return LatentShape::cache_width(); }

  void run(const BlockCall& call, const PagedCache& cache, const Rotary& rotary) const override {
    Arena arena(call.temporaries);
    const LatentTemporaries t(arena, up_->shape.heads, config_.query_rank, precision_, call.batch.rows);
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
        .layout = call.batch.layout,
        .cache = cache,
        .out = t.attended.values,
        .scratch = call.scratch,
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
};

}  // namespace

std::unique_ptr<AttentionBlock> make_latent_attention(const BuildContext& context,
                                                      const std::string& prefix) {
  return std::make_unique<LatentAttention>(context, prefix);
}

}  // namespace baleen
