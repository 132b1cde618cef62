#pragma once

// BF16 rows in shared memory, and their way into and out of fragments.

#include "backend/cuda/attention/packet.cuh"
#include "backend/cuda/target/matrix.cuh"
#include "backend/cuda/target/pipeline.cuh"

namespace baleen::cuda::portable {

using attention::Bf16;
using attention::Chunk;
using attention::kChunkWidth;

inline constexpr int kRunWidth = kFragmentBytes / sizeof(Bf16);

// Each 64 channels of all the rows make a swizzled slab.
template <int kRows, int kWidth>
struct alignas(128) Slabs {
  static constexpr int kRowChunks = kWidth / kChunkWidth;
  static constexpr int kSlabBytes = kRows * 128;

  std::byte bytes[sizeof(Bf16) * kRows * kWidth];

  static __device__ __forceinline__ int offset(unsigned row, unsigned chunk) {
    return chunk / 8 * kSlabBytes + swizzled(row, chunk % 8);
  }
  __device__ __forceinline__ Chunk& at(int row, int chunk) { return Chunk::at(bytes + offset(row, chunk)); }

  // Rows from 16 * `fragment` on, and channels from 32 * `run` on.
  __device__ __forceinline__ Fragment left(int fragment, int run) const {
    return load_left(part(fragment, run));
  }
  __device__ __forceinline__ Fragment right(int fragment, int run) const {
    return load_right(part(fragment, run));
  }
  // The same of the transpose.
  __device__ __forceinline__ Fragment transposed(int fragment, int run, Depth depth) const {
    const std::byte* first = bytes + run * kRunWidth * 128;
    return load_transposed([&](int row, int half) { return first + offset(row, 2 * fragment + half); },
                           depth);
  }

 private:
  __device__ __forceinline__ auto part(int fragment, int run) const {
    return [first = bytes + fragment * kFragmentRows * 128, run](int row, int chunk) {
      return first + offset(row, 4 * run + chunk);
    };
  }
};

template <class Layout>
__device__ __forceinline__ Layout& shared_as() {
  static_assert(sizeof(Layout) <= kLeastSharedBytes);
  return *reinterpret_cast<Layout*>(dynamic_shared());
}

// The block fills `slabs` with chunk_at(row, chunk). A thread has several loads in flight.
template <int kThreads, int kRows, int kWidth, class ChunkAt>
__device__ __forceinline__ void fill(Slabs<kRows, kWidth>& slabs, ChunkAt chunk_at) {
  constexpr unsigned kRowChunks = kWidth / kChunkWidth;
  constexpr int kOwn = ceil_div<int>(kRows * kRowChunks, kThreads);
  Chunk chunks[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const unsigned index = i * kThreads + threadIdx.x;
    chunks[i] = index < kRows * kRowChunks ? chunk_at(index / kRowChunks, index % kRowChunks) : Chunk{};
  }
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const unsigned index = i * kThreads + threadIdx.x;
    if (index < kRows * kRowChunks) slabs.at(index / kRowChunks, index % kRowChunks) = chunks[i];
  }
}

// This lane's part of 16 channels of its row `own`.
__device__ __forceinline__ void store_sums(Bf16* channels, const Sums<>& sums, int own, float factor = 1.0F) {
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    *reinterpret_cast<uint32_t*>(channels + own_column(i)) =
        pack_bf16(sums.at[own][i] * factor, sums.at[own][i + 1] * factor);
  }
}

__device__ __forceinline__ float sum_over_quarters(float value) {
  value += from_other_quarter(value, 1);
  return value + from_other_quarter(value, 2);
}

}  // namespace baleen::cuda::portable
