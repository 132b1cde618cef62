#pragma once

// One warpgroup's piece of work in a resident kernel: a panel times a tile, from a ring of stages to the
// output. The rows are wgmma's N. That is chosen for each tile, so an expert pays for little more than the
// rows it has.
//
// A Ring has
//   kColumns                    of K in a stage
//   kMaxRows, wider(rows)       the widths: wider(0) is the first
//   steps()
//   acquire(), release(stage)   which wait for the next step and return its stage, and free one
//   operands(stage, group)
//   real_panel(panel)           the one that it loads for this
//   staging(group), destinations(group)   shared memory for the output

#include <type_traits>

#include "backend/cuda/products/output.cuh"
#include "backend/cuda/products/strip_sums.cuh"
#include "backend/cuda/products/tiles.cuh"

namespace baleen::cuda {

template <Arithmetic kArithmetic, int kRows, int kColumns>
using SumsFor =
    std::conditional_t<!in_strips(weights_of(kArithmetic)), PanelSums<kArithmetic, kRows>,
                       std::conditional_t<kArithmetic == Arithmetic::kInt8, Int8Sums<kRows, kColumns>,
                                          NibbleSums<weights_of(kArithmetic), kRows, kColumns>>>;

// Multiplies at the first of the widths that holds the tile, and gives the sums to `finish`. Each width has
// its own sums and its own copy of `finish`: if they shared registers, ptxas would run their instructions one
// at a time.
template <Arithmetic kArithmetic, int kRows, class Ring, class Finish>
__device__ __forceinline__ void sum_panel(Ring& ring, const Product& product, int group, const RowTile& tile,
                                          int panel, Finish finish) {
  if constexpr (kRows < Ring::kMaxRows) {
    if (tile.rows > kRows)
      return sum_panel<kArithmetic, Ring::wider(kRows)>(ring, product, group, tile, panel, finish);
  }
  SumsFor<kArithmetic, kRows, Ring::kColumns> sums(product, tile, ring.real_panel(panel));
  int running = 0;  // the stage of a step that runs while the next is issued
  int step = 0;
#pragma unroll 1
  do {
    const int stage = ring.acquire();
    sums.add(step, ring.operands(stage, group));
    if (sums.kAsynchronous) {
      wgmma_wait<1>();
      if (step > 0) ring.release(running);
      running = stage;
    } else {
      ring.release(stage);
    }
  } while (++step < ring.steps());
  const auto& result = sums.finish();
  if (sums.kAsynchronous) ring.release(running);
  finish(result);
}

template <Arithmetic kArithmetic, class Ring>
__device__ __forceinline__ void multiply_panel(Ring& ring, const Product& product, int group,
                                               const RowTile& tile, int panel) {
  constexpr int kRows = Ring::kMaxRows;
  constexpr int kOwnRows = ceil_div(kRows, kWarpgroup);
  const Matrix& out = product.out;
  const int thread = threadIdx.x % kWarpgroup;
  const int channel = panel * product.weights.channels_per_panel();
  // Asked for now and used after the sums, which hide the latency.
  int own_destinations[kOwnRows];
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) own_destinations[i] = output_row(product, tile, i * kWarpgroup + thread);

  uint32_t pairs[kRows / 4];
  sum_panel<kArithmetic, Ring::wider(0)>(ring, product, group, tile, panel, [&](const auto& sums) {
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) pairs[i] = 0;
    if (out.dtype == DType::kF32) {
      store_directly<float>(sums, out, channel, tile.rows, [&](int row) { return tile.first + row; });
    } else {
      round_sums(sums, product, pairs);
    }
  });
  if (out.dtype == DType::kF32) return;

  const int barrier_id = 1 + group;
  int* destinations = ring.destinations(group);
  sync_threads(barrier_id, kWarpgroup);  // the last tile's stores have read the staging and the table
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    if (kRows >= kWarpgroup || thread < kRows) destinations[i * kWarpgroup + thread] = own_destinations[i];
  }
  if (product.weights.gated) {
    store_staged<true>(pairs, out, channel, destinations, tile.rows, ring.staging(group), barrier_id);
  } else {
    store_staged<false>(pairs, out, channel, destinations, tile.rows, ring.staging(group), barrier_id);
  }
}

}  // namespace baleen::cuda
