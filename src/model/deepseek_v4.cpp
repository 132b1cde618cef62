// DeepSeek V4: compressed attention, four residual streams, and experts that the first layers look up by
// token.

#include "model/architectures.h"

namespace baleen {
namespace {

std::unique_ptr<Junction> make_junction(const BuildContext& context, Junction::Before place,
                                        const std::string& prefix) {
  if (place >= Junction::Before::kHead)
    return make_mixing_junction(context, prefix + "hc_head_", prefix + "norm.weight", false);
  const std::string block = place == Junction::Before::kAttention ? "attn" : "ffn";
  return make_mixing_junction(context, prefix + "hc_" + block + "_", prefix + block + "_norm.weight", true);
}

std::unique_ptr<FeedForwardBlock> make_experts(const BuildContext& context, int layer,
                                               const std::string& prefix) {
  const std::string table = prefix + "gate.tid2eid";
  const bool listed = context.loader.has(table);
  const std::string experts = prefix + "experts.";
  return make_moe(context, layer,
                  {.router = prefix + "gate.weight",
                   .bias = listed ? "" : prefix + "gate.bias",
                   .table = listed ? table : "",
                   .shared = prefix + "shared_experts.",
                   .names = kV4MlpNames,
                   .experts = experts + "*.w2.weight",
                   .open_expert = [&](int e) {
                     return context.loader.open_mlp(experts + std::to_string(e) + ".", kV4MlpNames);
                   }});
}

}  // namespace

std::unique_ptr<Model> make_deepseek_v4(const BuildContext& context) {
  const auto attention = [&](int layer, const std::string& prefix) {
    return make_compressed_attention(context, layer, prefix + "attn.");
  };
  const auto feed_forward = [&](int layer, const std::string& prefix) {
    return make_experts(context, layer, prefix + "ffn.");
  };
  return make_decoder(context, {attention, feed_forward, make_junction, "embed.weight", "head.weight"});
}

}  // namespace baleen
