#pragma once

// What the row kernels share. An octet is eight consecutive channels of a row, which one thread takes.

#include "backend/cuda/runtime/queue.h"
#include "backend/cuda/target/device.cuh"
#include "core/matrix.h"

namespace baleen::cuda {

inline constexpr int kOctet = 8;

struct Octet {
  float at[kOctet] = {};

  static __device__ __forceinline__ Octet from_bf16(uint4 bits) {
    const float2 a = unpack_bf16(bits.x), b = unpack_bf16(bits.y), c = unpack_bf16(bits.z),
                 d = unpack_bf16(bits.w);
    return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
  }
  __device__ __forceinline__ uint4 to_bf16() const {
    return {pack_bf16(at[0], at[1]), pack_bf16(at[2], at[3]), pack_bf16(at[4], at[5]),
            pack_bf16(at[6], at[7])};
  }

  static __device__ __forceinline__ Octet load(const float* from) {
    const float4 low = reinterpret_cast<const float4*>(from)[0];
    const float4 high = reinterpret_cast<const float4*>(from)[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }
  __device__ __forceinline__ void store(float* to) const {
    reinterpret_cast<float4*>(to)[0] = {at[0], at[1], at[2], at[3]};
    reinterpret_cast<float4*>(to)[1] = {at[4], at[5], at[6], at[7]};
  }
};

__device__ __forceinline__ uint4& bf16_octet(const Matrix& matrix, int row, int column) {
  return *reinterpret_cast<uint4*>(row_of<uint16_t>(matrix, row) + column);
}

// Over each aligned run of kLanes lanes, which all get the same bits.
template <int kLanes = kWarp>
__device__ __forceinline__ float sum_over_lanes(float value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2)
    value += __shfl_xor_sync(0xFFFFFFFF, value, distance);
  return value;
}
template <int kLanes = kWarp>
__device__ __forceinline__ float max_over_lanes(float value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = fmaxf(value, __shfl_xor_sync(0xFFFFFFFF, value, distance));
  }
  return value;
}

}  // namespace baleen::cuda
