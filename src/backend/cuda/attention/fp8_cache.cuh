#pragma once

// Turning BF16 values into an FP8 cache's codes and scales, and back. The way back is exact.

#include "backend/cuda/attention/packet.cuh"

namespace baleen::cuda::attention {

inline constexpr uint32_t kNotFiniteScale = 255;

// The bits of the largest magnitude. A NaN counts as larger than any number.
template <int kCount>
__device__ __forceinline__ uint32_t largest_magnitude(const Packet<kCount>& values) {
  uint32_t largest = 0;
#pragma unroll
  for (const uint32_t pair : values.pairs) largest = max(largest, max(pair & 0x7FFF, pair >> 16 & 0x7FFF));
  return largest;
}

// The scale of a run that so many neighbouring lanes share. All the lanes in `present` call this.
__device__ __forceinline__ uint32_t scale_of_run(uint32_t largest, int lanes, uint32_t present = kAllLanes) {
  constexpr uint32_t kSmallest = std::bit_cast<uint32_t>(kSmallestCacheScale) >> 23;
  constexpr uint32_t kInfinity = 0x7F80;
  for (int bit = 1; bit < lanes; bit *= 2) largest = max(largest, __shfl_xor_sync(present, largest, bit));
  // 448 is 1.75 * 2^8, and adding 31 carries any larger fraction into the exponent.
  return largest >= kInfinity ? kNotFiniteScale : max((largest + 31) >> 7, kSmallest + 8) - 8;
}

// Stores values from `channel` on, and with the first of a run its scale. A run that is not finite gets
// zeros, which widen() multiplies by infinity.
template <int kCount>
__device__ __forceinline__ void store_codes(const Fp8Entry& entry, int channel, const Packet<kCount>& values,
                                            uint32_t scale) {
  const float inverse = __uint_as_float((254 - scale) << 23);
  Packet<kCount / 2> codes;
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const uint32_t low = pack_fp8(values[i] * inverse, values[i + 1] * inverse);
    const uint32_t high = pack_fp8(values[i + 2] * inverse, values[i + 3] * inverse);
    codes.pairs[i / 4] = scale == kNotFiniteScale ? 0 : high << 16 | low;
  }
  Packet<kCount / 2>::at(entry.code(channel)) = codes;
  if (channel % kCacheGroup == 0) entry.scales[channel / kCacheGroup] = scale;
}

// Eight codes times their scale. With its sign extended, moved up four bits and masked, a code is the BF16
// value 2^-120 times its own, subnormal codes too. With a scale of at most 1, one factor does for both.
template <bool kSmallScale = false>
__device__ __forceinline__ Chunk widen(uint32_t first_codes, uint32_t later_codes, uint32_t scale) {
  constexpr uint32_t kBothExponents = 0x00800080;
  const auto multiply = [](uint32_t& pair, uint32_t exponent) {
    pair = multiply_bf16(pair, exponent * kBothExponents);
  };
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    uint32_t& pair = chunk.pairs[i];
    pair = extend_signs(i < 2 ? first_codes : later_codes, i % 2) << 4 & 0x87F087F0;
    if (!kSmallScale) multiply(pair, 127 + 120);
    multiply(pair, kSmallScale ? scale + 120 : scale);
  }
  return chunk;
}

}  // namespace baleen::cuda::attention
