#include "support/random.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "core/error.h"

namespace baleen::test {

float Random::uniform(float low, float high) {
  return low + (high - low) * static_cast<float>(bits() >> 40) * 0x1p-24F;
}

float Random::normal() {
  const uint64_t x = bits();
  const auto sum = static_cast<float>((x & 0xFFFF) + (x >> 16 & 0xFFFF) + (x >> 32 & 0xFFFF) + (x >> 48));
  return (sum - 2 * 65535.0F) * (1.7320508F / 65536);
}

std::vector<int> Random::permutation(int size) {
  std::vector<int> order(size);
  std::iota(order.begin(), order.end(), 0);
  for (int i = size; i > 1; --i) std::swap(order[i - 1], order[below(i)]);
  return order;
}

HostMatrix random_matrix(int rows, int cols, uint64_t seed, float deviation) {
  Random random(seed);
  HostMatrix matrix(rows, cols);
  for (float& value : matrix.values) value = from_bf16(to_bf16(random.normal() * deviation));
  return matrix;
}

HostMatrix random_activations(int rows, int cols, uint64_t seed) {
  Random random(seed);
  HostMatrix matrix(rows, cols);
  float deviation = 1.0F;
  for (int r = 0; r < rows; ++r) {
    for (int c = 0; c < cols; ++c) {
      if (c % kFp8Block == 0) deviation = random.uniform(0.5F, 1.5F);
      matrix.at(r, c) = from_bf16(to_bf16(random.normal() * deviation));
    }
  }
  return matrix;
}

WeightSource random_weight(const WeightShape& shape, uint64_t seed) {
  constexpr float kCodeDeviation = 128.0F;
  const float deviation = 1.0F / std::sqrt(static_cast<float>(shape.cols));
  return {
      .shape = shape,
      .read_rows =
          [=](int first_row, int rows, void* out) {
            require(first_row >= 0 && rows >= 0 && first_row + rows <= shape.rows,
                    "read {} rows from row {} of a weight with {}", rows, first_row, shape.rows);
            std::vector<float> row(shape.cols);
            for (int r = 0; r < rows; ++r) {
              Random random(mix64(seed) + first_row + r);
              for (float& value : row)
                value = random.normal() * (shape.scaled() ? kCodeDeviation : deviation);
              narrow(shape.dtype, row.data(), static_cast<std::byte*>(out) + r * shape.row_bytes(),
                     row.size());
            }
          },
      .read_scales =
          [=](float* out) {
            Random random(~seed);
            for (size_t i = 0; i < shape.scale_count(); ++i) {
              out[i] = random.uniform(0.7F, 1.3F) * deviation / kCodeDeviation;
            }
          },
  };
}

std::vector<MlpSource> random_mlps(const MlpShape& shape, uint64_t seed) {
  Random random(seed);
  std::vector<MlpSource> sources;
  sources.reserve(shape.count);
  for (int i = 0; i < shape.count; ++i) {
    sources.push_back({.gate = random_weight({shape.dtype, shape.width, shape.hidden}, random.bits()),
                       .up = random_weight({shape.dtype, shape.width, shape.hidden}, random.bits()),
                       .down = random_weight({shape.dtype, shape.hidden, shape.width}, random.bits())});
  }
  return sources;
}

}  // namespace baleen::test
