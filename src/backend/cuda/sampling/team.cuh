#pragma once

// The blocks that sample one row. All that it adds up is integers, so no order matters.

#include <cstdint>

#include "backend/cuda/runtime/queue.h"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda::sampling {

inline constexpr int kThreads = 512;

struct Largest {
  static __device__ __forceinline__ uint64_t of_warp(uint64_t value) {
    const uint32_t high = __reduce_max_sync(kAllLanes, static_cast<uint32_t>(value >> 32));
    const uint32_t low =
        __reduce_max_sync(kAllLanes, value >> 32 == high ? static_cast<uint32_t>(value) : 0U);
    return uint64_t{high} << 32 | low;
  }
};

struct Sum {
  static __device__ __forceinline__ uint64_t of_warp(uint64_t value) {
#pragma unroll
    for (int bit = 1; bit < kWarp; bit *= 2) value += __shfl_xor_sync(kAllLanes, value, bit);
    return value;
  }
};

// Every thread of the team makes the same calls. `Blocks` has their number, this block's rank() among them,
// their barrier sync(), and at(mine, block), which is the same variable in another of them.
template <class Blocks>
class Team : public Blocks {
 public:
  static constexpr int kDigitBits = 8;
  static constexpr int kBins = 1 << kDigitBits;
  // Logits crowd into a few bins of the leading digit, and atomics on one address take turns.
  static constexpr int kBinCopies = 8;

  // What blocks exchange comes in two copies, used in turn, so that each exchange needs only one barrier.
  struct Shared {
    uint64_t of_warps[kThreads / kWarp];
    uint64_t of_blocks[2][Blocks::kCount];
    uint32_t bins[kBins * kBinCopies];
    uint32_t block_bins[2][kBins];
    alignas(16) uint32_t team_bins[kBins];
  };

  // The bin in which a running count, taken from the last bin down, reaches a target.
  struct Crossing {
    uint32_t bin;
    uint32_t wanted;  // of those in that bin
    uint32_t held;
  };

  __device__ __forceinline__ explicit Team(Shared& shared) : shared_(shared) {
    for (int i = threadIdx.x; i < kBins * kBinCopies; i += kThreads) shared.bins[i] = 0;
    // A block may write to another only once that has started.
    Blocks::sync();
  }

  template <class Operation>
  __device__ __forceinline__ uint64_t reduce(uint64_t value) {
    const int lane = threadIdx.x % kWarp;
    auto& of_blocks = shared_.of_blocks[turn_ ^= 1];
    value = Operation::of_warp(value);
    if (lane == 0) shared_.of_warps[threadIdx.x / kWarp] = value;
    __syncthreads();
    if (threadIdx.x < kWarp) {
      value = Operation::of_warp(lane < kThreads / kWarp ? shared_.of_warps[lane] : 0);
      if (lane < Blocks::kCount) Blocks::at(of_blocks[Blocks::rank()], lane) = value;
    }
    Blocks::sync();
    return Operation::of_warp(lane < Blocks::kCount ? of_blocks[lane] : 0);
  }

  __device__ __forceinline__ void count(uint32_t bin) {
    atomicAdd(&shared_.bins[bin * kBinCopies + threadIdx.x % kBinCopies], 1);
  }

  // Also empties the bins. `target` is at least 1 and at most what they hold. Others read this block's
  // counts, so the team must meet once more before it ends.
  __device__ __forceinline__ Crossing cross(uint32_t target) {
    total_bins();
    constexpr int kPerLane = kBins / kWarp;
    const int lane = threadIdx.x % kWarp;
    uint32_t in_lane = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) in_lane += shared_.team_bins[(kWarp - 1 - lane) * kPerLane + i];
    const Crossing run = first_to_reach(in_lane, target);
    const int top = kBins - 1 - run.bin * kPerLane;
    const Crossing within = first_to_reach(lane < kPerLane ? shared_.team_bins[top - lane] : 0, run.wanted);
    return {top - within.bin, within.wanted, within.held};
  }

 private:
  __device__ __forceinline__ void total_bins() {
    auto& block_bins = shared_.block_bins[turn_ ^= 1];
    const int bin = threadIdx.x;
    __syncthreads();
    if (bin < kBins) {
      uint32_t sum = 0;
#pragma unroll
      for (int copy = 0; copy < kBinCopies; ++copy) {
        // Starting each thread at another copy spreads the reads over the banks.
        uint32_t& count = shared_.bins[bin * kBinCopies + (copy + bin / 4) % kBinCopies];
        sum += count;
        count = 0;
      }
      block_bins[bin] = sum;
    }
    Blocks::sync();
    if (bin < kBins) {
      uint32_t sum = 0;
#pragma unroll
      for (int block = 0; block < Blocks::kCount; ++block) sum += Blocks::at(block_bins[bin], block);
      shared_.team_bins[bin] = sum;
    }
    __syncthreads();
  }

  // The same among the lanes of a warp, from the first up.
  static __device__ __forceinline__ Crossing first_to_reach(uint32_t held, uint32_t target) {
    uint32_t running = held;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const uint32_t before = __shfl_up_sync(kAllLanes, running, distance);
      if (threadIdx.x % kWarp >= distance) running += before;
    }
    const uint32_t lane = __ffs(__ballot_sync(kAllLanes, running >= target)) - 1;
    return {lane, target - __shfl_sync(kAllLanes, running - held, lane), __shfl_sync(kAllLanes, held, lane)};
  }

  Shared& shared_;
  int turn_ = 0;
};

}  // namespace baleen::cuda::sampling
