#include "audit/desk.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace baleen::audit {
namespace {

constexpr float kUnitRange = 1.7320508F;  // of uniform numbers with a variance of one

// Roughly, of the values of random codes.
float deviation_of(DType dtype) {
  return dtype == DType::kFp8 ? 100.0F : dtype == DType::kInt8 ? 74.0F : 4.0F;
}

}  // namespace

std::vector<float> Desk::numbers(size_t count, float low, float high) {
  std::vector<float> values(count);
  for (float& value : values) value = low + (high - low) * static_cast<float>(bits() >> 40) * 0x1p-24F;
  return values;
}

std::span<std::byte> Desk::bytes(size_t count) {
  const Buffer& buffer = buffers_.emplace_back(backend_.allocate(std::max<size_t>(count, 1)));
  stream_->fill(buffer.get(), std::byte{0xFF}, count);
  return {buffer.get(), count};
}

void* Desk::place(const void* host, size_t count) {
  std::byte* device = bytes(count).data();
  stream_->upload(device, host, count);
  stream_->synchronize();
  return device;
}

Matrix Desk::blank(int rows, int cols, DType dtype) {
  const int stride = round_up(cols, 16);
  return {bytes(size_of(dtype) * rows * stride).data(), dtype, rows, cols, stride};
}

Matrix Desk::matrix(const std::vector<float>& values, int rows, DType dtype) {
  const int cols = static_cast<int>(values.size()) / rows;
  std::vector<std::byte> stored(values.size() * size_of(dtype));
  narrow(dtype, values.data(), stored.data(), values.size());
  return {array(stored), dtype, rows, cols, cols};
}

Matrix Desk::random(int rows, int cols, DType dtype) {
  return matrix(numbers(static_cast<size_t>(rows) * cols, -kUnitRange, kUnitRange), rows, dtype);
}

Operand Desk::blank_operand(int rows, int cols) {
  return {blank(rows, cols), blank(rows, cols, DType::kFp8),
          blank(rows, ceil_div(cols, kFp8Block), DType::kF32)};
}

WeightSource Desk::weight(const WeightShape& shape) {
  const float size = 1 / std::sqrt(static_cast<float>(shape.cols));
  const auto stored = std::make_shared<std::vector<uint8_t>>(shape.rows * shape.row_bytes());
  if (shape.scaled()) {
    // Every code but FP8's NaNs.
    for (uint8_t& code : *stored) {
      code = static_cast<uint8_t>(bits());
      if (shape.dtype == DType::kFp8 && (code & 0x7F) == 0x7F) code &= 0x80;
    }
  } else {
    const std::vector<float> values =
        numbers(static_cast<size_t>(shape.rows) * shape.cols, -kUnitRange * size, kUnitRange * size);
    narrow(shape.dtype, values.data(), stored->data(), values.size());
  }
  const float scale = size / deviation_of(shape.dtype);
  const auto scales =
      std::make_shared<std::vector<float>>(numbers(shape.scale_count(), scale / 2, 2 * scale));
  for (float& each : *scales) {
    if (shape.dtype == DType::kInt4) each = from_bf16(to_bf16(each));
    if (shape.dtype == DType::kMxfp4) each = from_e8m0(to_e8m0(each));
  }
  return {.shape = shape,
          .read_rows =
              [=](int first, int rows, void* out) {
                std::memcpy(out, stored->data() + first * shape.row_bytes(), rows * shape.row_bytes());
              },
          .read_scales =
              [=](int first_row, int rows, int first_col, int cols, float* out) {
                for (int row = first_row; row < first_row + rows; ++row)
                  out =
                      std::copy_n(scales->data() + int64_t{row} * shape.scale_cols() + first_col, cols, out);
              }};
}

void Desk::keep(const Matrix& matrix, Distance limit) {
  const size_t pitch = matrix.stride * size_of(matrix.dtype);
  const std::vector<std::byte> stored =
      read(matrix.row<std::byte>(0), (matrix.rows - 1) * pitch + matrix.cols * size_of(matrix.dtype));
  std::vector<double> values;
  values.reserve(static_cast<size_t>(matrix.rows) * matrix.cols);
  std::vector<float> row(matrix.cols);
  for (int r = 0; r < matrix.rows; ++r) {
    widen(matrix.dtype, &stored[r * pitch], row.data(), row.size());
    values.insert(values.end(), row.begin(), row.end());
  }
  keep(std::move(values), limit);
}

}  // namespace baleen::audit
