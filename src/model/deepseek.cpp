// DeepSeek V2, V3 and their descendants: latent attention, a few dense layers, then routed and shared
// experts.

#include "model/architectures.h"

namespace baleen {
namespace {

std::unique_ptr<FeedForwardBlock> make_experts(const BuildContext& context, int layer,
                                               const std::string& prefix) {
  const MoeConfig& moe = *context.config.moe;
  const std::string experts = prefix + "experts.";
  return make_moe(
      context, layer,
      {.router = prefix + "gate.weight",
       .bias = moe.router_bias ? prefix + "gate.e_score_correction_bias" : "",
       .shared = moe.shared_width > 0 ? prefix + "shared_experts." : "",
       .experts = experts + "*.down_proj.weight",
       .open_expert = [&](int e) { return context.loader.open_mlp(experts + std::to_string(e) + "."); }});
}

}  // namespace

std::unique_ptr<Model> make_deepseek(const BuildContext& context) {
  const auto attention = [&](int /*layer*/, const std::string& prefix) {
    return make_latent_attention(context, prefix + "self_attn.");
  };
  const auto feed_forward = [&](int layer, const std::string& prefix) {
    return layer < context.config.dense_layers || !context.config.moe
               ? make_dense_mlp(context, prefix + "mlp.")
               : make_experts(context, layer, prefix + "mlp.");
  };
  return make_decoder(context, {attention, feed_forward});
}

}  // namespace baleen
