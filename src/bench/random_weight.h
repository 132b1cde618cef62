#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/moe.h"

namespace baleen {

// Its rows are windows on one run of random values, so they come as fast as they can be copied. A product
// keeps about the size of its input.
class RandomWeight {
 public:
  explicit RandomWeight(const WeightShape& shape);

  // Another weight, which shares the run.
  RandomWeight reseeded(uint64_t seed) const;

  const WeightShape& shape() const { return shape_; }
  WeightSource source() const;
  // With its scales applied.
  std::vector<float> row(int index) const;
  double dot(int index, std::span<const float> input) const;

 private:
  struct Run {
    std::vector<std::byte> stored;
    std::vector<float> values;
  };

  size_t window_of(int row) const;
  float scale_at(int scale_row, int scale_col) const;

  WeightShape shape_;
  float scale_ = 1;
  uint64_t seed_ = 0;
  std::shared_ptr<const Run> run_;
};

struct RandomMlps {
  explicit RandomMlps(const MlpShape& mlp_shape)
      : shape(mlp_shape),
        inward({shape.dtype, shape.width, shape.hidden}),
        outward({shape.dtype, shape.hidden, shape.width}) {}

  RandomWeight gate(int index) const { return inward.reseeded(uint64_t{2} * index); }
  RandomWeight up(int index) const { return inward.reseeded(uint64_t{2} * index + 1); }
  RandomWeight down(int index) const { return outward.reseeded(index); }
  std::vector<MlpSource> sources() const;

  MlpShape shape;
  RandomWeight inward;
  RandomWeight outward;
};

}  // namespace baleen
