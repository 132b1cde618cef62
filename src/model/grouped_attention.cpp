#include <algorithm>

#include "model/projection.h"

namespace baleen {
namespace {

// The KV heads that some query heads read. Members repeat them where there are too few to go round.
Range kv_heads_of(const GroupedConfig& config, Range heads) {
  const int readers = config.heads / config.kv_heads;
  return {heads.first / readers, ceil_div(heads.count, readers)};
}

class GroupedAttention final : public AttentionBlock {
 public:
  GroupedAttention(const BuildContext& context, const std::string& prefix, Range heads, Range kv_heads,
                   int head_size)
      : shape_{heads.count, kv_heads.count, head_size},
        precision_(context.precision),
        softmax_scale_(context.config.softmax_scale),
        input_(context.loader,
               {{.name = prefix + "q_proj.weight", .rows = channels_of(heads, head_size)},
                {.name = prefix + "k_proj.weight", .rows = channels_of(kv_heads, head_size)},
                {.name = prefix + "v_proj.weight", .rows = channels_of(kv_heads, head_size)}}),
        output_(context.loader, {{.name = prefix + "o_proj.weight", .cols = channels_of(heads, head_size)}}) {
  }

  LayerCache cache() const override { return {cache_token_bytes(precision_.cache, shape_.cache_width())}; }

  BlockMemory memory(const Backend& backend, const StepLimits& limits) const override {
    Arena arena;
    lay_out(arena, limits.rows);
    return {arena.used_bytes(),
            std::max({input_.scratch_bytes(backend, limits.rows), output_.scratch_bytes(backend, limits.rows),
                      backend.attention_scratch_bytes(shape_, limits)})};
  }

  void run(const BlockCall& call, const PagedCache& cache, const Rotary& rotary) const override {
    Arena arena(call.temporaries);
    const auto [projected, attended] = lay_out(arena, call.batch.rows);
    const int query_width = shape_.heads * shape_.head_size;
    const int key_width = shape_.kv_heads * shape_.head_size;

    input_.apply(call, call.input, projected);
    call.stream.grouped_attention({
        .shape = shape_,
        .queries = projected.slice_cols(0, query_width),
        .keys = projected.slice_cols(query_width, key_width),
        .values = projected.slice_cols(query_width + key_width, key_width),
        .rotary = rotary,
        .softmax_scale = softmax_scale_,
        .layout = call.batch.layout,
        .cache = cache,
        .out = attended.values,
        .scratch = call.scratch,
    });
    if (attended.quantized()) call.stream.quantize(attended);
    output_.apply(call, attended, call.out);
    call.sum_over_group();
  }

 private:
  std::pair<Matrix, Operand> lay_out(Arena& arena, int rows) const {
    const DType dtype = precision_.activation;
    const bool fp8 = precision_.fp8_inputs;
    return {arena.matrix(dtype, rows, input_.width()),
            arena.operand(dtype, rows, shape_.heads * shape_.head_size, fp8)};
  }

  GroupedShape shape_;
  Precision precision_;
  float softmax_scale_;
  Projection input_;
  Projection output_;
};

}  // namespace

std::unique_ptr<AttentionBlock> make_grouped_attention(const BuildContext& context,
                                                       const std::string& prefix) {
  const auto& config = std::get<GroupedConfig>(context.config.attention);
  const Range heads = context.member_part(config.heads);
  return std::make_unique<GroupedAttention>(context, prefix, heads, kv_heads_of(config, heads),
                                            config.head_size);
}

}  // namespace baleen
