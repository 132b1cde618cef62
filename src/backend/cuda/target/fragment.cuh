#pragma once

// A lane's part of the operands and the result of a wave's product, in the layout of lanes.h.

#include <cstddef>
#include <cstdint>

#include "backend/cuda/target/device.cuh"
#include "backend/cuda/target/lanes.h"

namespace baleen::cuda {

inline constexpr int kOwnRows = Lanes::kOwnRows;

struct Fragment {
  uint32_t words[kOwnRows][4];
};

template <class T = float>
struct alignas(16) Sums {
  T at[kOwnRows][4];
};

// In which order the 32 BF16 columns of a fragment come. Both operands of a product need the same.
enum class Depth : uint8_t {
  kAsLoaded,
  kAsSummed,  // two Sums side by side
};

__device__ __forceinline__ int wave_index() { return threadIdx.x / Lanes::kCount; }
__device__ __forceinline__ int wave_lane() { return threadIdx.x % Lanes::kCount; }
__device__ __forceinline__ int own_quarter() { return Lanes::quarter(wave_lane()); }
__device__ __forceinline__ int left_row(int own) { return Lanes::left_row(wave_lane(), own); }
__device__ __forceinline__ int right_row(int own) { return Lanes::right_row(wave_lane(), own); }
__device__ __forceinline__ int own_column(int i) { return sum_column(own_quarter(), i); }
// The first of the two BF16 columns in a word.
__device__ __forceinline__ int word_column(int word, Depth depth = Depth::kAsLoaded) {
  return depth == Depth::kAsLoaded ? Lanes::byte_of(own_quarter(), word) / 2 : own_column(0) + 8 * word;
}

// Calls visit(own, i) for each of a lane's words, or of its sums.
template <class Visit>
__device__ __forceinline__ void for_each_own(Visit visit) {
#pragma unroll
  for (int own = 0; own < kOwnRows; ++own) {
#pragma unroll
    for (int i = 0; i < 4; ++i) visit(own, i);
  }
}

template <class Word>
__device__ __forceinline__ Fragment make_fragment(Word word) {
  Fragment fragment;
  for_each_own([&](int own, int i) { fragment.words[own][i] = word(own, i); });
  return fragment;
}

}  // namespace baleen::cuda
