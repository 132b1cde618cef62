#include "checkpoint/architectures/table_builder.h"

#include <fmt/format.h>

namespace baleen {

TensorSpec& TableBuilder::add(TensorSpec spec) {
  spec.name.insert(0, config.tensor_prefix);
  spec.draft = in_draft_layer();
  spec.loaded = !spec.draft || (layer < config.loaded_layers() && spec.kind != WeightKind::kVocabulary);
  if (spec.projection) spec.dtype = config.formats[*spec.projection];
  return model_.weights.emplace_back(std::move(spec));
}

TensorSpec& TableBuilder::words(const std::string& name, std::vector<int64_t> shape, DType dtype,
                                TensorRole role, Cut cut) {
  return add({.name = name,
              .shape = std::move(shape),
              .dtype = dtype,
              .role = role,
              .packing = Packing::kWords,
              .cut = cut});
}

TensorSpec& TableBuilder::norm(const std::string& module, int width) {
  return words(module + ".weight", {width}, norm_dtype, TensorRole::kNorm);
}

TensorSpec& TableBuilder::matrix(const std::string& module, int rows, int cols, TensorRole role,
                                 WeightKind kind) {
  return add(
      {.name = module + ".weight", .shape = {rows, cols}, .dtype = config.dtype, .role = role, .kind = kind});
}

void TableBuilder::vocabulary(const std::string& module, TensorRole role) {
  matrix(module, config.vocabulary, config.hidden, role, WeightKind::kVocabulary).cut = {
      .by = Cut::By::kVocabulary, .runs = config.vocabulary};
}

TensorSpec& TableBuilder::projection(const std::string& module, int rows, int cols, TensorRole role,
                                     Cut cut) {
  return add(
      {.name = module + ".weight",
       .shape = {rows, cols},
       .role = role,
       .projection = Projections::kAttention,
       .kind = cut.by == Cut::By::kNothing ? WeightKind::kWholeAttention : WeightKind::kSlicedAttention,
       .cut = cut});
}

void TableBuilder::mlp_part(const std::string& name, std::vector<int64_t> shape, Packing packing,
                            WeightKind kind, std::optional<Projections> format) {
  TensorSpec& spec = add({.name = name,
                          .shape = std::move(shape),
                          .dtype = config.dtype,
                          .role = TensorRole::kMlpInput,
                          .projection = format,
                          .kind = kind,
                          .packing = packing});
  if (packing == Packing::kMlpInput) return;
  const bool routed = kind == WeightKind::kRoutedExperts;
  spec.role = routed ? TensorRole::kExpertOutput : TensorRole::kMlpOutput;
  spec.cut = {routed ? Cut::By::kExpertWidth : Cut::By::kGroupWidth, true,
              static_cast<int>(spec.shape.back())};
}

void TableBuilder::mlp(const std::string& prefix, int width, Projections kind, const MlpNames& names) {
  const WeightKind line = kind == Projections::kRoutedExperts   ? WeightKind::kRoutedExperts
                          : kind == Projections::kSharedExperts ? WeightKind::kSharedExperts
                                                                : WeightKind::kDenseMlps;
  const auto name = [&](int index) { return fmt::format("{}{}.weight", prefix, names[index]); };
  mlp_part(name(0), {width, config.hidden}, Packing::kMlpInput, line, kind);
  mlp_part(name(1), {width, config.hidden}, Packing::kMlpInput, line, kind);
  mlp_part(name(2), {config.hidden, width}, Packing::kMlpOutput, line, kind);
}

void TableBuilder::stacked_experts(const std::string& input, const std::string& output,
                                   std::optional<Projections> kind) {
  const int experts = config.moe->rule.experts;
  const int width = config.moe->expert_width;
  mlp_part(input, {experts, 2 * width, config.hidden}, Packing::kMlpInput, WeightKind::kRoutedExperts, kind);
  mlp_part(output, {experts, config.hidden, width}, Packing::kMlpOutput, WeightKind::kRoutedExperts, kind);
}

void TableBuilder::cache(CacheSpec spec) {
  spec.layer = layer;
  if (layer < config.loaded_layers()) model_.caches.push_back(spec);
}

void TableBuilder::grouped_attention(const std::string& prefix) {
  const auto& grouped = std::get<GroupedConfig>(config.attention);
  const int queries = grouped.heads * grouped.head_size;
  projection(prefix + "q_proj", queries, config.hidden, TensorRole::kQuery,
             Cut::rows_by_heads(grouped.heads));
  for (const char* name : {"k_proj", "v_proj"}) {
    projection(prefix + name, grouped.kv_heads * grouped.head_size, config.hidden,
               TensorRole::kAttentionInput, Cut::rows_by_heads(grouped.kv_heads))
        .packing = Packing::kStacked;
  }
  projection(prefix + "o_proj", config.hidden, queries, TensorRole::kAttentionOutput,
             Cut::columns_by_heads(grouped.heads));
  cache({.width = 2 * grouped.head_size,
         .heads = grouped.kv_heads,
         .window = grouped.windows.empty() ? 0 : grouped.windows[layer]});
}

std::string TableBuilder::decoder_layer(AddBlocks add_blocks) {
  std::string prefix = layer_prefix(config, layer);
  norm(prefix + "input_layernorm", config.hidden);
  norm(prefix + "post_attention_layernorm", config.hidden);
  add_blocks(*this, prefix);
  return prefix;
}

void TableBuilder::decoder(AddBlocks add_blocks) {
  vocabulary("model.embed_tokens", TensorRole::kEmbedding);
  for (int index = 0; index < config.layers; ++index) {
    layer = index;
    decoder_layer(add_blocks);
  }
  norm("model.norm", config.hidden).role = TensorRole::kFinalNorm;
  if (!config.tied_embeddings) vocabulary("lm_head", TensorRole::kHead);
}

}  // namespace baleen
