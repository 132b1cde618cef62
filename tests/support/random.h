#pragma once

// Seeded test data, the same on every machine and with every standard library.

#include <cstdint>
#include <vector>

#include "ops/moe.h"
#include "support/host_matrix.h"

namespace baleen::test {

class Random {
 public:
  explicit Random(uint64_t seed) : state_(mix64(seed)) {}

  uint64_t bits() { return mix64(state_++); }
  void skip(uint64_t draws) { state_ += draws; }
  int below(int limit) { return static_cast<int>(bits() % static_cast<uint64_t>(limit)); }
  float uniform(float low, float high);
  float normal();  // nearly: it has unit variance and ends at 3.5
  std::vector<int> permutation(int size);

 private:
  uint64_t state_;
};

// Its values are exact in BF16, so every back end is given the same numbers.
HostMatrix random_matrix(int rows, int cols, uint64_t seed, float deviation = 1.0F);

// Like random_matrix, but each FP8 block of each row has a size of its own, so that a misplaced scale shows.
HostMatrix random_activations(int rows, int cols, uint64_t seed);

// A product with it keeps the size of the input. Values use the whole precision of the dtype, and scales
// differ from block to block. Rows are made as they are read, so a large weight takes no memory.
WeightSource random_weight(const WeightShape& shape, uint64_t seed);
std::vector<MlpSource> random_mlps(const MlpShape& shape, uint64_t seed);

}  // namespace baleen::test
