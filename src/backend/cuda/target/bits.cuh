#pragma once

// Addresses and bits that are the same on every GPU.

#include <cstdint>

namespace baleen::cuda {

// How long L2 should keep what a load reads, encoded as createpolicy would. Not every GPU is told.
enum class Reuse : uint64_t { kNormal = 0x1000000000000000, kOnce = 0x12F0000000000000 };

// Byte offset of 16-byte chunk `chunk` (0 to 7) of row `row`, in a tile of 128-byte rows that starts on a
// 1,024-byte boundary and has the 128-byte swizzle.
__host__ __device__ constexpr uint32_t swizzled(uint32_t row, uint32_t chunk) {
  return row * 128 + (chunk ^ (row % 8)) * 16;
}

// Matrix::row, for a matrix whose elements are T.
template <class T, class View>
__device__ __forceinline__ T* row_of(const View& matrix, int row) {
  return static_cast<T*>(matrix.data) + static_cast<int64_t>(row) * matrix.stride;
}

__device__ __forceinline__ float2 unpack_bf16(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000U)};
}

}  // namespace baleen::cuda
