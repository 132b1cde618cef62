// A counting sort in one block, with a thread for each expert.

#include <algorithm>

#include "backend/cuda/products/grouping.h"
#include "backend/cuda/ptx/barrier.cuh"
#include "backend/cuda/ptx/dependency.cuh"

namespace baleen::cuda {
namespace {

constexpr int kMaxThreads = kMaxExperts;
constexpr int kBatch = 4;  // picks that a thread loads together

struct Counts {
  int slots = 0;
  int tiles = 0;
};

// Sums over this thread and those before it.
__device__ Counts scan_warp(Counts counts) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int slots = __shfl_up_sync(0xFFFFFFFF, counts.slots, distance);
    const int tiles = __shfl_up_sync(0xFFFFFFFF, counts.tiles, distance);
    if (threadIdx.x % kWarp >= distance) counts = {counts.slots + slots, counts.tiles + tiles};
  }
  return counts;
}

// Calls function(index, expert) for this thread's share of the real picks.
template <class Function>
__device__ void for_each_pick(const Grouping& grouping, Function function) {
  for (int first = threadIdx.x; first < grouping.slots; first += kBatch * blockDim.x) {
    ExpertId picks[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int index = first + i * blockDim.x;
      picks[i] = index < grouping.slots ? grouping.picks[index] : ExpertId::kNone;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const bool real = static_cast<unsigned>(picks[i]) < grouping.experts;
      fault_if(!real && picks[i] != ExpertId::kNone);
      if (real) function(first + i * blockDim.x, static_cast<int>(picks[i]));
    }
  }
}

__global__ void __launch_bounds__(kMaxThreads) sort_picks(Grouping grouping) {
  __shared__ int cursors[kMaxExperts];
  __shared__ int2 warp_totals[kMaxThreads / kWarp];
  let_next_kernel_start();
  const int expert = threadIdx.x;
  cursors[expert] = 0;
  __syncthreads();
  wait_for_earlier_kernels();
  for_each_pick(grouping, [&](int /*index*/, int picked) { atomicAdd(&cursors[picked], 1); });
  __syncthreads();

  const int rows = cursors[expert];
  const int tiles = ceil_div(rows, grouping.tiling.tile_rows);
  const Counts in_warp = scan_warp({rows, tiles});
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (lane == kWarp - 1) warp_totals[warp] = {in_warp.slots, in_warp.tiles};
  __syncthreads();
  const int2 of_warp = lane < blockDim.x / kWarp ? warp_totals[lane] : int2{0, 0};
  const int first_slot = __reduce_add_sync(0xFFFFFFFF, lane < warp ? of_warp.x : 0) + in_warp.slots - rows;
  const int first_tile = __reduce_add_sync(0xFFFFFFFF, lane < warp ? of_warp.y : 0) + in_warp.tiles - tiles;
  const int all_slots = __reduce_add_sync(0xFFFFFFFF, of_warp.x);
  const int all_tiles = __reduce_add_sync(0xFFFFFFFF, of_warp.y);
  cursors[expert] = first_slot;
  __syncthreads();

  // Tiles of about one size, so that none reads the weights for a handful of rows.
  for (int i = 0, done = 0; i < tiles; ++i) {
    const int even = round_up(ceil_div(rows - done, tiles - i), wide_row_unit(Arithmetic::kFp8));
    const int size = min(min(even, grouping.tiling.tile_rows), rows - done);
    grouping.tiles[first_tile + i] = {expert, first_slot + done, size};
    done += size;
  }
  for (int i = all_tiles + threadIdx.x; i < grouping.tiling.tiles; i += blockDim.x) grouping.tiles[i] = {};
  for (int i = all_slots + threadIdx.x; i < grouping.slots; i += blockDim.x) grouping.slot_rows[i] = 0;
  for_each_pick(grouping, [&](int index, int picked) {
    const int slot = atomicAdd(&cursors[picked], 1);
    grouping.slot_rows[slot] = index / grouping.picks_per_row;
    grouping.slot_picks[slot] = index;
  });
}

}  // namespace

void group_picks(Queue& queue, const Grouping& grouping) {
  const int threads = std::min(round_up(std::max(grouping.experts, grouping.slots), kWarp), kMaxThreads);
  queue.launch("sort_picks", sort_picks, {.grid = 1, .block = threads}, grouping);
}

}  // namespace baleen::cuda
