#pragma once

// How a weight of the tensor table lies in safetensors files. A quantized one is two tensors or three.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/tensor_table.h"

namespace baleen {

// One published way to store a quantized weight. Suffixes follow the weight's name, less any ".weight".
struct Storage {
  DType dtype;
  Naming naming;
  std::string_view values;
  std::string_view values_dtype;  // as a header spells it
  std::string_view scales;
  std::string_view scales_dtype;
  std::string_view shape = {};  // a tensor that repeats the weight's sizes, or empty
};

std::span<const Storage> storages();
// That of `naming`, or else the dtype's most common.
const Storage& storage_of(DType dtype, Naming naming);

struct FileTensor {
  std::string name;
  std::string_view dtype;
  std::vector<int64_t> shape;

  int64_t bytes() const;
};

// The values, then the scales, then any shape.
std::vector<FileTensor> file_tensors(const TensorSpec& weight, const Storage& storage);
// The same for a quantized weight, and otherwise the one tensor.
std::vector<FileTensor> file_tensors(const TensorSpec& weight, Naming naming);

}  // namespace baleen
