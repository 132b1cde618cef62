#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/tensor_table.h"

namespace baleen {

// Adds to a model's description. A `module` is a name less its ".weight". What a call returns may be changed
// until the next.
class TableBuilder {
 public:
  // Is given what a layer's names begin with.
  using AddBlocks = void (*)(TableBuilder&, const std::string& prefix);

  explicit TableBuilder(ModelDescription& model)
      : config(model.config), norm_dtype(config.dtype), model_(model) {}

  TensorSpec& words(const std::string& name, std::vector<int64_t> shape, DType dtype, TensorRole role,
                    Cut cut = {});
  TensorSpec& norm(const std::string& module, int width);
  // One that is never quantized.
  TensorSpec& matrix(const std::string& module, int rows, int cols, TensorRole role,
                     WeightKind kind = WeightKind::kOther);
  void vocabulary(const std::string& module, TensorRole role);
  // One of attention's.
  TensorSpec& projection(const std::string& module, int rows, int cols, TensorRole role, Cut cut = {});
  void mlp(const std::string& prefix, int width, Projections kind, const MlpNames& names = kLlamaMlpNames);
  // [experts, 2 * width, hidden] and [experts, hidden, width].
  void stacked_experts(const std::string& input, const std::string& output, std::optional<Projections> kind);
  void cache(CacheSpec spec);

  // With Llama's names: the projections and the cache; a layer's norms; and the whole model but its blocks.
  void grouped_attention(const std::string& prefix);
  std::string decoder_layer(AddBlocks add_blocks);
  void decoder(AddBlocks add_blocks);

  bool in_draft_layer() const { return layer >= config.layers; }

  const ModelConfig& config;
  // Of what is added next.
  DType norm_dtype;
  int layer = 0;  // as it is run

 private:
  TensorSpec& add(TensorSpec spec);
  void mlp_part(const std::string& name, std::vector<int64_t> shape, Packing packing, WeightKind kind,
                std::optional<Projections> format);

  ModelDescription& model_;
};

}  // namespace baleen
