#pragma once

// Bringing tiles of kv_b_proj into shared memory as BF16, whatever type it is stored in.

#include "backend/cuda/attention/slabs.cuh"
#include "backend/cuda/attention/up_chunks.cuh"

namespace baleen::cuda::attention {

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
