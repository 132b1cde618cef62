#pragma once

// The small pieces that the attention kernels of both sets share.

#include <cmath>
#include <cstdint>

#include "backend/cuda/attention/views.h"
#include "backend/cuda/runtime/queue.h"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda::attention {

inline constexpr int kChunkWidth = 8;  // values in 16 bytes

__device__ __forceinline__ int lane_index() { return threadIdx.x % kWarp; }

// BF16 values that move with one instruction, or with one for each 16 bytes.
template <int kCount>
struct alignas(kCount < kChunkWidth ? 2 * kCount : 16) Packet {
  uint32_t pairs[kCount / 2];

  static __device__ __forceinline__ Packet& at(void* address) { return *static_cast<Packet*>(address); }
  static __device__ __forceinline__ Packet of(const float* values) {
    Packet packet;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) packet.pairs[i] = pack_bf16(values[2 * i], values[2 * i + 1]);
    return packet;
  }
  __device__ __forceinline__ float operator[](int i) const {
    const float2 pair = unpack_bf16(pairs[i / 2]);
    return i % 2 == 0 ? pair.x : pair.y;
  }
};
using Chunk = Packet<kChunkWidth>;

// An initialiser would do, but the compiler may make a loop of it, and then keeps the sums in local memory.
template <int kCount>
__device__ __forceinline__ void clear(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] = 0;
}

// A sink's logit, as the scaled scores are.
__device__ __forceinline__ float base2_logit(float sink) { return sink * std::numbers::log2e_v<float>; }

}  // namespace baleen::cuda::attention
