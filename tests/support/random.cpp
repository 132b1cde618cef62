#include "support/random.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/error.h"

namespace baleen::test {
namespace {

// Such that the extreme codes occur.
float code_deviation(DType dtype) {
  return dtype == DType::kFp8 ? 128.0F : dtype == DType::kInt8 ? 40.0F : 2.75F;
}

// Takes one draw. An int4 scale has five significant bits, so that BF16 holds its product with any code.
float random_scale(DType dtype, float deviation, Random& random) {
  const float spread = random.uniform(0.7F, 1.3F);
  const float scale = spread * deviation / code_deviation(dtype);
  const auto bits = std::bit_cast<uint32_t>(scale);
  if (dtype == DType::kInt4)
    return std::bit_cast<float>((bits & 0x7FF80000U) | (spread < 0.8F ? 1U << 31 : 0));
  if (dtype != DType::kMxfp4) return scale;
  // Checkpoints give a group of zeros the smallest scale there is.
  return spread < 0.71F ? from_e8m0(0) : from_e8m0(to_e8m0(scale * spread * 1.3F));
}

}  // namespace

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
                value = random.normal() * (shape.scaled() ? code_deviation(shape.dtype) : deviation);
              narrow(shape.dtype, row.data(), static_cast<std::byte*>(out) + r * shape.row_bytes(),
                     row.size());
            }
          },
      .read_scales =
          [=](int first_row, int rows, int first_col, int cols, float* out) {
            require(first_row >= 0 && first_row + rows <= shape.scale_rows() && first_col >= 0 &&
                        first_col + cols <= shape.scale_cols(),
                    "read scales outside a grid of [{}, {}]", shape.scale_rows(), shape.scale_cols());
            for (int r = first_row; r < first_row + rows; ++r) {
              Random random(~seed);
              random.skip(static_cast<uint64_t>(r) * shape.scale_cols() + first_col);
              for (int c = 0; c < cols; ++c) *out++ = random_scale(shape.dtype, deviation, random);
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
    if (!shape.biased) continue;
    sources.back().gate_bias = random_matrix(1, shape.width, random.bits()).values;
    sources.back().up_bias = random_matrix(1, shape.width, random.bits()).values;
    sources.back().down_bias = random_matrix(1, shape.hidden, random.bits(), 0.3F).values;
  }
  return sources;
}

}  // namespace baleen::test
