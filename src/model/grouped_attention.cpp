#include "model/projection.h"

namespace baleen {
namespace {

class GroupedAttention final : public AttentionBlock {
 public:
  GroupedAttention(const BuildContext& context, int layer, const std::string& prefix)
      : shape_(grouped_shape(context.share)),
        precision_(context.precision),
        softmax_scale_(context.config.softmax_scale),
        input_(context.loader, prefix + "q_proj.weight"),
        output_(context.loader, prefix + "o_proj.weight") {
    const std::vector<int>& windows = std::get<GroupedConfig>(context.config.attention).windows;
    if (!windows.empty()) window_ = windows[layer];
    if (!context.loader.has(prefix + "sinks")) return;
    input_bias_ = context.loader.vector(prefix + "q_proj.bias");
    output_bias_ = context.loader.vector(prefix + "o_proj.bias");
    sinks_ = context.loader.vector(prefix + "sinks");
  }

  void run(const BlockCall& call, std::span<const CacheView> caches, const Rotary& rotary) const override {
    Arena arena(call.temporaries);
    const auto [projected, attended] = GroupedTemporaries(arena, shape_, precision_, call.batch.rows);
    const int query_width = shape_.heads * shape_.head_size;
    const int key_width = shape_.kv_heads * shape_.head_size;

    input_.apply(call, call.input, projected);
    if (input_bias_.buffer) call.stream.add_bias({projected, input_bias_.data()});
    call.stream.grouped_attention({
        .shape = shape_,
        .queries = projected.slice_cols(0, query_width),
        .keys = projected.slice_cols(query_width, key_width),
        .values = projected.slice_cols(query_width + key_width, key_width),
        .rotary = rotary,
        .softmax_scale = softmax_scale_,
        .layout = caches[0].layout,
        .cache = caches[0].cache,
        .out = attended.values,
        .scratch = call.scratch,
        .window = window_,
        .sinks = sinks_.data(),
    });
    if (attended.quantized()) call.stream.quantize(attended);
    output_.apply(call, attended, call.out);
    call.sum_over_group();
    if (output_bias_.buffer) call.stream.add_bias({call.out, output_bias_.data()});
  }

 private:
  GroupedShape shape_;
  Precision precision_;
  float softmax_scale_;
  Projection input_;  // the queries, the keys and the values
  Projection output_;
  int window_ = 0;
  // Only gpt-oss has these.
  DeviceVector input_bias_;
  DeviceVector output_bias_;
  DeviceVector sinks_;
};

}  // namespace

std::unique_ptr<AttentionBlock> make_grouped_attention(const BuildContext& context, int layer,
                                                       const std::string& prefix) {
  return std::make_unique<GroupedAttention>(context, layer, prefix);
}

}  // namespace baleen
