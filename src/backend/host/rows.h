#pragma once

// The operations that are too light for the CPU back end to need vector code of its own, a row at a time.

#include <vector>

#include "ops/mixing.h"
#include "ops/sparse_attention.h"

namespace baleen::host {

inline std::vector<float> read_row(const Matrix& matrix, int row) {
  std::vector<float> values(matrix.cols);
  widen(matrix.dtype, matrix.row(row), values.data(), values.size());
  return values;
}

void add_bias(const BiasArgs& args, int row);
void mix(const MixArgs& args, int row);

// Returns the entry, if the row has one for the cache.
std::vector<float> prepare_heads(const HeadsArgs& args, int row);

// Every row must be kept before any is pooled.
void keep_for_pooling(const PoolArgs& args, int row);
void pool(const PoolArgs& args, int row);

}  // namespace baleen::host
