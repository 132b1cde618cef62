#pragma once

// Conversions of pairs. The earlier element is in the low bits, and narrowing rounds to nearest even.

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace baleen::cuda {

__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
__device__ __forceinline__ float2 unpack_bf16(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000U)};
}

__device__ __forceinline__ uint32_t subtract_bf16(uint32_t pair, uint32_t other) {
  asm("sub.rn.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(other));
  return pair;
}
// Both values times one of the two `factors`. Subnormals count.
template <int kWhich>
__device__ __forceinline__ uint32_t scale_bf16(uint32_t pair, uint32_t factors) {
  asm("{ .reg .b16 half<2>; .reg .b32 both; mov.b32 {half0, half1}, %1; mov.b32 both, {half%2, half%2};"
      " mul.rn.bf16x2 %0, %0, both; }"
      : "+r"(pair)
      : "r"(factors), "n"(kWhich));
  return pair;
}

__device__ __forceinline__ float2 unpack_f16(uint32_t pair) {
  float2 values;
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(values.x), "=f"(values.y)
      : "r"(pair));
  return values;
}

__device__ __forceinline__ uint16_t pack_fp8(float low, float high) {
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  return pair;
}
__device__ __forceinline__ float2 unpack_fp8(uint16_t pair) {
  uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return unpack_f16(halves);
}

__device__ __forceinline__ float2 load_pair(DType dtype, const std::byte* from) {
  switch (dtype) {
    case DType::kF32:
      return *reinterpret_cast<const float2*>(from);
    case DType::kBf16:
      return unpack_bf16(*reinterpret_cast<const uint32_t*>(from));
    case DType::kF16:
      return unpack_f16(*reinterpret_cast<const uint32_t*>(from));
    default:
      return unpack_fp8(*reinterpret_cast<const uint16_t*>(from));
  }
}

// Matrix::row, for a matrix whose elements are T.
template <class T, class View>
__device__ __forceinline__ T* row_of(const View& matrix, int row) {
  return static_cast<T*>(matrix.data) + static_cast<int64_t>(row) * matrix.stride;
}

}  // namespace baleen::cuda
