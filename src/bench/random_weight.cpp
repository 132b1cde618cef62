#include "bench/random_weight.h"

#include <cmath>
#include <cstring>

#include "bench/arrays.h"

namespace baleen {
namespace {

constexpr size_t kWindows = 4096;
constexpr size_t kWindowStep = 32;

}  // namespace

RandomWeight::RandomWeight(const WeightShape& shape) : shape_(shape) {
  const float size = 2 / std::sqrt(static_cast<float>(shape.cols));
  const float largest = !shape.scaled() ? size : bits_of(shape.dtype) == 8 ? kInt8Max : 6;
  scale_ = std::exp2(std::round(std::log2(size / largest)));
  Run run = {.values = std::vector<float>(kWindows * kWindowStep + shape.cols)};
  run.stored = random_values(shape.dtype, run.values.size(), largest);
  widen(shape.dtype, run.stored.data(), run.values.data(), run.values.size());
  run_ = std::make_shared<Run>(std::move(run));
}

RandomWeight RandomWeight::reseeded(uint64_t seed) const {
  RandomWeight other = *this;
  other.seed_ = mix64(seed + 1);
  return other;
}

size_t RandomWeight::window_of(int row) const { return mix64(seed_ + row) % kWindows * kWindowStep; }

float RandomWeight::scale_at(int scale_row, int scale_col) const {
  return shape_.scaled() && (seed_ + scale_row + scale_col) % 3 == 0 ? scale_ / 2 : scale_;
}

WeightSource RandomWeight::source() const {
  return {.shape = shape_,
          .read_rows =
              [*this](int first_row, int rows, void* out) {
                for (int r = 0; r < rows; ++r) {
                  std::memcpy(static_cast<std::byte*>(out) + r * shape_.row_bytes(),
                              run_->stored.data() + stored_bytes(shape_.dtype, window_of(first_row + r)),
                              shape_.row_bytes());
                }
              },
          .read_scales =
              [*this](int first_row, int rows, int first_col, int cols, float* out) {
                for (int r = first_row; r < first_row + rows; ++r) {
                  for (int c = first_col; c < first_col + cols; ++c) *out++ = scale_at(r, c);
                }
              }};
}

std::vector<float> RandomWeight::row(int index) const {
  const float* from = run_->values.data() + window_of(index);
  std::vector<float> values(from, from + shape_.cols);
  for (int first = 0; first < shape_.cols; first += kNibbleGroup) {
    const float scale = scale_at(index / shape_.block_rows(), first / shape_.block_cols());
    for (float& value : std::span(values).subspan(first, kNibbleGroup)) value *= scale;
  }
  return values;
}

double RandomWeight::dot(int index, std::span<const float> input) const {
  const std::vector<float> weights = row(index);
  double sum = 0;
  for (size_t i = 0; i < weights.size(); ++i) sum += weights[i] * input[i];
  return sum;
}

std::vector<MlpSource> RandomMlps::sources() const {
  std::vector<MlpSource> all;
  all.reserve(shape.count);
  for (int i = 0; i < shape.count; ++i) all.push_back({gate(i).source(), up(i).source(), down(i).source()});
  return all;
}

}  // namespace baleen
