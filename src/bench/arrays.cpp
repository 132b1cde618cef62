#include "bench/arrays.h"

#include <algorithm>

#include "ops/arena.h"

namespace baleen {

std::vector<std::byte> random_values(DType dtype, size_t count, float largest, uint64_t seed) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i)
    values[i] = largest * (static_cast<float>(mix64((seed << 40) + i) >> 40) * 0x1p-23F - 1);
  std::vector<std::byte> bytes(stored_bytes(dtype, count));
  narrow(dtype, values.data(), bytes.data(), count);
  return bytes;
}

Matrix Arrays::matrix(DType dtype, int rows, int cols) {
  Arena measure;
  Matrix matrix = measure.matrix(dtype, rows, cols);
  matrix.data = take<std::byte>(measure.used_bytes());
  stream_.fill(matrix.data, std::byte{0xFF}, measure.used_bytes());
  stream_.synchronize();
  return matrix;
}

void Arrays::randomize(const Matrix& matrix, float largest, int distinct) {
  const size_t stride = matrix.stride;
  copy(random_values(matrix.dtype, std::min(distinct, matrix.rows) * stride, largest, ++seeds_), matrix.data,
       matrix.rows * stride * size_of(matrix.dtype));
}

Matrix Arrays::random(DType dtype, int rows, int cols, float largest, int distinct) {
  const Matrix result = matrix(dtype, rows, cols);
  randomize(result, largest, distinct);
  return result;
}

Operand Arrays::operand(int rows, int cols, bool quantized) {
  Operand operand = {random(backend_.traits().activation_dtype, rows, cols, 2)};
  if (!quantized) return operand;
  operand.codes = matrix(DType::kFp8, rows, cols);
  operand.scales = matrix(DType::kF32, rows, ceil_div(cols, kFp8Block));
  stream_.quantize(operand);
  stream_.synchronize();
  return operand;
}

void Arrays::randomize_cache(void* cache, DType dtype, size_t bytes) {
  std::vector<std::byte> values = random_values(dtype, size_t{1} << 20, 1, ++seeds_);
  // Any byte may be a scale. These are codes from 128 to 240, and scales from 2^-15 to 2^-8.
  if (dtype == DType::kFp8)
    std::ranges::for_each(values, [](std::byte& value) { value = (value & std::byte{7}) | std::byte{0x70}; });
  copy(values, cache, bytes);
}

void Arrays::repeat(void* data, size_t period, size_t bytes) {
  for (; period > 0 && period < bytes; period *= 2)
    stream_.copy(static_cast<std::byte*>(data) + period, data, std::min(period, bytes - period));
  stream_.synchronize();
}

std::vector<float> Arrays::read_row(const Matrix& matrix, int row) {
  std::vector<float> values(matrix.cols);
  widen(matrix.dtype, read(matrix.row<std::byte>(row), matrix.cols * size_of(matrix.dtype)).data(),
        values.data(), values.size());
  return values;
}

std::vector<float> Arrays::read_row(const Operand& operand, int row) {
  if (!operand.quantized()) return read_row(operand.values, row);
  std::vector<float> values = read_row(operand.codes, row);
  const std::vector<float> scales = read_row(operand.scales, row);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= scales[i / kFp8Block];
  return values;
}

}  // namespace baleen
