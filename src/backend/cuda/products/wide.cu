// The wide product for BF16 rows. Each warpgroup takes one panel, with the rows as wgmma's N. That is chosen
// for each tile, so an expert pays for little more than the rows it has.

#include "backend/cuda/products/wide_ring.cuh"

namespace baleen::cuda {
namespace {

// Multiplies at the first of the widths that holds the tile, and gives the sums to `finish`. Each width has
// its own sums and its own copy of `finish`: if they shared registers, ptxas would run their instructions one
// at a time.
template <Arithmetic kArithmetic, int kRows = wide_row_unit(kArithmetic), class Finish>
__device__ __forceinline__ void sum_tile(WideRing<kArithmetic>& ring, const Product& product,
                                         const WidePlan& plan, int group, const RowTile& tile, int panel,
                                         Finish finish) {
  if constexpr (kRows < max_wide_rows(kArithmetic)) {
    if (tile.rows > kRows) {
      return sum_tile<kArithmetic, kRows + wide_row_unit(kArithmetic)>(ring, product, plan, group, tile,
                                                                       panel, finish);
    }
  }
  PanelSums<kArithmetic, kRows> sums(product, tile, ring.real_panel(panel));
  int running = 0;  // the stage of a step that runs while the next is issued
  int step = 0;
#pragma unroll 1
  do {
    const int stage = ring.acquire();
    sums.add(step, {ring.weights(stage, group), ring.input(stage), plan.input_tile_bytes});
    if (sums.kAsynchronous) {
      wgmma_wait<1>();
      if (step > 0) ring.release(running);
      running = stage;
    } else {
      ring.release(stage);
    }
  } while (++step < plan.steps);
  const auto& result = sums.finish();
  if (sums.kAsynchronous) ring.release(running);
  finish(result);
}

template <Arithmetic kArithmetic>
__global__ void __launch_bounds__(kWideThreads, 1)
    wide_product(const __grid_constant__ CUtensorMap input, const __grid_constant__ Product product,
                 const __grid_constant__ WidePlan plan) {
  constexpr int kRows = max_wide_rows(kArithmetic);
  extern __shared__ __align__(1024) std::byte memory[];
  auto& shared = *reinterpret_cast<WideShared*>(memory);
  WideRing<kArithmetic> ring(product, plan, shared);
  ring.run(input, [&](int group, const RowTile& tile, int first_panel) {
    const Matrix& out = product.out;
    const int thread = threadIdx.x % kWarpgroup;
    const int channel = (first_panel + group) * product.weights.channels_per_panel();
    // Asked for now and used after the sums, which hide the latency.
    int own_destinations[kRows / kWarpgroup];
#pragma unroll
    for (int i = 0; i < kRows / kWarpgroup; ++i)
      own_destinations[i] = output_row(product, tile, i * kWarpgroup + thread);

    uint32_t pairs[kRows / 4];
    sum_tile(ring, product, plan, group, tile, first_panel + group, [&](const auto& sums) {
#pragma unroll
      for (int i = 0; i < kRows / 4; ++i) pairs[i] = 0;
      if (out.dtype == DType::kF32) {
        store_directly<float, false>(sums, out, channel, tile.rows,
                                     [&](int row) { return tile.first + row; });
      } else {
        round_sums(sums, product.weights.gated, pairs);
      }
    });
    if (out.dtype == DType::kF32) return;

    const int barrier_id = 1 + group;
    int* destinations = shared.destinations[group];
    sync_threads(barrier_id, kWarpgroup);  // the last tile's stores have read the staging and the table
#pragma unroll
    for (int i = 0; i < kRows / kWarpgroup; ++i) destinations[i * kWarpgroup + thread] = own_destinations[i];
    if (product.weights.gated) {
      store_staged<true>(pairs, out, channel, destinations, tile.rows, shared.staging[group], barrier_id);
    } else {
      store_staged<false>(pairs, out, channel, destinations, tile.rows, shared.staging[group], barrier_id);
    }
  });
}

template <Arithmetic kArithmetic>
void launch(Queue& queue, const Product& product) {
  WideRing<kArithmetic>::launch(queue, "wide_product", wide_product<kArithmetic>, product);
}

}  // namespace

void multiply_wide(Queue& queue, const Product& product) {
  using enum Arithmetic;
  switch (arithmetic_of(product)) {
    case kBf16:
      return launch<kBf16>(queue, product);
    case kFp8:
      return multiply_wide_fp8(queue, product);
    case kFp8Weights:
      return launch<kFp8Weights>(queue, product);
    case kF16Weights:
      return launch<kF16Weights>(queue, product);
    case kF32Weights:
      return launch<kF32Weights>(queue, product);
  }
}

}  // namespace baleen::cuda
