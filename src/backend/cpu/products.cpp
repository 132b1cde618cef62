#include "backend/cpu/products.h"

#include <algorithm>
#include <vector>

#include "backend/cpu/memory.h"
#include "backend/cpu/operations.h"
#include "backend/cpu/weights.h"

namespace baleen::cpu {
namespace {

// The largest tile. No choice of it changes a result.
struct TileLimit {
  int rows = kTileRows;
  int strips = kTileStrips;
};

// How one product is cut. Tiles that share weights are numbered together, so that the weights are still
// cached.
struct Tiling {
  int strips_each = 0;
  int row_parts = 0;
  int tiles = 0;

  Tiling(const Product& product, TileLimit limit)
      // Wide tiles save converting the input again. Few rows gain more from reading weights in one sweep.
      : strips_each(product.rows <= 12 ? 1 : limit.strips),
        row_parts(ceil_div(product.rows, limit.rows)),
        tiles(row_parts * ceil_div(product.weight.strips(), strips_each)) {}
};

// Shrinks tiles until there are enough that the threads finish together.
TileLimit choose_limit(std::span<const Product> products, int threads) {
  TileLimit limit;
  const auto tiles_each = [&] {
    int tiles = 0;
    for (const Product& product : products) tiles += Tiling(product, limit).tiles;
    return tiles / threads;
  };
  while (threads > 1 && limit.strips > 1 && tiles_each() < 12) limit.strips /= 2;
  while (threads > 1 && limit.rows > 48 && tiles_each() < 4) limit.rows /= 2;
  return limit;
}

// The part of a product that one tile covers.
struct Part {
  const Product* product = nullptr;
  int first_row = 0;
  int rows = 0;
  int first_col = 0;
  StripMatrix weight;
};

// The tiles of all the products, in one numbering.
class Parts {
 public:
  Parts(std::span<const Product> products, int threads)
      : products_(products), limit_(choose_limit(products, threads)) {
    firsts_.reserve(products.size() + 1);
    firsts_.push_back(0);
    for (const Product& product : products) firsts_.push_back(firsts_.back() + Tiling(product, limit_).tiles);
  }

  int count() const { return firsts_.back(); }

  Part at(int tile) const {
    const size_t which = std::ranges::upper_bound(firsts_, tile) - firsts_.begin() - 1;
    const Product& product = products_[which];
    const Tiling tiling(product, limit_);
    const int across = (tile - firsts_[which]) / tiling.row_parts;
    const int64_t down = (tile - firsts_[which]) % tiling.row_parts;
    const auto first_row = static_cast<int>(product.rows * down / tiling.row_parts);
    const auto end_row = static_cast<int>(product.rows * (down + 1) / tiling.row_parts);
    const int first_col = across * tiling.strips_each * kStripRows;
    const int cols = std::min(tiling.strips_each * kStripRows, product.weight.shape.rows - first_col);
    return {&product, first_row, end_row - first_row, first_col, product.weight.slice_rows(first_col, cols)};
  }

 private:
  std::span<const Product> products_;
  TileLimit limit_;
  std::vector<int> firsts_;
};

void run_tile(const Kernels& kernels, const Part& part, const StripMatrix& next, TileWorkspace& workspace) {
  const Product& product = *part.product;
  const int cols = part.weight.shape.rows;
  Tile tile;
  tile.weight = part.weight;
  tile.next = next;
  tile.rows = part.rows;
  tile.quantized = product.input.quantized() && product.input.codes.dtype == product.weight.shape.dtype;
  for (int r = 0; r < part.rows; ++r) {
    const int row =
        product.input_rows != nullptr ? product.input_rows[part.first_row + r] : part.first_row + r;
    tile.inputs[r] = (tile.quantized ? product.input.codes : product.input.values).row(row);
    if (tile.quantized) tile.input_scales[r] = product.input.scales.row<float>(row);
  }
  kernels.multiply(tile, workspace);

  for (int r = 0; r < part.rows; ++r) {
    const int row = product.out_rows != nullptr ? product.out_rows[part.first_row + r] : part.first_row + r;
    for (int c = 0; product.bias != nullptr && c < cols; ++c)
      workspace.sums[r][c] += product.bias[part.first_col + c];
    if (product.gating != nullptr) {
      kernels.activate(*product.gating, workspace.sums[r], cols / kStripRows,
                       product.out.row<uint16_t>(row) + part.first_col / 2);
    } else if (product.out.dtype == DType::kF32) {
      std::copy_n(workspace.sums[r], cols, product.out.row<float>(row) + part.first_col);
    } else {
      kernels.narrow(workspace.sums[r], cols, 1.0F, product.out.row<uint16_t>(row) + part.first_col);
    }
  }
}

struct LinearScratch {
  TileWorkspace* workspaces;
  Operand int8_input;

  LinearScratch(Arena& arena, int threads, const WeightShape& shape, int rows)
      : workspaces(arena.take<TileWorkspace>(threads)) {
    if (shape.dtype == DType::kInt8) int8_input = take_int8_operand(arena, rows, shape.cols);
  }
};

}  // namespace

Operand take_int8_operand(Arena& arena, int rows, int cols) {
  return {.codes = arena.take_matrix(DType::kInt8, rows, cols),
          .scales = arena.take_matrix(DType::kF32, rows, Int8Row::kSize)};
}

void quantize_int8(const Context& context, const Matrix& values, const int32_t* rows, const Operand& out) {
  context.pool.for_each_row(out.codes.rows, out.codes.cols, [&](int r) {
    context.kernels.quantize_int8(values.row<uint16_t>(rows != nullptr ? rows[r] : r), out.codes.cols,
                                  out.codes.row<int8_t>(r), out.scales.row<float>(r));
  });
}

void run_products(const Context& context, std::span<const Product> products, TileWorkspace* workspaces) {
  const int threads = context.pool.threads();
  const Parts parts(products, threads);
  // A task is a run of tiles, so that each can prefetch the next. Runs shorten to one towards the end.
  std::vector<int> starts = {0};
  while (starts.back() < parts.count()) {
    starts.push_back(starts.back() + std::clamp((parts.count() - starts.back()) / (3 * threads), 1, 16));
  }
  context.pool.run(static_cast<int>(starts.size()) - 1, [&](int task, int thread) {
    Part part = parts.at(starts[task]);
    for (int next = starts[task] + 1; part.product != nullptr; ++next) {
      const Part following = next < starts[task + 1] ? parts.at(next) : Part{};
      run_tile(context.kernels, part, following.weight, workspaces[thread]);
      part = following;
    }
  });
}

size_t linear_scratch_bytes(int threads, const WeightShape& shape, int rows) {
  return scratch_bytes_of<LinearScratch>(threads, shape, rows);
}

void linear(const Context& context, const LinearArgs& args) {
  Arena arena(args.scratch);
  const LinearScratch scratch(arena, context.pool.threads(), args.weight->shape, args.out.rows);
  const bool int8 = args.weight->shape.dtype == DType::kInt8;
  if (int8) quantize_int8(context, args.input.values, nullptr, scratch.int8_input);
  const Product product{.weight = static_cast<const MatrixWeights&>(*args.weight).matrix,
                        .input = int8 ? scratch.int8_input : args.input,
                        .out = args.out,
                        .rows = args.out.rows};
  run_products(context, {&product, 1}, scratch.workspaces);
}

}  // namespace baleen::cpu
