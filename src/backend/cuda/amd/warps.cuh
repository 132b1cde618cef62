#pragma once

// CUDA's functions of a warp, within either half of a wavefront. A part of language.cuh.

namespace baleen::cuda {
namespace amd {

inline constexpr int kHalf = 32;

__device__ __forceinline__ int first_of_half() { return lane() & kHalf; }
__device__ __forceinline__ uint64_t in_half(unsigned mask) { return uint64_t{mask} << first_of_half(); }

// `from` counts in the wavefront.
template <class T>
__device__ __forceinline__ T shuffle(unsigned mask, T value, int from) {
  auto words = std::bit_cast<std::array<uint32_t, sizeof(T) / 4>>(value);
#pragma unroll
  for (uint32_t& word : words) word = read_lane(in_half(mask), word, from);
  return std::bit_cast<T>(words);
}

// Of a whole warp.
template <class T, class Join>
__device__ __forceinline__ T reduce(T value, Join join) {
#pragma unroll
  for (int bit = 1; bit < kHalf; bit *= 2) value = join(value, shuffle(~0U, value, lane() ^ bit));
  return value;
}

}  // namespace amd

template <class T>
__device__ __forceinline__ T __shfl_sync(unsigned mask, T value, int from, int width = amd::kHalf) {
  return amd::shuffle(mask, value, (amd::lane() & -width) | (from & (width - 1)));
}
template <class T>
__device__ __forceinline__ T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return amd::shuffle(mask, value, amd::lane() ^ bits);
}
template <class T>
__device__ __forceinline__ T __shfl_up_sync(unsigned mask, T value, int distance, int width = amd::kHalf) {
  return amd::shuffle(mask, value, amd::lane() - (amd::lane() % width >= distance ? distance : 0));
}

__device__ __forceinline__ unsigned __ballot_sync(unsigned mask, bool vote) {
  return amd::ballot(amd::in_half(mask), vote) >> amd::first_of_half();
}
__device__ __forceinline__ int __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
__device__ __forceinline__ int __all_sync(unsigned mask, bool vote) {
  return __ballot_sync(mask, !vote) == 0;
}
__device__ __forceinline__ void __syncwarp(unsigned mask = ~0U) { amd::meet_lanes(amd::in_half(mask)); }

// These four take the whole warp.
__device__ __forceinline__ unsigned __match_any_sync(unsigned mask, int value) {
  unsigned same = 0;
#pragma unroll 4
  for (int other = 0; other < amd::kHalf; ++other)
    same |= unsigned{__shfl_sync(mask, value, other) == value} << other;
  return same;
}
template <class T>
__device__ __forceinline__ T __reduce_add_sync(unsigned /*mask*/, T value) {
  return amd::reduce(value, std::plus<T>());
}
template <class T>
__device__ __forceinline__ T __reduce_or_sync(unsigned /*mask*/, T value) {
  return amd::reduce(value, std::bit_or<T>());
}
template <class T>
__device__ __forceinline__ T __reduce_max_sync(unsigned /*mask*/, T value) {
  return amd::reduce(value, [](T a, T b) { return max(a, b); });
}

}  // namespace baleen::cuda
