#pragma once

// For gfx942, what the portable kernels use of ptx/, whose headers say what each function promises.

#include "backend/cuda/amd/clock.h"
#include "backend/cuda/amd/language.cuh"
#include "backend/cuda/target/bits.cuh"
#include "backend/cuda/target/fp8.h"

namespace baleen::cuda {

__device__ __forceinline__ void let_next_kernel_start() {}
__device__ __forceinline__ void wait_for_earlier_kernels() {}

__device__ __forceinline__ void fault_if(bool condition) {
  if (condition) __builtin_trap();
}

__device__ __forceinline__ float power_of_two(float exponent) { return amd::exp2(exponent); }
__device__ __forceinline__ float reciprocal(float value) { return amd::reciprocal(value); }
__device__ __forceinline__ float quick_tanh(float value) { return tanhf(value); }
__device__ __forceinline__ float at_most(float value, float limit) { return value > limit ? limit : value; }

__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
  const auto rounded = [](float value) -> uint32_t {
    const uint32_t bits = __float_as_uint(value);
    return value == value ? bits + 0x7FFF + (bits >> 16 & 1) : 0x7FFF0000;
  };
  return rounded(low) >> 16 | (rounded(high) & 0xFFFF0000);
}
__device__ __forceinline__ uint32_t subtract_bf16(uint32_t pair, uint32_t other) {
  return pack_bf16(unpack_bf16(pair).x - unpack_bf16(other).x, unpack_bf16(pair).y - unpack_bf16(other).y);
}
__device__ __forceinline__ uint32_t multiply_bf16(uint32_t pair, uint32_t other) {
  return pack_bf16(unpack_bf16(pair).x * unpack_bf16(other).x, unpack_bf16(pair).y * unpack_bf16(other).y);
}

__device__ __forceinline__ float2 unpack_f16(uint32_t pair) {
  return {amd::from_f16(pair), amd::from_f16(pair >> 16)};
}

__device__ __forceinline__ uint16_t pack_fp8(float low, float high) {
  return encode_fp8(low) | encode_fp8(high) << 8;
}
__device__ __forceinline__ float2 unpack_stored_fp8(uint16_t pair) {
  return {amd::from_fnuz<0>(pair), amd::from_fnuz<1>(pair)};
}
__device__ __forceinline__ float2 unpack_fp8(uint16_t pair) {
  const float2 small = unpack_f16(fp8_as_f16(pair));
  return {small.x * kFp8OverF16, small.y * kFp8OverF16};
}

__device__ __forceinline__ uint32_t extend_signs(uint32_t bytes, int which) {
  const uint32_t spread = __byte_perm(bytes, 0, which == 0 ? 0x4140 : 0x4342);
  return spread | (spread & 0x00800080) * 0x1FE;
}
template <uint32_t kKept, uint32_t kSet>
__device__ __forceinline__ uint32_t keep_and_set(uint32_t word) {
  return (word & kKept) | kSet;
}

// These atomics have the scope of the whole system, which takes them past every cache that may be stale.
template <class Word>
__device__ __forceinline__ Word load_fresh(const Word* from) {
  return __atomic_load_n(from, __ATOMIC_RELAXED);
}
__device__ __forceinline__ uint4 load_fresh(const uint4* from, Reuse /*reuse*/ = Reuse::kNormal) {
  const auto* halves = reinterpret_cast<const uint64_t*>(from);
  return std::bit_cast<uint4>(std::array{load_fresh(halves), load_fresh(halves + 1)});
}
__device__ __forceinline__ uint64_t load_acquire(const uint64_t* from) {
  return __atomic_load_n(from, __ATOMIC_ACQUIRE);
}
__device__ __forceinline__ void store_global(uint4* to, uint4 bits) { *to = bits; }
__device__ __forceinline__ void store_whole(uint64_t* to, uint64_t bits) {
  __atomic_store_n(to, bits, __ATOMIC_RELAXED);
}
__device__ __forceinline__ void store_release(uint64_t* to, uint64_t bits) {
  __atomic_store_n(to, bits, __ATOMIC_RELEASE);
}

__device__ __forceinline__ int64_t global_time_ns() { return amd::ticks() * (1'000'000 / amd::kClockKhz); }

}  // namespace baleen::cuda
