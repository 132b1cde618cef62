#pragma once

#include <memory>
#include <string>

#include "checkpoint/tensor_table.h"

namespace baleen {

// A model's weights by their names in the tensor table. Opening a store checks every name, shape and dtype
// against the architecture's table and reads no weight.
class WeightStore {
 public:
  virtual ~WeightStore() = default;

  // The tensor as a matrix: a vector is one row, and a stack [E, out, in] is E * out rows. A quantized weight
  // comes with its scales. The source is valid while the store is, and its errors name the file and the
  // tensor.
  virtual WeightSource open(const std::string& name) const = 0;
};

// What the store holds, whatever the config declares. Where a kind of projection is quantized in some layers
// only, it counts as quantized.
WeightFormats stored_formats(const WeightStore& weights, const ModelConfig& config);

// With the store's dtypes, where the first expert's stand for all.
ModelDescription describe_model(const ModelConfig& config, const WeightStore& weights);

// Presents the weights of `dtype` in BF16, with their scales applied.
std::unique_ptr<WeightStore> widened_to_bf16(std::unique_ptr<WeightStore> weights, DType dtype);

}  // namespace baleen
