// A counting sort with a thread for each expert, and the copy that puts rows in its order.
//
// The sort is bound by its scattered stores. So where there are many picks several blocks each count them
// all, and place only those of some experts.

#include <algorithm>
#include <bit>

#include "backend/cuda/products/grouping.h"
#include "backend/cuda/rows/copy_row.cuh"
#include "backend/cuda/rows/rows.h"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {
namespace {

constexpr int kMaxThreads = kMaxExperts;
constexpr int kMaxBlocks = 16;
constexpr int kBatch = 4;  // picks that a thread loads together
constexpr int kPicksPerBlock = 512;
constexpr int kCopyThreads = 256;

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
__device__ void for_each_pick(const Grouping& grouping, int count, Function function) {
  for (int first = threadIdx.x; first < count; first += kBatch * blockDim.x) {
    ExpertId picks[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int index = first + i * blockDim.x;
      picks[i] = index < count ? grouping.picks[index] : ExpertId::kNone;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const bool real = static_cast<unsigned>(picks[i]) < grouping.experts;
      fault_if(!real && picks[i] != ExpertId::kNone);
      if (real) function(first + i * blockDim.x, static_cast<int>(picks[i]));
    }
  }
}

// The blocks are a power of two.
__device__ bool is_own(int expert) { return (expert & (gridDim.x - 1)) == blockIdx.x; }

__global__ void __launch_bounds__(kMaxThreads) sort_picks(Grouping grouping) {
  __shared__ int cursors[kMaxExperts];
  __shared__ int2 warp_totals[kMaxThreads / kWarp];
  let_next_kernel_start();
  const int expert = threadIdx.x;
  cursors[expert] = 0;
  __syncthreads();
  wait_for_earlier_kernels();
  const int count = grouping.list.count != nullptr ? *grouping.list.count : grouping.slots;
  fault_if(count > grouping.slots);
  for_each_pick(grouping, count, [&](int /*index*/, int picked) { atomicAdd(&cursors[picked], 1); });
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
  for (int i = 0, done = 0; i < tiles && is_own(expert); ++i) {
    const int even = round_up(ceil_div(rows - done, tiles - i), wide_row_unit(Arithmetic::kFp8));
    const int size = min(min(even, grouping.tiling.tile_rows), rows - done);
    grouping.out.tiles[first_tile + i] = {expert, first_slot + done, size};
    done += size;
  }
  for (int i = all_tiles + blockIdx.x * blockDim.x + threadIdx.x; i < grouping.tiling.tiles;
       i += gridDim.x * blockDim.x)
    grouping.out.tiles[i] = {};
  if (blockIdx.x == 0 && threadIdx.x == 0) *grouping.out.used = all_slots;
  const int32_t* sources = grouping.list.sources;
  for_each_pick(grouping, count, [&](int index, int picked) {
    if (!is_own(picked)) return;
    const int slot = atomicAdd(&cursors[picked], 1);
    grouping.out.rows[slot] = sources != nullptr ? sources[index] : index / grouping.picks_per_row;
    grouping.out.picks[slot] = index;
  });
}

struct RowCopy {
  Matrix from;
  Matrix to;
};

// A warp a slot.
__global__ void __launch_bounds__(kCopyThreads)
    copy_to_slots(Grouping grouping, RowCopy rows, RowCopy scales) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const int used = *grouping.out.used;
  for (int slot = (blockIdx.x * kCopyThreads + threadIdx.x) / kWarp; slot < used;
       slot += gridDim.x * kCopyThreads / kWarp) {
    const int row = grouping.out.rows[slot];
    copy_row<uint4, 8>(rows.from, row, rows.to, slot);
    copy_row<float, 2>(scales.from, row, scales.to, slot);
  }
}

Matrix in_chunks(Matrix view) {
  const int per_chunk = static_cast<int>(sizeof(uint4) / size_of(view.dtype));
  view.cols /= per_chunk;
  view.stride /= per_chunk;
  return view;
}

}  // namespace

void group_picks(Queue& queue, const Grouping& grouping) {
  const int slots = likely_slots(grouping.slots, grouping.list.expected);
  const int threads = std::min(round_up(std::max(grouping.experts, slots), kWarp), kMaxThreads);
  const unsigned blocks = std::bit_floor<unsigned>(std::clamp(slots / kPicksPerBlock, 1, kMaxBlocks));
  queue.launch("sort_picks", sort_picks, {.grid = blocks, .block = threads}, grouping);
}

void sort_rows(Queue& queue, const Grouping& grouping, const Operand& input, const Operand& sorted) {
  const int slots = likely_slots(grouping.slots, grouping.list.expected);
  const bool codes = sorted.quantized();
  if (codes && sorted.codes.dtype == DType::kInt8)
    return quantize_to_int8(queue, {input.values, grouping.out.rows, grouping.out.used, sorted}, slots);
  queue.launch(
      "copy_to_slots", copy_to_slots, {.grid = ceil_div(slots, kCopyThreads / kWarp), .block = kCopyThreads},
      grouping,
      RowCopy{in_chunks(codes ? input.codes : input.values), in_chunks(codes ? sorted.codes : sorted.values)},
      codes ? RowCopy{input.scales, sorted.scales} : RowCopy{});
}

}  // namespace baleen::cuda
