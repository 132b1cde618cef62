// gpt-oss: grouped attention with sinks and windows, and stacked experts with biases.

#include "model/architectures.h"

namespace baleen {
namespace {

// Gate and up rows alternate, the gate's first.
std::unique_ptr<FeedForwardBlock> make_experts(const BuildContext& context, int layer,
                                               const std::string& prefix) {
  const int width = context.config.moe->expert_width;
  const int hidden = context.config.hidden;
  const std::string input = prefix + "experts.gate_up_proj";
  const std::string output = prefix + "experts.down_proj";
  const auto part = [&](const std::string& name, int e, int rows) {
    return slice_rows(context.loader.open(name), e * rows, rows);
  };
  const auto open_expert = [&](int e) {
    const WeightSource both = part(input, e, 2 * width);
    MlpSource expert{.gate = alternate_rows(both, 0),
                     .up = alternate_rows(both, 1),
                     .down = part(output, e, hidden),
                     .down_bias = read_as_floats(part(output + "_bias", e, 1))};
    for (int row = 0; const float bias : read_as_floats(part(input + "_bias", e, 1)))
      (row++ % 2 == 0 ? expert.gate_bias : expert.up_bias).push_back(bias);
    return expert;
  };
  return make_moe(context, layer,
                  {.router = prefix + "router.weight",
                   .logit_bias = prefix + "router.bias",
                   .experts = output,
                   .open_expert = open_expert});
}

}  // namespace

std::unique_ptr<Model> make_gpt_oss(const BuildContext& context) {
  const auto attention = [&](int layer, const std::string& prefix) {
    return make_grouped_attention(context, layer, prefix + "self_attn.");
  };
  const auto feed_forward = [&](int layer, const std::string& prefix) {
    return make_experts(context, layer, prefix + "mlp.");
  };
  return make_decoder(context, {attention, feed_forward});
}

}  // namespace baleen
