// The operations that are made of products, and the choice of their tiles.

#include <algorithm>

#include "backend/cuda/portable/portable.h"
#include "backend/cuda/portable/product.h"
#include "backend/cuda/products/codes.h"
#include "backend/cuda/products/grouping.h"

namespace baleen::cuda::portable {
namespace {

// Three such blocks share a multiprocessor of an H100, and two one of an A100.
constexpr size_t kSmallBlockBytes = 74 * 1024;

int blocks_across(const Product& product, Tile tile) {
  return ceil_div(bands_of(product.weights), bands_of(tile, product.weights.shape.dtype));
}

void run(Queue& queue, Product product) {
  if (product.tile == Tile::kNarrow &&
      blocks_across(product, Tile::kNarrow) * product.likely_tiles < queue.sm_count())
    product.tile = Tile::kThin;
  const size_t most = queue.shared_bytes();
  multiply(queue, product, product.tile == Tile::kWide ? most : std::min(most, kSmallBlockBytes));
}

// In the largest tiles that still keep half the GPU busy.
void run_dense(Queue& queue, Product product) {
  const int rows = product.out.rows;
  const auto suits = [&](Tile tile, Tile smaller) {
    return rows > rows_of(smaller) &&
           2 * blocks_across(product, tile) * ceil_div(rows, rows_of(tile)) >= queue.sm_count();
  };
  product.tile = suits(Tile::kWide, Tile::kSquare)     ? Tile::kWide
                 : suits(Tile::kSquare, Tile::kNarrow) ? Tile::kSquare
                                                       : Tile::kNarrow;
  product.tile_rows = std::min(rows, rows_of(product.tile));
  product.likely_tiles = product.tile_count = ceil_div(rows, product.tile_rows);
  run(queue, product);
}

// With room for well over the mean, as an expert that needs two tiles has its weights read twice.
Tile tile_for_experts(int mean_rows) {
  return mean_rows <= 8 ? Tile::kNarrow : mean_rows <= 40 ? Tile::kSquare : Tile::kWide;
}

}  // namespace

Product product_of(const TiledWeights& weights, const Operand& input, const Matrix& out) {
  if (input.quantized() && input.codes.dtype == weights.shape.dtype)
    return {weights, input.codes, input.scales, out};
  return {.weights = weights, .input = input.values, .out = out};
}

void linear(Queue& queue, const LinearArgs& args) {
  const TiledWeights& weights = static_cast<const DeviceMatrix&>(*args.weight).weights;
  Arena arena(args.scratch.data());
  const Operand room = carve_linear(arena, weights.shape, args.out.rows);
  check_fit("linear", arena, args.scratch);
  run_dense(queue,
            product_of(weights, prepare_input(queue, weights.shape.dtype, args.input, room), args.out));
}

void mlp(Queue& queue, const MlpArgs& args) {
  const auto& mlps = static_cast<const DeviceMlps&>(*args.weights);
  Arena arena(args.scratch.data());
  const MlpScratch scratch = carve_mlp(arena, mlps.shape, args.out.rows, args.input.quantized());
  check_fit("mlp", arena, args.scratch);

  Product first = product_of(mlps.gate_up, prepare_input(queue, mlps.shape.dtype, args.input, scratch.input),
                             scratch.inner.values);
  first.gating = args.gating;
  run_dense(queue, first);
  quantize_inner(queue, scratch.inner, nullptr, args.out.rows);
  run_dense(queue, product_of(mlps.down, scratch.inner, args.out));
}

// The first product gathers rows from where they lie. Only int8 codes, which must be made anyway, are sorted.
void experts(Queue& queue, const ExpertsArgs& args, bool /*after_mlp*/) {
  const auto& mlps = static_cast<const DeviceMlps&>(*args.weights);
  const int slots = args.out.rows;
  const int expected = args.list.present() ? std::clamp(args.list.expected, 1, slots) : slots;
  const int likely = likely_slots(slots, expected);
  Arena arena(args.scratch.data());
  const ExpertsScratch scratch = carve_experts(arena, mlps.shape, slots, args.input.quantized());
  check_fit("experts", arena, args.scratch);

  // The picks of a single row are distinct, and so already grouped.
  const bool lone = slots == args.picks_per_row && !args.list.present();
  const Tile tile = tile_for_experts(ceil_div(expected, mlps.shape.count));
  const int tile_rows = lone ? 1 : std::min(slots, rows_of(tile));
  const auto most_tiles = [&](int picks) {
    const int busy = std::min(mlps.shape.count, picks);
    return busy + (picks - busy) / tile_rows;
  };
  const auto tiled = [&](const TiledWeights& weights, const Operand& input, const Matrix& out) {
    Product product = product_of(weights, input, out);
    product.gating = args.gating;
    product.tile = tile;
    product.tile_rows = tile_rows;
    product.tile_count = most_tiles(slots);
    product.likely_tiles = most_tiles(likely);
    product.picks = lone ? args.picks : nullptr;
    product.tiles = lone ? nullptr : scratch.slots.tiles;
    return product;
  };

  Product first;
  Product second = tiled(mlps.down, scratch.inner, args.out);
  second.tiles_settled = true;
  if (lone) {
    first = tiled(mlps.gate_up, prepare_input(queue, mlps.shape.dtype, args.input, scratch.sorted),
                  scratch.inner.values);
  } else {
    const Grouping grouping = {.picks = args.picks,
                               .slots = slots,
                               .picks_per_row = args.picks_per_row,
                               .list = {args.list.sources, args.list.count, expected},
                               .experts = mlps.shape.count,
                               .tiling = {.tile_rows = tile_rows, .tiles = second.tile_count},
                               .out = scratch.slots};
    group_picks(queue, grouping);
    const bool sorts = mlps.shape.dtype == DType::kInt8;
    if (sorts) sort_rows(queue, grouping, args.input, scratch.sorted);
    first = tiled(mlps.gate_up, sorts ? scratch.sorted : args.input, scratch.inner.values);
    first.input_rows = sorts ? nullptr : scratch.slots.rows;
    second.output_rows = scratch.slots.picks;
  }
  run(queue, first);
  quantize_inner(queue, scratch.inner, args.list.present() ? scratch.slots.used : nullptr, likely);
  run(queue, second);
}

}  // namespace baleen::cuda::portable
