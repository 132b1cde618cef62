#include "backend/cuda/products/product.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace baleen::cuda {

namespace {

// The blocks that end their last wave soonest, by what a step of each kind was measured to take.
Tiling dense_fp8_tiling(const TiledWeights& weights, int rows, int sm_count) {
  struct Block {
    int width;
    int tile_rows;
    int step_ns;
  };
  constexpr Block kBlocks[] = {{32, 32, 95},   {32, 64, 110},   {64, 64, 190},   {64, 128, 250},
                               {128, 64, 290}, {128, 128, 380}, {128, 192, 560}, {128, 256, 720}};
  Tiling best;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (const Block& block : kBlocks) {
    const int tiles = ceil_div(rows, block.tile_rows);
    const int blocks = tiles * ceil_div(weights.panels * kPanelRows, block.width);
    const int waves = ceil_div(blocks, sm_count);
    const int64_t cost = int64_t{waves} * (weights.tiles_per_panel + 2) * block.step_ns;
    if (cost >= least) continue;
    least = cost;
    // Half of the shared memory lets the next kernel start early, but cannot keep a long or heavy stream
    // going.
    const bool light =
        block.width + block.tile_rows <= 64 || (block.tile_rows <= 64 && weights.tiles_per_panel <= 32);
    best = {.kernel = Kernel::kWide,
            .tile_rows = std::min(block.tile_rows, round_up(rows, 8)),
            .tiles = tiles,
            .width = block.width,
            .cluster = block.width == kWidestFp8 && tiles > 1 ? 2 : 1,
            .sharers = light ? 2 : 1,
            .resident = light && block.width < kWidestFp8 && waves % 2 == 0 ? 2 : 1};
  }
  return best;
}

// A router has too few rows to fill the GPU, and its one chain would take longer than reading a far larger
// weight. This depends on nothing that changes from one call to the next.
int parts_of(const Product& product) {
  constexpr int kMostPanels = 8;
  const TiledWeights& weights = product.weights;
  const bool router = weights.shape.dtype == DType::kBf16 && product.out.dtype == DType::kF32 &&
                      weights.panels <= kMostPanels;
  return router && weights.tiles_per_panel >= 64 && weights.tiles_per_panel % kParts == 0 ? kParts : 1;
}

}  // namespace

int narrow_tile_rows(int rows) {
  return std::clamp(static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows))), 8, kMaxNarrowRows);
}

Arithmetic arithmetic_of(DType weights, DType input) {
  switch (weights) {
    case DType::kF32:
      return Arithmetic::kF32Weights;
    case DType::kF16:
      return Arithmetic::kF16Weights;
    case DType::kFp8:
      return input == DType::kFp8 ? Arithmetic::kFp8 : Arithmetic::kFp8Weights;
    case DType::kInt8:
      return Arithmetic::kInt8;
    case DType::kInt4:
      return Arithmetic::kInt4;
    case DType::kMxfp4:
      return Arithmetic::kMxfp4;
    case DType::kBf16:
      break;
  }
  return Arithmetic::kBf16;
}

Product make_product(const TiledWeights& weights, const Operand& input, const Matrix& out) {
  const bool codes = input.quantized() && input.codes.dtype == weights.shape.dtype;
  return {.weights = weights,
          .input = codes ? input.codes : input.values,
          .scales = codes ? input.scales : Matrix{},
          .out = out};
}

Tiling dense_tiling(const Product& product, int sm_count) {
  const int rows = product.input.rows;
  if (arithmetic_of(product) == Arithmetic::kFp8 &&
      (rows > 16 || (!product.weights.gated && product.weights.tiles_per_panel > 32)))
    return dense_fp8_tiling(product.weights, rows, sm_count);
  if (const int parts = parts_of(product); parts > 1) {
    // Blocks of the most rows add all the parts themselves, which takes as long as ten blocks of a cluster.
    constexpr int kMostClusterRows = kMaxNarrowRows / 2;
    const int share = ceil_div(rows * product.weights.panels * parts, sm_count);
    const int tile_rows =
        share > 10 * kMostClusterRows ? kMaxNarrowRows : narrow_tile_rows(std::min(share, kMostClusterRows));
    return {.tile_rows = tile_rows, .tiles = ceil_div(rows, tile_rows), .parts = parts};
  }
  const int clusters = sm_count / 2;
  const int columns = ceil_div(product.weights.panels, kWidePanels);
  if (rows <= kMaxNarrowRows || 2 * columns * ceil_div(rows, kMaxNarrowRows) <= clusters) {
    const int tile_rows = narrow_tile_rows(rows);
    return {Kernel::kNarrow, tile_rows, ceil_div(rows, tile_rows)};
  }

  // The tile that ends the last wave soonest. Loading a tile's weights costs about as much as this many rows.
  constexpr int kOverheadRows = 64;
  const Arithmetic arithmetic = arithmetic_of(product);
  Tiling best;
  int least = std::numeric_limits<int>::max();
  for (int tile_rows = max_wide_rows(arithmetic); tile_rows > 0; tile_rows -= wide_row_unit(arithmetic)) {
    const int tiles = ceil_div(rows, tile_rows);
    if (const int cost = ceil_div(tiles * columns, clusters) * (tile_rows + kOverheadRows); cost < least) {
      least = cost;
      best = {Kernel::kWide, tile_rows, tiles};
    }
  }
  return best;
}

Tiling grouped_tiling(Arithmetic arithmetic, int experts, int slots, int expected) {
  // Tiles have room for well over the mean, as an expert that needs two has its weights read twice.
  const int mean = ceil_div(expected, experts);
  Tiling tiling = {Kernel::kNarrow, narrow_tile_rows(std::min(slots, 4 * mean))};
  const int most_narrow = has_nibbles(weights_of(arithmetic)) ? 48 : 32;
  if (mean > most_narrow) tiling = {Kernel::kWide, mean <= 64 ? 128 : max_wide_rows(arithmetic)};
  if (arithmetic == Arithmetic::kFp8 && mean > 16 && mean <= 160) {
    tiling = mean <= 40 ? Tiling{.kernel = Kernel::kWide,
                                 .tile_rows = 64,
                                 .width = 64,
                                 .cluster = 1,
                                 .sharers = 2,
                                 .resident = 2}
                        : Tiling{.kernel = Kernel::kWide, .tile_rows = mean <= 80 ? 128 : 192, .cluster = 1};
  }
  const auto most_tiles = [&](int picks) {
    const int busy = std::min(experts, picks);
    return busy + (picks - busy) / tiling.tile_rows;
  };
  tiling.tiles = most_tiles(slots);
  tiling.unlikely = tiling.tiles - most_tiles(likely_slots(slots, expected));
  return tiling;
}

bool gathers(const MlpShape& shape, const Tiling& tiling, int expected) {
  // The copy engine is quicker, until writing and reading the copy add about 2% to the weights' bytes.
  constexpr int kWidthPerRow = 128;
  return has_nibbles(shape.dtype) && tiling.kernel == Kernel::kNarrow &&
         ceil_div(expected, shape.count) * kWidthPerRow >= shape.width;
}

void multiply(Queue& queue, const Product& product) {
  (product.tiling.kernel == Kernel::kNarrow ? multiply_narrow : multiply_wide)(queue, product);
}

void multiply_dense(Queue& queue, Product product) {
  if (product.out.rows == 0) return;
  product.tiling = dense_tiling(product, queue.sm_count());
  multiply(queue, product);
}

}  // namespace baleen::cuda
