#include <algorithm>

#include "model/projection.h"

namespace baleen {
namespace {

WeightPart queries_of(const std::string& name, Range heads) {
  return {.name = name, .rows = channels_of(heads, LatentShape::kUnrotated + LatentShape::kRotary)};
}

// Decoding multiplies by the transpose of its key rows, across the rows and groups that integer and MXFP4
// scales belong to. So in those formats it is widened.
WeightSource up_projection_of(const WeightSource& whole, Range heads) {
  const Range rows = channels_of(heads, LatentShape::kUnrotated + LatentShape::kValue);
  const WeightSource own = slice_rows(whole, rows.first, rows.count);
  return own.shape.scaled() && own.shape.dtype != DType::kFp8 ? widened_to_bf16(own) : own;
}

// A group slices the heads. They all read the same latents, so every member makes and caches those.
class LatentAttention final : public AttentionBlock {
 public:
  LatentAttention(const BuildContext& context, const std::string& prefix)
      : config_(std::get<LatentConfig>(context.config.attention)),
        heads_(context.member_part(config_.heads)),
        precision_(context.precision),
        softmax_scale_(context.config.softmax_scale),
        input_(context.loader, {config_.query_rank > 0 ? WeightPart{prefix + "q_a_proj.weight"}
                                                       : queries_of(prefix + "q_proj.weight", heads_),
                                {prefix + "kv_a_proj_with_mqa.weight"}}),
        latent_norm_(context.loader.vector(prefix + "kv_a_layernorm.weight")),
        up_(context.loader.latent(
            heads_.count, up_projection_of(context.loader.open(prefix + "kv_b_proj.weight"), heads_))),
        output_(context.loader,
                {{.name = prefix + "o_proj.weight", .cols = channels_of(heads_, LatentShape::kValue)}}) {
    if (config_.query_rank > 0) {
      query_norm_ = context.loader.vector(prefix + "q_a_layernorm.weight");
      query_up_ = Projection(context.loader, {queries_of(prefix + "q_b_proj.weight", heads_)});
    }
  }

  LayerCache cache() const override {
    return {cache_token_bytes(precision_.cache, LatentShape::cache_width())};
  }

  BlockMemory memory(const Backend& backend, const StepLimits& limits) const override {
    Arena arena;
    lay_out(arena, limits.rows);
    return {arena.used_bytes(),
            std::max({input_.scratch_bytes(backend, limits.rows), output_.scratch_bytes(backend, limits.rows),
                      query_up_ ? query_up_->scratch_bytes(backend, limits.rows) : 0,
                      backend.attention_scratch_bytes(up_->shape, limits)})};
  }

  void run(const BlockCall& call, const PagedCache& cache, const Rotary& rotary) const override {
    Arena arena(call.temporaries);
    const Temporaries t = lay_out(arena, call.batch.rows);
    const int query_width = input_.width() - LatentShape::cache_width();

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
  struct Temporaries {
    Matrix projected;
    Operand attended;
    Operand query_latent;  // this and the next only with a low-rank query
    Matrix queries;
  };

  Temporaries lay_out(Arena& arena, int rows) const {
    const DType dtype = precision_.activation;
    const bool fp8 = precision_.fp8_inputs;
    Temporaries t{.projected = arena.matrix(dtype, rows, input_.width()),
                  .attended = arena.operand(dtype, rows, heads_.count * LatentShape::kValue, fp8)};
    if (query_up_) {
      t.query_latent = arena.operand(dtype, rows, config_.query_rank, fp8);
      t.queries = arena.matrix(dtype, rows, query_up_->width());
    }
    return t;
  }

  LatentConfig config_;
  Range heads_;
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
