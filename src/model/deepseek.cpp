// DeepSeek V2, V3 and their descendants: latent attention, a few dense layers, then routed and shared
// experts.

#include "model/architectures.h"

namespace baleen {
namespace {

std::unique_ptr<FeedForwardBlock> make_experts(const BuildContext& context, const std::string& prefix) {
  WeightLoader& loader = context.loader;
  const MoeConfig& moe = *context.config.moe;
  std::vector<MlpSource> experts;
  for (int e = 0; e < moe.rule.experts; ++e) {
    experts.push_back(loader.open_mlp(prefix + "experts." + std::to_string(e) + "."));
  }
  MoeWeights weights{.router = loader.matrix(loader.open(prefix + "gate.weight")),
                     .experts = loader.mlps(experts, prefix + "experts.")};
  if (moe.router_bias) weights.bias = loader.vector(prefix + "gate.e_score_correction_bias");
  if (moe.shared_width > 0) {
    const std::string shared = prefix + "shared_experts.";
    weights.shared = loader.mlps(std::array{loader.open_mlp(shared)}, shared);
  }
  return make_moe(context, std::move(weights));
}

}  // namespace

std::unique_ptr<Model> make_deepseek(const BuildContext& context) {
  return make_decoder(context, [&](int layer, const std::string& prefix) -> LayerBlocks {
    const bool dense = layer < context.config.dense_layers;
    return {make_latent_attention(context, prefix + "self_attn."),
            dense ? make_dense_mlp(context, prefix + "mlp.") : make_experts(context, prefix + "mlp.")};
  });
}

}  // namespace baleen
