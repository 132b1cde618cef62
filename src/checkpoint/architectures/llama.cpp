// Llama, and Granite MoE, which is Llama with stacked experts and some multipliers.

#include "checkpoint/architectures/family.h"
#include "checkpoint/architectures/keys.h"

namespace baleen {

void read_llama(const Fields& fields, ModelConfig& config) {
  read_grouped_attention(fields, config);
  config.dense_layers = config.layers;
}

void read_granite(const Fields& fields, ModelConfig& config) {
  fields.integer("shared_intermediate_size", 0, 0, 0);
  if (config.formats.quantized())
    fields.refuse("quantization_config", "Granite's stacked experts are not supported in a quantized form");
  read_grouped_attention(fields, config);
  config.moe = {.rule = read_expert_counts(fields, "num_local_experts"),
                .expert_width = read_width(fields, "intermediate_size")};
  config.moe->rule.normalize = true;
  config.softmax_scale = read_multiplier(fields, "attention_multiplier");
  config.embedding_scale = read_multiplier(fields, "embedding_multiplier");
  config.residual_scale = read_multiplier(fields, "residual_multiplier");
  config.logit_scale = 1 / read_multiplier(fields, "logits_scaling");
}

void describe_llama(TableBuilder& builder) {
  builder.decoder([](TableBuilder& table, const std::string& prefix) {
    table.grouped_attention(prefix + "self_attn.");
    if (!table.config.moe)
      return table.mlp(prefix + "mlp.", table.config.dense_width, Projections::kDenseMlp);

    const std::string moe = prefix + "block_sparse_moe.";
    table.matrix(moe + "router.layer", table.config.moe->rule.experts, table.config.hidden,
                 TensorRole::kRouter);
    table.stacked_experts(moe + "input_linear.weight", moe + "output_linear.weight", std::nullopt);
  });
}

}  // namespace baleen
