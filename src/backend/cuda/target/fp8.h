#pragma once

// FP8 in plain integer code, for the GPUs that lack e4m3fn: the A100 has no FP8, and gfx942 has e4m3fnuz.
//
//              bias   largest   zeros        NaNs
//   e4m3fn     7      448       0x00, 0x80   0x7F, 0xFF
//   e4m3fnuz   8      240       0x00         0x80
//
// Rows, the cache and the wire hold e4m3fn everywhere. Only weights are stored as the GPU multiplies them.

#include <bit>
#include <cstdint>

#include "backend/cuda/target/target.h"

namespace baleen::cuda {

// To nearest even, and saturating.
constexpr uint32_t encode_fp8(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return 0x7F;
  const uint32_t normal = ((magnitude + 0x7FFFF + (magnitude >> 20 & 1)) >> 20) - ((127 - 7) << 3);
  // Beside 2^14, the last place of an F32 is the step of the subnormal codes.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) & 0xF;
  const bool small = magnitude < std::bit_cast<uint32_t>(0x1p-6F);
  return (bits >> 24 & 0x80) | (small ? subnormal : normal < 0x7E ? normal : 0x7E);
}

// The two codes in the low half of `codes`, as F16 values that are so many times too small.
inline constexpr float kFp8OverF16 = 256.0F;
constexpr uint32_t fp8_as_f16(uint32_t codes) {
  const uint32_t spread = (codes & 0xFF) << 8 | (codes & 0xFF00) << 16;
  const uint32_t magnitudes = spread >> 1 & 0x3F803F80;
  const uint32_t nans = (magnitudes + 0x00800080) & 0x40004000;
  return (spread & 0x80008000) | magnitudes | nans;
}

// Four codes as the e4m3fnuz codes of half their values, which is exact. Most bytes stay as they are.
inline constexpr float kFp8OverFnuz = 2.0F;
constexpr uint32_t fp8_as_fnuz(uint32_t codes) {
  constexpr uint32_t kSigns = 0x80808080;
  const uint32_t magnitudes = codes & ~kSigns;
  const uint32_t not_zero = (magnitudes + ~kSigns) & kSigns;
  const uint32_t nans = (magnitudes + 0x01010101) & kSigns;
  return (codes & not_zero) | (magnitudes & ~(nans - (nans >> 7))) | nans;
}

// A checkpoint's FP8 weights and scales, as this build stores them.
constexpr uint32_t stored_fp8(uint32_t codes) { return kAmd ? fp8_as_fnuz(codes) : codes; }
constexpr float stored_fp8_scale(float scale) { return kAmd ? scale * kFp8OverFnuz : scale; }

}  // namespace baleen::cuda
