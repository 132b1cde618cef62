#pragma once

// Reading weights from safetensors files. Whatever is read is checked, and errors name the file and the
// tensor.

#include <string_view>

#include "checkpoint/file.h"
#include "checkpoint/safetensors.h"
#include "core/matrix.h"

namespace baleen {

struct LocatedTensor {
  const File* file = nullptr;
  StoredTensor stored;

  [[noreturn]] void refuse(std::string_view reason) const;
  void read(size_t start, size_t bytes, std::byte* out) const;
};

// Whether scales of this header dtype can serve weights of `dtype` unchanged.
bool holds_scales_for(std::string_view scales_dtype, DType dtype);

// Tensors that have been found to hold a weight of `shape`.
struct StoredWeight {
  WeightShape shape;
  const LocatedTensor* values = nullptr;
  const LocatedTensor* scales = nullptr;  // of a quantized weight
  int experts = 0;  // where the values are integers that name so many, and are read as F32

  // Valid while the tensors are.
  WeightSource source() const;
};

}  // namespace baleen
