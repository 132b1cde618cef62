// Llama, and Granite MoE, which is Llama with experts and with multipliers that the config carries.

#include "model/architectures.h"

namespace baleen {
namespace {

// Granite stacks its experts in two tensors. In `input_linear` each expert's gate comes before its up
// projection.
std::unique_ptr<FeedForwardBlock> make_stacked_experts(const BuildContext& context, int layer,
                                                       const std::string& prefix) {
  WeightLoader& loader = context.loader;
  const int width = context.config.moe->expert_width;
  const int hidden = context.config.hidden;
  const WeightSource input = loader.open(prefix + "input_linear.weight");
  const WeightSource output = loader.open(prefix + "output_linear.weight");
  const auto open_expert = [&](int e) -> MlpSource {
    return {slice_rows(input, 2 * e * width, width), slice_rows(input, (2 * e + 1) * width, width),
            slice_rows(output, e * hidden, hidden)};
  };
  return make_moe(context, layer,
                  {.router = prefix + "router.layer.weight",
                   .experts = prefix + "output_linear.weight",
                   .open_expert = open_expert});
}

std::unique_ptr<Model> with_grouped_attention(const BuildContext& context,
                                              decltype(Blueprint::feed_forward) feed_forward) {
  const auto attention = [&](int layer, const std::string& prefix) {
    return make_grouped_attention(context, layer, prefix + "self_attn.");
  };
  return make_decoder(context, {attention, std::move(feed_forward)});
}

}  // namespace

std::unique_ptr<Model> make_llama(const BuildContext& context) {
  return with_grouped_attention(context, [&](int /*layer*/, const std::string& prefix) {
    return make_dense_mlp(context, prefix + "mlp.");
  });
}

std::unique_ptr<Model> make_granite_moe(const BuildContext& context) {
  return with_grouped_attention(context, [&](int layer, const std::string& prefix) {
    return make_stacked_experts(context, layer, prefix + "block_sparse_moe.");
  });
}

}  // namespace baleen
