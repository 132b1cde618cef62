#pragma once

#include <string>

#include "core/matrix.h"

namespace baleen {

// A model's tensors by their published names. Opening a store checks every name, shape and dtype against the
// architecture's table and reads no weight.
class WeightStore {
 public:
  virtual ~WeightStore() = default;

  // The tensor as a matrix: a vector is one row, and a stack [E, out, in] is E * out rows. An FP8 weight
  // comes with its scales. The source is valid while the store is, and its errors name the file and the
  // tensor.
  virtual WeightSource open(const std::string& name) const = 0;
};

}  // namespace baleen
