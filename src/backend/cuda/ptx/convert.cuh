#pragma once

// Conversions of pairs. The earlier element is in the low bits, and narrowing rounds to nearest even.

#include <cstddef>
#include <cstdint>

#include "backend/cuda/ptx/generation.cuh"
#include "backend/cuda/target/bits.cuh"
#include "backend/cuda/target/fp8.h"
#include "core/dtype.h"

namespace baleen::cuda {

__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}

// Of two pairs, each value with its like. Subnormals count.
#ifdef BALEEN_AMPERE
__device__ __forceinline__ uint32_t fma_bf16(uint32_t pair, uint32_t factors, uint32_t addends) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(factors), "r"(addends));
  return pair;
}
__device__ __forceinline__ uint32_t subtract_bf16(uint32_t pair, uint32_t other) {
  return fma_bf16(other, 0xBF80BF80, pair);  // times -1
}
__device__ __forceinline__ uint32_t multiply_bf16(uint32_t pair, uint32_t other) {
  return fma_bf16(pair, other, 0x80008000);  // plus -0
}
#else
__device__ __forceinline__ uint32_t subtract_bf16(uint32_t pair, uint32_t other) {
  asm("sub.rn.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(other));
  return pair;
}
__device__ __forceinline__ uint32_t multiply_bf16(uint32_t pair, uint32_t other) {
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(other));
  return pair;
}
#endif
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

#ifdef BALEEN_AMPERE
__device__ __forceinline__ uint16_t pack_fp8(float low, float high) {
  return encode_fp8(low) | encode_fp8(high) << 8;
}
__device__ __forceinline__ float2 unpack_fp8(uint16_t pair) {
  const float2 small = unpack_f16(fp8_as_f16(pair));
  return {small.x * kFp8OverF16, small.y * kFp8OverF16};
}
#else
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
#endif
// Of weights: see stored_fp8().
__device__ __forceinline__ float2 unpack_stored_fp8(uint16_t pair) { return unpack_fp8(pair); }

// The first or the second two of four signed bytes, each widened to 16 bits.
__device__ __forceinline__ uint32_t extend_signs(uint32_t bytes, int which) {
  uint32_t pair;
  asm volatile("prmt.b32 %0, %1, 0, %2;" : "=r"(pair) : "r"(bytes), "r"(which == 0 ? 0x9180 : 0xB3A2));
  return pair;
}

// word & kKept | kSet, which the compiler would make two instructions of.
template <uint32_t kKept, uint32_t kSet>
__device__ __forceinline__ uint32_t keep_and_set(uint32_t word) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "n"(kKept), "n"(kSet));
  return word;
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

}  // namespace baleen::cuda
