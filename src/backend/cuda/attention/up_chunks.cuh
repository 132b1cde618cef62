#pragma once

// Reading kv_b_proj as BF16, eight values at a time, whatever type it is stored in.

#include "backend/cuda/attention/packet.cuh"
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
      const float2 pair = unpack_stored_fp8((i < 2 ? codes.x : codes.y) >> (i % 2 * 16));
      pairs[i] = {pair.x * scale, pair.y * scale};
    }
  }
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < 4; ++i) chunk.pairs[i] = pack_bf16(pairs[i].x, pairs[i].y);
  return chunk;
}

}  // namespace baleen::cuda::attention
