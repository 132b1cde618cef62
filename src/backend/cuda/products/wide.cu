// The wide product for all but FP8 rows. Each warpgroup takes one panel.

#include "backend/cuda/products/panel.cuh"
#include "backend/cuda/products/wide_ring.cuh"

namespace baleen::cuda {
namespace {

template <Arithmetic kArithmetic>
__device__ __forceinline__ void multiply_panel(WideRing<kArithmetic>& ring, WideShared& shared,
                                               const Product& product, int group, const RowTile& tile,
                                               int panel) {
  constexpr int kRows = max_wide_rows(kArithmetic);
  constexpr int kOwnRows = kRows / kWarpgroup;
  const Matrix& out = product.out;
  const int thread = threadIdx.x % kWarpgroup;
  const int channel = panel * product.weights.channels_per_panel();
  // Asked for now and used after the sums, which hide the latency.
  int own_destinations[kOwnRows];
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) own_destinations[i] = output_row(product, tile, i * kWarpgroup + thread);

  uint32_t pairs[kRows / 4];
  sum_panel<kArithmetic, wide_row_unit(kArithmetic)>(
      ring, product, group, tile, panel, [&](const auto& sums) {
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
  int* destinations = shared.destinations[group];
  sync_threads(barrier_id, kWarpgroup);  // the last tile's stores have read the staging and the table
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) destinations[i * kWarpgroup + thread] = own_destinations[i];
  if (product.weights.gated) {
    store_staged<true>(pairs, out, channel, destinations, tile.rows, shared.staging[group], barrier_id);
  } else {
    store_staged<false>(pairs, out, channel, destinations, tile.rows, shared.staging[group], barrier_id);
  }
}

template <Arithmetic kArithmetic>
__global__ void __launch_bounds__(kWideThreads, 1)
    wide_product(const __grid_constant__ CUtensorMap input, const __grid_constant__ Product product,
                 const __grid_constant__ WidePlan plan) {
  extern __shared__ __align__(1024) std::byte memory[];
  auto& shared = *reinterpret_cast<WideShared*>(memory);
  WideRing<kArithmetic> ring(product, plan, shared);
  ring.run(input, [&](int group, const RowTile& tile, int first_panel) {
    multiply_panel(ring, shared, product, group, tile, first_panel + group);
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
    case kInt8:
      return launch<kInt8>(queue, product);
    case kInt4:
      return launch<kInt4>(queue, product);
    case kMxfp4:
      return launch<kMxfp4>(queue, product);
  }
}

}  // namespace baleen::cuda
