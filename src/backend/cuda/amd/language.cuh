#pragma once

// CUDA's language on AMD's GPUs. It comes before the first line of every kernel's file.
//
// A warp here is half a wavefront. So the kernels that only shuffle and vote keep their 32 lanes, and add up
// in the same order on both vendors. Only the matrix instruction takes all 64 (target/lanes.h).

#include "backend/cuda/amd/instructions.cuh"

// These test for __CUDACC__, and so come before it.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>

#define __CUDACC__
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx (::baleen::cuda::amd::thread_index())
#define blockIdx (::baleen::cuda::amd::block_index())
#define blockDim (::baleen::cuda::amd::block_size())
#define gridDim (::baleen::cuda::amd::grid_size())

namespace baleen::cuda {

template <class T>
struct alignas(8) Vector2 {
  T x, y;
};
template <class T>
struct alignas(16) Vector4 {
  T x, y, z, w;
};
using int2 = Vector2<int>;
using uint2 = Vector2<unsigned>;
using float2 = Vector2<float>;
using int4 = Vector4<int>;
using uint4 = amd::Four<unsigned>;  // clang would leave an array of structs that are only copied in memory
using float4 = Vector4<float>;

using std::isfinite;

template <class A, class B, class Both = std::common_type_t<A, B>>
constexpr Both min(A a, B b) {
  return std::min<Both>(a, b);
}
template <class A, class B, class Both = std::common_type_t<A, B>>
constexpr Both max(A a, B b) {
  return std::max<Both>(a, b);
}

constexpr unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
constexpr int __float_as_int(float value) { return std::bit_cast<int>(value); }
constexpr float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
constexpr float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
constexpr int __popc(unsigned bits) { return std::popcount(bits); }
constexpr int __clz(unsigned bits) { return std::countl_zero(bits); }
constexpr int __ffs(unsigned bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }

constexpr unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  unsigned bytes = 0;
  for (int i = 0; i < 4; ++i) {
    const unsigned choice = choices >> 4 * i;
    bytes |= ((choice & 4 ? high : low) >> 8 * (choice & 3) & 0xFF) << 8 * i;
  }
  return bytes;
}

// A NaN becomes zero.
__device__ __forceinline__ int __float2int_rn(float value) {
  return value == value ? static_cast<int>(rintf(value)) : 0;
}
__device__ __forceinline__ int __float2int_ru(float value) { return static_cast<int>(ceilf(value)); }
__device__ __forceinline__ uint64_t __float2ull_rn(float value) {
  return value > 0 ? static_cast<uint64_t>(rintf(value)) : 0;
}

__device__ __forceinline__ float rsqrtf(float value) { return 1.0F / sqrtf(value); }
__device__ __forceinline__ float __fdividef(float value, float by) { return value * amd::reciprocal(by); }
__device__ __forceinline__ void sincospif(float angle, float* sin, float* cos) {
  *sin = amd::sin_pi(angle);
  *cos = amd::cos_pi(angle);
}
__device__ __forceinline__ float __expf(float value) { return amd::exp2(value * 1.442695041F); }
__device__ __forceinline__ float __log2f(float value) { return amd::log2(value); }

// No kernel starts before the one ahead of it has ended, so no cache can be stale.
template <class T>
__device__ __forceinline__ T __ldg(const T* from) {
  return *from;
}
#define __ldcg __ldg
#define __ldcv __ldg

template <class T>
__device__ __forceinline__ T atomicAdd(T* at, std::type_identity_t<T> value) {
  return amd::fetch_add(at, value);
}
template <class T>
__device__ __forceinline__ T atomicCAS(T* at, std::type_identity_t<T> expected,
                                       std::type_identity_t<T> value) {
  return amd::compare_exchange(at, expected, value);
}
template <class T>
__device__ __forceinline__ T atomicExch(T* at, std::type_identity_t<T> value) {
  return __atomic_exchange_n(at, value, __ATOMIC_RELAXED);
}
template <class T>
__device__ __forceinline__ T atomicOr(T* at, std::type_identity_t<T> bits) {
  return __atomic_fetch_or(at, bits, __ATOMIC_RELAXED);
}
template <class T>
__device__ __forceinline__ T atomicMin(T* at, std::type_identity_t<T> value) {
  T seen = __atomic_load_n(at, __ATOMIC_RELAXED);
  while (value < seen &&
         !__atomic_compare_exchange_n(at, &seen, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
  return seen;
}

__device__ __forceinline__ void __syncthreads() { amd::meet_block(); }
__device__ __forceinline__ int __syncthreads_or(bool vote) {
  __shared__ int any;
  __syncthreads();  // the last answer has been read
  any = 0;
  __syncthreads();
  if (vote) any = 1;
  __syncthreads();
  return any;
}

}  // namespace baleen::cuda

#include "backend/cuda/amd/warps.cuh"
