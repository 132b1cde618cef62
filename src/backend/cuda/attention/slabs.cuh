#pragma once

// Moving BF16 rows into shared memory, multiplying them there, and moving the sums back out.

#include <cstddef>
#include <cstdint>

#include "backend/cuda/attention/packet.cuh"
#include "backend/cuda/ptx/convert.cuh"
#include "backend/cuda/ptx/copy.cuh"
#include "backend/cuda/ptx/wgmma.cuh"
#include "backend/cuda/runtime/queue.h"

namespace baleen::cuda::attention {

inline constexpr int kSlabWidth = 64;
inline constexpr int kProductRows = 64;
inline constexpr int kProductDepth = 16;

// 64 channels of some rows, swizzled for wgmma. Wider rows lie in consecutive slabs.
template <int kRows>
struct alignas(1024) Slab {
  std::byte bytes[kRows * kSlabWidth * sizeof(Bf16)];

  __device__ __forceinline__ std::byte* chunk(int row, int index) { return bytes + swizzled(row, index); }
};

template <class Layout>
__device__ __forceinline__ Layout& shared_memory() {
  static_assert(sizeof(Layout) <= kMaxSharedBytes);
  extern __shared__ __align__(1024) std::byte dynamic_shared[];
  return *reinterpret_cast<Layout*>(dynamic_shared);
}

__device__ __forceinline__ int warp_of_group() { return threadIdx.x % kWarpgroup / kWarp; }
// The shuffle tells the compiler that a warp agrees on the value.
__device__ __forceinline__ int warpgroup_index() {
  return __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0);
}

// A thread's sums lie in two rows of a product: this is the row of `half` 0 or 1, and the half of sum `i`.
__device__ __forceinline__ int row_of_half(int half) {
  return 16 * warp_of_group() + lane_index() / 4 + 8 * half;
}
__device__ __forceinline__ constexpr int half_of_sum(int i) { return i / 2 % 2; }
__device__ __forceinline__ int column_of_sum(int i) { return 8 * (i / 4) + 2 * (lane_index() % 4) + i % 2; }

// The row whose address this thread hands to load_rows().
template <int kRows>
__device__ __forceinline__ int row_to_locate() {
  return warp_of_group() * (kRows / 4) + lane_index() % (kRows / 4);
}

// What becomes of a row without an address. Keys and values need zeros, as they are multiplied into every
// sum. A query reaches only its own row of the result, so it may keep whatever was there.
enum class Missing : uint8_t { kZero, kSkip };

// A warpgroup starts copying rows from anywhere in global memory. Each thread looks up one address, and eight
// threads share each 128 bytes of it.
template <int kSlabs, Missing kMissing, int kRows>
__device__ __forceinline__ void load_rows(Slab<kRows>* slabs, const Bf16* located) {
  const int chunk = lane_index() % 8;
#pragma unroll
  for (int i = 0; i < kRows / 16; ++i) {
    const int owner = 4 * i + lane_index() / 8;
    const auto* row =
        reinterpret_cast<const Bf16*>(__shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(located), owner));
    if (kMissing == Missing::kSkip && row == nullptr) continue;
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) {
      copy_16_async(slabs[s].chunk(warp_of_group() * (kRows / 4) + owner, chunk),
                    row + s * kSlabWidth + chunk * kChunkWidth, row != nullptr);
    }
  }
}

// Starts sums = a[first_row .. first_row + 64) * b^T, over the channels of `kSlabs` slabs.
template <int kSlabs, int kRowsA, int kRowsB>
__device__ __forceinline__ void start_product(float (&sums)[kRowsB / 2], Slab<kRowsA>* a, int first_row,
                                              Slab<kRowsB>* b) {
  const uint64_t left = describe(a->chunk(first_row, 0));
  const uint64_t right = describe(b);
  wgmma_fence();
#pragma unroll
  for (int s = 0; s < kSlabs; ++s) {
#pragma unroll
    for (int k = 0; k < kSlabWidth; k += kProductDepth) {
      wgmma_bf16(sums, advance(left, s * sizeof(*a) + k * sizeof(Bf16)),
                 advance(right, s * sizeof(*b) + k * sizeof(Bf16)), s + k > 0);
    }
  }
  wgmma_commit();
}

// Rows [first_row, first_row + 16) of consecutive slabs, as the transposed right operand of a product.
template <int kRows>
__device__ __forceinline__ uint64_t describe_transposed(Slab<kRows>* slabs, int first_row) {
  return advance(describe(slabs, sizeof(*slabs)), first_row * kSlabWidth * sizeof(Bf16));
}

template <int kCount>
__device__ __forceinline__ void scale_rows(float (&sums)[kCount], const float (&factors)[2]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] *= factors[half_of_sum(i)];
}

// Writes this thread's row `half` of a product as BF16, unless `row` is null. The four lanes that share a row
// trade pairs first, so that each writes 16 bytes at a time. Whole warps call this.
template <int kCount>
__device__ __forceinline__ void store_row(Bf16* row, const float (&sums)[kCount], int half, float factor) {
#pragma unroll
  for (int block = 0; block < kCount / 4; block += 4) {
    Chunk chunk;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int i = 4 * (block + j) + 2 * half;
      chunk.pairs[j] = pack_bf16(sums[i] * factor, sums[i + 1] * factor);
    }
#pragma unroll
    for (int bit = 1; bit <= 2; ++bit) {
      const bool upper = (lane_index() & bit) != 0;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if ((j & bit) != 0) continue;
        const uint32_t low = chunk.pairs[j];
        const uint32_t high = chunk.pairs[j + bit];
        const uint32_t traded = __shfl_xor_sync(kAllLanes, upper ? low : high, bit);
        chunk.pairs[j] = upper ? traded : low;
        chunk.pairs[j + bit] = upper ? high : traded;
      }
    }
    if (row != nullptr) Chunk::at(row + (block + lane_index() % 4) * kChunkWidth) = chunk;
  }
}

// Buffers that a loading warpgroup fills and others use, in turn. Both sides count uses from zero.
template <class Contents, int kStages>
struct Ring {
  Contents (&buffers)[kStages];
  Barrier (&filled)[kStages];
  Barrier (&freed)[kStages];

  static __device__ __forceinline__ uint32_t stage(uint32_t use) { return use % kStages; }
  static __device__ __forceinline__ uint32_t parity(uint32_t use) { return use / kStages % 2; }

  __device__ __forceinline__ void init(int releasing_threads) const {
    for (int s = 0; s < kStages; ++s) {
      filled[s].init(kWarpgroup);
      freed[s].init(releasing_threads);
    }
  }
  __device__ __forceinline__ Contents& wait_until_free(uint32_t use) const {
    freed[stage(use)].wait(parity(use) ^ 1);
    return buffers[stage(use)];
  }
  __device__ __forceinline__ void fill_after_copies(uint32_t use) const {
    filled[stage(use)].arrive_after_copies();
  }
  __device__ __forceinline__ void fill_after_stores(uint32_t use) const {
    fence_async_proxy();
    filled[stage(use)].arrive();
  }
  __device__ __forceinline__ Contents& wait_until_filled(uint32_t use) const {
    filled[stage(use)].wait(parity(use));
    return buffers[stage(use)];
  }
  __device__ __forceinline__ void release(uint32_t use) const { freed[stage(use)].arrive(); }
};

__device__ __forceinline__ void finish_copies() {
  commit_copies();
  wait_for_copies<0>();
}

}  // namespace baleen::cuda::attention
