#pragma once

// From a warpgroup's sums to the output. A thread's sums come in fours: two rows of one weight row, then the
// same two of the weight row eight further on, which for gated weights are gate and up of one channel.

#include <type_traits>

#include "backend/cuda/products/gating.cuh"
#include "backend/cuda/products/step.cuh"

namespace baleen::cuda {

// Straight from registers, which suits few rows, and F32, where a warp fills whole sectors. T is float, or
// uint16_t for BF16. Row i of the tile goes to row destination(i).
template <class T, int kCount, class Destination, class Gate = Ungated>
__device__ __forceinline__ void store_directly(const float (&sums)[kCount], const Matrix& out,
                                               int first_channel, int rows, Destination destination,
                                               Gate gate = {}) {
  constexpr bool kGated = !std::is_same_v<Gate, Ungated>;
  const int thread = threadIdx.x % kWarpgroup;
  const int channel = first_channel + thread / kWarp * (kGated ? 8 : 16) + thread % kWarp / 4;
  const auto narrowed = [](float value) {
    if constexpr (std::is_same_v<T, float>) {
      return value;
    } else {
      return static_cast<T>(pack_bf16(value, 0.0F));
    }
  };
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int row = 2 * i + thread % 4 * 2 + odd;
      if (row >= rows) continue;
      T* to = row_of<T>(out, destination(row)) + channel;
      if constexpr (kGated) {
        if (channel < out.cols) to[0] = narrowed(gate(sums[i + odd], sums[i + 2 + odd]));
      } else {
        if (channel < out.cols) to[0] = narrowed(sums[i + odd]);
        if (channel + 8 < out.cols) to[8] = narrowed(sums[i + 2 + odd]);
      }
    }
  }
}

// Rounds to pairs of BF16, each two rows of one channel. Gated weights fill only the even pairs.
template <int kCount, int kPairs>
__device__ __forceinline__ void round_sums(const float (&sums)[kCount], const Product& product,
                                           uint32_t (&pairs)[kPairs]) {
  if (product.weights.gated) {
    with_gate(product.gating, [&](auto gate) {
#pragma unroll
      for (int i = 0; i < kCount; i += 4) {
        pairs[i / 2] = pack_bf16(gate(sums[i], sums[i + 2]), gate(sums[i + 1], sums[i + 3]));
      }
    });
  } else {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) pairs[i / 2] = pack_bf16(sums[i], sums[i + 1]);
  }
}

inline constexpr int kStagedRows = 32;
inline constexpr int kStagingBytes = 2 * kStagedRows * kTileRowBytes;  // of a warpgroup

// Eight BF16 channels, of which only those inside the output are written.
__device__ __forceinline__ void store_chunk(const Matrix& out, int row, int channel, const std::byte* chunk) {
  uint16_t* to = row_of<uint16_t>(out, row) + channel;
  if (channel + 8 <= out.cols) {
    *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(chunk);
    return;
  }
#pragma unroll 1
  for (int i = 0; channel + i < out.cols; ++i) to[i] = reinterpret_cast<const uint16_t*>(chunk)[i];
}

// Rounded sums, transposed through two halves of `staging` in turn so that global stores are 16 bytes wide.
template <bool kGated, int kPairs>
__device__ __forceinline__ void store_staged(const uint32_t (&pairs)[kPairs], const Matrix& out,
                                             int first_channel, const int* destinations, int rows,
                                             std::byte* staging, int barrier_id) {
  constexpr int kChunks = kGated ? 4 : 8;  // of a row
  const int thread = threadIdx.x % kWarpgroup;
  const int warp = thread / kWarp;
  const int lane = thread % kWarp;
#pragma unroll
  for (int first = 0; first < 4 * kPairs; first += kStagedRows) {
    if (first >= rows) return;
    std::byte* tile = staging + first / kStagedRows % 2 * (kStagingBytes / 2);
#pragma unroll
    for (int half = 0; half < (kGated ? 1 : 2); ++half) {
      const uint32_t* from = &pairs[first / 4 + half];
      store_matrices_transposed(tile + swizzled(lane, kGated ? warp : 2 * warp + half),
                                {from[0], from[2], from[4], from[6]});
    }
    sync_threads(barrier_id, kWarpgroup);
#pragma unroll
    for (int pass = 0; pass < kStagedRows * kChunks / kWarpgroup; ++pass) {
      const int row = (pass * kWarpgroup + thread) / kChunks;
      const int chunk = thread % kChunks;
      if (first + row < rows) {
        store_chunk(out, destinations[first + row], first_channel + 8 * chunk, tile + swizzled(row, chunk));
      }
    }
  }
}

inline constexpr int kWarpStagedRows = 16;
using WarpStaging = uint4[kWarp];

// The same by each warp alone, in whole sectors unless the weights are gated. It waits for no other warp,
// which suits short pieces of work. Lane i knows the destinations of rows i and 32 + i.
template <int kPairs>
__device__ __forceinline__ void store_by_warp(const uint32_t (&pairs)[kPairs], bool gated, const Matrix& out,
                                              int first_channel, const int (&destinations)[2], int rows,
                                              WarpStaging& staging) {
  const int lane = threadIdx.x % kWarp;
  const int row = lane / 2;
  const int half = lane % 2;
  const int channel = first_channel + threadIdx.x % kWarpgroup / kWarp * (gated ? 8 : 16) + 8 * half;
  const auto* chunk = reinterpret_cast<const std::byte*>(&staging[row / 8 * 16 + half * 8 + row % 8]);
  const int own_rows = gated && half == 1 ? 0 : rows;
#pragma unroll
  for (int first = 0; first < 4 * kPairs; first += kWarpStagedRows) {
    const uint32_t* from = &pairs[first / 4];
    const int destination = __shfl_sync(kAllLanes, destinations[first / kWarp], first % kWarp + row);
    __syncwarp();
    store_matrices_transposed(&staging[lane], {from[0], from[1], from[2], from[3]});
    __syncwarp();
    if (first + row < own_rows) store_chunk(out, destination, channel, chunk);
  }
}

}  // namespace baleen::cuda
