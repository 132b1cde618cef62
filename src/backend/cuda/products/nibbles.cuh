#pragma once

// The order of bits in a 4-bit weight, chosen so that a few instructions turn it into BF16.
//
// A word holds four pairs of one row: the earlier value of each in its low half, and the later at the same
// bits of its high half.

#include <cstdint>

#include "backend/cuda/target/device.cuh"
#include "core/matrix.h"

namespace baleen::cuda {

template <DType kDType>
struct Nibbles;

// A code under the exponent of 128 is 128 + code. 15 instructions widen a word.
template <>
struct Nibbles<DType::kInt4> {
  using Scales = uint32_t;  // of two rows
  static constexpr float kSumFactor = 1.0F;

  static __device__ __forceinline__ uint32_t place(uint32_t code, int pair) { return code << 4 * pair; }
  static __device__ __forceinline__ uint16_t narrow_scale(float scale) {
    return __float_as_uint(scale) >> 16;
  }
  static __device__ __forceinline__ uint32_t widen_scales(uint32_t scales) { return scales; }

  static __device__ __forceinline__ uint32_t widen(uint32_t word, int pair) {
    return subtract_bf16(keep_and_set<0x000F000F, 0x43004300>(word >> 4 * pair), 0x43084308);  // 136
  }
};

// With its sign at bit 15 and its magnitude at bits 6 to 8, a code is the BF16 for its value times 2^-126,
// subnormal for a half. The scale makes up as much of that as the largest scale has room for, and the sum the
// rest. 14 instructions widen a word.
template <>
struct Nibbles<DType::kMxfp4> {
  using Scales = uint16_t;
  static constexpr float kSumFactor = kLargestNibbleScale;
  static constexpr int kScaleBias = 126 - 32;
  static_assert(kSumFactor == 0x1p32F);

  static __device__ __forceinline__ uint32_t place(uint32_t code, int pair) {
    const int sign = pair == 0 ? 15 : 12 + (pair == 2 ? 2 : pair / 3);  // 15, 12, 14, 13
    const int magnitude = pair == 3 ? 9 : 6 - 3 * pair;
    return code >> 3 << sign | (code & 7) << magnitude;
  }
  static __device__ __forceinline__ uint8_t narrow_scale(float scale) {
    return (__float_as_uint(scale) >> 23) + kScaleBias;
  }
  static __device__ __forceinline__ uint32_t widen_scales(uint32_t scales) {
    return __byte_perm(scales, 0, 0x4140) << 7;
  }

  static __device__ __forceinline__ uint32_t widen(uint32_t word, int pair) {
    constexpr uint32_t kSigns = 0x80008000;
    constexpr uint32_t kMagnitudes = 0x01C001C0;
    if (pair == 3) return (word << 2 & kSigns) | (word >> 3 & kMagnitudes);
    // One multiplication shifts the third pair's sign by one and its magnitude by six.
    const uint32_t moved = pair == 2 ? (word & 0x40074007) * (2 + 64) : word << 3 * pair;
    return moved & (kSigns | kMagnitudes);
  }
};

}  // namespace baleen::cuda
