#pragma once

// In place of src/backend/cuda/amd/instructions.cuh. All of a block's threads run on one of the host's.

#include <atomic>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "backend/cuda/amd/api.h"
#include "core/dtype.h"
#include "support/mfma.h"

#define __host__
#define __device__
#define __global__
#define __shared__ thread_local
#define __forceinline__ inline
#define __launch_bounds__(...)

namespace baleen::cuda::amd {

dim3 thread_index();
dim3 block_index();
dim3 block_size();
dim3 grid_size();
int lane();

uint32_t read_lane(uint64_t lanes, uint32_t value, int from);
uint64_t ballot(uint64_t lanes, bool vote);
inline void meet_lanes(uint64_t lanes) { ballot(lanes, false); }
void meet_block();

template <class T>
T fetch_add(T* at, T value) {
  return std::atomic_ref(*at).fetch_add(value);
}
template <class T>
T compare_exchange(T* at, T expected, T value) {
  std::atomic_ref(*at).compare_exchange_strong(expected, value);
  return expected;
}

int64_t ticks();

inline float exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
inline float log2(float x) { return std::log2(x); }
inline float reciprocal(float x) { return 1 / x; }
inline float sin_pi(float x) { return static_cast<float>(std::sin(std::numbers::pi * x)); }
inline float cos_pi(float x) { return static_cast<float>(std::cos(std::numbers::pi * x)); }

using baleen::from_f16;
template <int kByte>
float from_fnuz(uint32_t codes) {
  return test::mfma::from_fnuz(codes >> 8 * kByte);
}

template <class T>
struct alignas(16) Four {
  T x, y, z, w;
};

void mfma_16x16x16_bf16(float (&d)[4], uint64_t a, uint64_t b);
void mfma_16x16x32_fp8(float (&d)[4], uint64_t a, uint64_t b);
void mfma_16x16x32_int8(int (&d)[4], uint64_t a, uint64_t b);

}  // namespace baleen::cuda::amd
