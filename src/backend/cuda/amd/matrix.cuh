#pragma once

// target/matrix.cuh by MFMA, for gfx942.

#include "backend/cuda/target/fragment.cuh"

namespace baleen::cuda {
namespace amd {

__device__ __forceinline__ Fragment fragment_at(const std::byte* chunk) {
  return std::bit_cast<Fragment>(*reinterpret_cast<const uint4*>(chunk));
}

// What one instruction takes.
__device__ __forceinline__ uint64_t half_of(const Fragment& fragment, int half) {
  return fragment.words[0][2 * half] | uint64_t{fragment.words[0][2 * half + 1]} << 32;
}

}  // namespace amd

template <class At>
__device__ __forceinline__ Fragment load_left(At at) {
  return amd::fragment_at(at(left_row(0), own_quarter()));
}

template <class At>
__device__ __forceinline__ Fragment load_right(At at) {
  return amd::fragment_at(at(right_row(0), own_quarter()));
}

// gfx942 has no load that transposes.
template <class At>
__device__ __forceinline__ Fragment load_transposed(At at, Depth depth) {
  const int row = right_row(0);
  const auto value = [&](int k) -> uint32_t {
    return reinterpret_cast<const uint16_t*>(at(k, row / 8))[row % 8];
  };
  return make_fragment([&](int /*own*/, int word) {
    return value(word_column(word, depth)) | value(word_column(word, depth) + 1) << 16;
  });
}

__device__ __forceinline__ void multiply_add_bf16(Sums<>& sums, const Fragment& left, const Fragment& right) {
#pragma unroll
  for (int half = 0; half < 2; ++half)
    amd::mfma_16x16x16_bf16(sums.at[0], amd::half_of(right, half), amd::half_of(left, half));
}

__device__ __forceinline__ void multiply_add_int8(Sums<int>& sums, const Fragment& left,
                                                  const Fragment& right) {
#pragma unroll
  for (int half = 0; half < 2; ++half)
    amd::mfma_16x16x32_int8(sums.at[0], amd::half_of(right, half), amd::half_of(left, half));
}

inline constexpr float kFp8SumFactor = kFp8OverFnuz;

__device__ __forceinline__ void multiply_add_fp8(Sums<>& sums, const Fragment& left, const Fragment& right) {
  const Fragment halved =
      make_fragment([&](int own, int word) { return fp8_as_fnuz(left.words[own][word]); });
#pragma unroll
  for (int half = 0; half < 2; ++half)
    amd::mfma_16x16x32_fp8(sums.at[0], amd::half_of(right, half), amd::half_of(halved, half));
}

__device__ __forceinline__ float from_other_quarter(float value, int bit) {
  return __uint_as_float(
      amd::read_lane(~uint64_t{0}, __float_as_uint(value), wave_lane() ^ bit * Lanes::kQuarterStride));
}

}  // namespace baleen::cuda
