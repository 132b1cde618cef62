#pragma once

// Widening a tile of an FP8 cache into the slabs that a BF16 tile is copied to. The codes pass through the
// registers of a warpgroup, half a tile at a time. Four lanes share an entry, and each takes 16 codes of
// every run.

#include "backend/cuda/attention/fp8_cache.cuh"
#include "backend/cuda/attention/slabs.cuh"

namespace baleen::cuda::attention {

inline constexpr int kLanesPerEntry = kCacheGroup / sizeof(uint4);
static_assert(kCacheGroup == kSlabWidth && 2 * kWarpgroup == kDecodeKeys * kLanesPerEntry);

__device__ __forceinline__ int lane_of_entry() { return threadIdx.x % kLanesPerEntry; }
__device__ __forceinline__ int own_key(int half) {
  return (half * kWarpgroup + threadIdx.x % kWarpgroup) / kLanesPerEntry;
}

// Where this thread's two entries of a tile are.
template <int kRuns>
struct Fp8Tile {
  Cache::Place places[2] = {};
  int kv_head = -1;

  __device__ __forceinline__ bool exists() const { return kv_head >= 0; }
  __device__ __forceinline__ Fp8Entry entry(const Cache& cache, int half) const {
    return cache.fp8_entry(places[half], kv_head, kRuns);
  }

  // Into L2. This may come before the wait for earlier kernels.
  __device__ __forceinline__ void prefetch(const Cache& cache) const {
    if (!exists()) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Fp8Entry own = entry(cache, half);
#pragma unroll
      for (int first = 0; first <= kRuns; first += kLanesPerEntry) {
        const int run = first + lane_of_entry();
        if (run <= kRuns)
          asm volatile("prefetch.global.L2 [%0];" ::"l"(run < kRuns ? own.run(run) : own.scales));
      }
    }
  }
};

// A thread's share of half a tile.
template <int kRuns, int kHalf>
class Fp8Half {
 public:
  __device__ __forceinline__ void fetch(const Cache& cache, const Fp8Tile<kRuns>& tile) {
    const Fp8Entry entry = tile.entry(cache, kHalf);
#pragma unroll
    for (int run = 0; run < kRuns; run += 4) {
      const uint8_t* from = entry.scales + run;
      scales_[run / 4] = kRuns - run == 1   ? *from
                         : kRuns - run == 2 ? *reinterpret_cast<const uint16_t*>(from)
                                            : *reinterpret_cast<const uint32_t*>(from);
    }
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      uint4& to = codes_[run];
      asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                   : "l"(entry.run(run) + lane_of_entry() * sizeof(uint4))
                   : "memory");
    }
  }

  // By whole warps, before they fetch the other half. ptxas counts all loads on one scoreboard, so if the
  // first use of this half came later, it would wait for both.
  __device__ __forceinline__ void wait() {
    uint32_t above_one = 0;
#pragma unroll
    for (const uint32_t four : scales_) above_one |= four & 0x80808080;
    small_scales_ = __all_sync(kAllLanes, above_one == 0) != 0;
  }

  __device__ __forceinline__ void widen_into(Slab<kDecodeKeys>* slabs) const {
    if (small_scales_) {
      store<true>(slabs);
    } else {
      store<false>(slabs);
    }
  }

 private:
  template <bool kSmallScales>
  __device__ __forceinline__ void store(Slab<kDecodeKeys>* slabs) const {
    const int row = own_key(kHalf);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const uint4 codes = codes_[run];
      const uint32_t scale = __byte_perm(scales_[run / 4], 0, 0x4440 + run % 4);
      Chunk::at(slabs[run].chunk(row, 2 * lane_of_entry())) = widen<kSmallScales>(codes.x, codes.y, scale);
      Chunk::at(slabs[run].chunk(row, 2 * lane_of_entry() + 1)) =
          widen<kSmallScales>(codes.z, codes.w, scale);
    }
  }

  uint4 codes_[kRuns];
  uint32_t scales_[ceil_div(kRuns, 4)];
  bool small_scales_;
};

}  // namespace baleen::cuda::attention
