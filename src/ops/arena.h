#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/dense.h"

namespace baleen {

// Deals out consecutive, aligned pieces of one buffer. Without a buffer it only counts, so that the code
// which lays memory out is also the code which plans its size.
class Arena {
 public:
  static constexpr size_t kAlignment = 1024;

  explicit Arena(std::byte* base = nullptr, size_t alignment = kAlignment)
      : base_(base), alignment_(alignment) {}

  size_t used_bytes() const { return used_; }

  template <class T>
  T* take(size_t count) {
    std::byte* piece = base_ == nullptr ? nullptr : base_ + used_;
    used_ += round_up(count * sizeof(T), alignment_);
    return reinterpret_cast<T*>(piece);
  }

  std::span<std::byte> bytes(size_t count) { return {take<std::byte>(count), base_ == nullptr ? 0 : count}; }

  // Rows begin on 16-byte boundaries.
  Matrix matrix(DType dtype, int rows, int cols) {
    const int stride = round_up(cols, static_cast<int>(16 / size_of(dtype)));
    return {take<std::byte>(size_of(dtype) * rows * stride), dtype, rows, cols, stride};
  }

  Operand operand(DType dtype, int rows, int cols, bool quantized) {
    const Matrix values = matrix(dtype, rows, cols);
    if (!quantized) return {values};
    return {values, matrix(DType::kFp8, rows, cols), matrix(DType::kF32, rows, ceil_div(cols, kFp8Block))};
  }

 private:
  std::byte* base_;
  size_t alignment_;
  size_t used_ = 0;
};

}  // namespace baleen
