#pragma once

#include "backend/cuda/attention/decode.h"
#include "backend/cuda/attention/fp8_cache.cuh"
#include "backend/cuda/portable/slabs.cuh"

namespace baleen::cuda::portable {

// Brings one row's keys from their pages into shared memory as BF16, a tile at a time. The next tile waits in
// registers, where a thread has part of one entry.
template <int kThreads, int kKeys, int kWidth, bool kFp8>
class PagedKeys {
  static constexpr int kKeyThreads = kThreads / kKeys;
  static constexpr int kOwn = kWidth / kChunkWidth / kKeyThreads;
  static constexpr int kRuns = kWidth / kCacheGroup;
  static_assert(kCacheGroup / kChunkWidth % kKeyThreads == 0);

 public:
  using Tile = Slabs<kKeys, kWidth>;

  // Keys after `last_key` repeat it, so nothing is read that the row may not see.
  __device__ __forceinline__ PagedKeys(const attention::Cache& cache, const attention::DecodeRows& rows,
                                       int row, int kv_head, int last_key)
      : cache_(cache),
        keys_(rows.keys),
        row_(row),
        position_(rows.positions[row]),
        first_page_(rows.first_pages[row]),
        kv_head_(kv_head),
        last_key_(last_key) {}

  // The block calls use(key) with `tile` holding the keys from `key` on, for each tile that starts at
  // `first_key` plus a multiple of `stride`. It waits for the earlier kernels, and then calls begin().
  template <class Begin, class Use>
  __device__ __forceinline__ void for_each(Tile& tile, int first_key, int stride, Begin begin, Use use) {
    attention::Cache::Place next = find(first_key);
    wait_for_earlier_kernels();
    fetch(next);
    next = find(first_key + stride);
    begin();
#pragma unroll 1
    for (int key = first_key; key <= last_key_; key += stride) {
      land(tile);
      __syncthreads();
      if (key + stride <= last_key_) fetch(next);
      next = find(key + 2 * stride);
      use(key);
      __syncthreads();
    }
  }

 private:
  static __device__ __forceinline__ int own_key() { return threadIdx.x / kKeyThreads; }
  static __device__ __forceinline__ int own_chunk(int i) {
    return i * kKeyThreads + threadIdx.x % kKeyThreads;
  }
  static constexpr int run_of(int i) { return i * kKeyThreads * kChunkWidth / kCacheGroup; }

  __device__ __forceinline__ attention::Cache::Place find(int first) const {
    return cache_.find(first_page_, keys_.stored_at(row_, position_, min(first + own_key(), last_key_)));
  }

  __device__ __forceinline__ void fetch(attention::Cache::Place place) {
    if constexpr (kFp8) {
      const attention::Fp8Entry entry = cache_.fp8_entry(place, kv_head_, kRuns);
#pragma unroll
      for (int i = 0; i < kOwn; ++i)
        held_[i] = *reinterpret_cast<const Held*>(entry.run(run_of(i)) + own_chunk(i) % 8 * kChunkWidth);
#pragma unroll
      for (int run = 0; run < kRuns; ++run) scales_[run] = entry.scales[run];
    } else {
      const auto* entry = reinterpret_cast<const Held*>(cache_.bf16_token(place) + kv_head_ * kWidth);
#pragma unroll
      for (int i = 0; i < kOwn; ++i) held_[i] = entry[own_chunk(i)];
    }
  }

  __device__ __forceinline__ void land(Tile& tile) const {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if constexpr (kFp8) {
        tile.at(own_key(), own_chunk(i)) = attention::widen(held_[i].x, held_[i].y, scales_[run_of(i)]);
      } else {
        tile.at(own_key(), own_chunk(i)) = held_[i];
      }
    }
  }

  using Held = std::conditional_t<kFp8, uint2, Chunk>;

  const attention::Cache& cache_;
  const KeyList& keys_;
  int row_;
  int position_;
  int first_page_;
  int kv_head_;
  int last_key_;
  Held held_[kOwn];
  uint32_t scales_[kRuns];
};

}  // namespace baleen::cuda::portable
