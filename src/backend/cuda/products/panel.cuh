#pragma once

// One warpgroup's piece of work in a resident kernel: a panel times a tile, from a ring of stages to
// sums. The rows are wgmma's N. That is chosen for each tile, so an expert pays for little more than the
// rows it has.
//
// A Ring has
//   kColumns                             of K in a step
//   kMaxRows, wider(rows)                the widths: wider(0) is the first
//   steps()
//   acquire(step), release(place)        which wait for a step and return its place, and free one
//   operands(place, group)
//   real_panel(panel)                    the nearest that exists

#include <type_traits>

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
  decltype(ring.acquire(0)) running = {};  // the place of a step that runs while the next is issued
  int step = 0;
#pragma unroll 1
  do {
    const auto place = ring.acquire(step);
    sums.add(step, ring.operands(place, group));
    if (sums.kAsynchronous) {
      wgmma_wait<1>();
      if (step > 0) ring.release(running);
      running = place;
    } else {
      ring.release(place);
    }
  } while (++step < ring.steps());
  const auto& result = sums.finish();
  if (sums.kAsynchronous) ring.release(running);
  finish(result);
}

}  // namespace baleen::cuda
