#include "model/projection.h"

namespace baleen {
namespace {

class GroupedAttention final : public AttentionBlock {
 public:
  GroupedAttention(const BuildContext& context, const std::string& prefix)
      : shape_(grouped_shape(context.share)),
        precision_(context.precision),
        softmax_scale_(context.config.softmax_scale),
        input_(context.loader, prefix + "q_proj.weight"),
        output_(context.loader, prefix + "o_proj.weight") {}

  int cache_width() const override { return shape_.cache_width(); }

  void run(const BlockCall& call, const PagedCache& cache, const Rotary& rotary) const override {
    Arena arena(call.temporaries);
    const auto [projected, attended] = GroupedTemporaries(arena, shape_, precision_, call.batch.rows);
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
  GroupedShape shape_;
  Precision precision_;
  float softmax_scale_;
  Projection input_;  // the queries, the keys and the values
  Projection output_;
};

}  // namespace

std::unique_ptr<AttentionBlock> make_grouped_attention(const BuildContext& context,
                                                       const std::string& prefix) {
  return std::make_unique<GroupedAttention>(context, prefix);
}

}  // namespace baleen
