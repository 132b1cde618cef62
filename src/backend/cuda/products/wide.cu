// The wide product for all but FP8 rows. Each warpgroup takes one panel.

#include "backend/cuda/products/panel.cuh"
#include "backend/cuda/products/wide_ring.cuh"

namespace baleen::cuda {
namespace {

template <Arithmetic kArithmetic>
__global__ void __launch_bounds__(kWideThreads, 1)
    wide_product(const __grid_constant__ CUtensorMap input, const __grid_constant__ Product product,
                 const __grid_constant__ WidePlan plan) {
  extern __shared__ __align__(1024) std::byte memory[];
  WideRing<kArithmetic> ring(product, plan, *reinterpret_cast<WideShared*>(memory));
  ring.run(input, [&](int group, const RowTile& tile, int first_panel) {
    multiply_panel<kArithmetic>(ring, product, group, tile, first_panel + group);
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
