#pragma once

// Bringing tiles of kv_b_proj into shared memory as BF16, whatever type it is stored in.

#include "backend/cuda/attention/slabs.cuh"
#include "backend/cuda/products/weights.h"

namespace baleen::cuda::attention {

// A head has this many panels of key rows, and then as many of value rows.
inline constexpr int kHeadPanels = LatentShape::kUnrotated / kPanelRows;
static_assert(LatentShape::kValue == LatentShape::kUnrotated);

// The stored value at a row of a panel and a column.
__device__ __forceinline__ const void* stored_at(const TiledWeights& weights, int panel, int row, int column,
                                                 int value_bytes) {
  const int byte = column * value_bytes;
  return weights.tile(panel, byte / kTileRowBytes) + swizzled(row, byte % kTileRowBytes / 16) + byte % 16;
}

template <DType kDType>
__device__ __forceinline__ Chunk narrowed_chunk(const TiledWeights& weights, int panel, int row, int column) {
  const void* stored = stored_at(weights, panel, row, column, size_of(kDType));
  float2 pairs[kChunkWidth / 2];
  if constexpr (kDType == DType::kF32) {
    const float4 low = __ldg(static_cast<const float4*>(stored));
    const float4 high = __ldg(static_cast<const float4*>(stored_at(weights, panel, row, column + 4, 4)));
    pairs[0] = {low.x, low.y};
    pairs[1] = {low.z, low.w};
    pairs[2] = {high.x, high.y};
    pairs[3] = {high.z, high.w};
  } else if constexpr (kDType == DType::kF16) {
    const uint4 halves = __ldg(static_cast<const uint4*>(stored));
    pairs[0] = unpack_f16(halves.x);
    pairs[1] = unpack_f16(halves.y);
    pairs[2] = unpack_f16(halves.z);
    pairs[3] = unpack_f16(halves.w);
  } else {
    const uint2 codes = __ldg(static_cast<const uint2*>(stored));
    const float scale = __ldg(weights.panel_scales(0, panel, 0) + column / kFp8Block);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 pair = unpack_fp8((i < 2 ? codes.x : codes.y) >> (i % 2 * 16));
      pairs[i] = {pair.x * scale, pair.y * scale};
    }
  }
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < 4; ++i) chunk.pairs[i] = pack_bf16(pairs[i].x, pairs[i].y);
  return chunk;
}

template <DType kDType, int kThreads, int kSlabs>
__device__ __forceinline__ void stage_as(Slab<kPanelRows> (&slabs)[kHeadPanels][kSlabs],
                                         const TiledWeights& weights, int first_panel, int first_column) {
  constexpr int kSlabChunks = kPanelRows * kSlabWidth / kChunkWidth;
#pragma unroll 8
  for (int first = 0; first < kHeadPanels * kSlabs * kSlabChunks; first += kThreads) {
    const int slab = first / kSlabChunks % kSlabs;
    const int panel = first / kSlabChunks / kSlabs;
    const int row = (first % kSlabChunks + threadIdx.x) / 8;
    const int column = first_column + slab * kSlabWidth + threadIdx.x % 8 * kChunkWidth;
    std::byte* to = slabs[panel][slab].chunk(row, threadIdx.x % 8);
    if constexpr (kDType == DType::kBf16) {
      copy_16_async(to, stored_at(weights, first_panel + panel, row, column, sizeof(Bf16)));
    } else {
      Chunk::at(to) = narrowed_chunk<kDType>(weights, first_panel + panel, row, column);
    }
  }
}

// The whole block starts filling `slabs` from two panels. Follow with publish_slabs().
template <int kThreads, int kSlabs>
__device__ __forceinline__ void stage_weights(Slab<kPanelRows> (&slabs)[kHeadPanels][kSlabs],
                                              const TiledWeights& weights, int first_panel,
                                              int first_column) {
  switch (weights.shape.dtype) {
    case DType::kBf16:
      return stage_as<DType::kBf16, kThreads>(slabs, weights, first_panel, first_column);
    case DType::kFp8:
      return stage_as<DType::kFp8, kThreads>(slabs, weights, first_panel, first_column);
    case DType::kF16:
      return stage_as<DType::kF16, kThreads>(slabs, weights, first_panel, first_column);
    default:
      return stage_as<DType::kF32, kThreads>(slabs, weights, first_panel, first_column);
  }
}

// Makes what the block has copied or written to shared memory ready for wgmma.
__device__ __forceinline__ void publish_slabs() {
  finish_copies();
  fence_async_proxy();
  __syncthreads();
}

}  // namespace baleen::cuda::attention
