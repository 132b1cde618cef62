#pragma once

// Which rows a block of a product works on.

#include "backend/cuda/products/product.h"
#include "backend/cuda/ptx/copy.cuh"
#include "backend/cuda/ptx/dependency.cuh"

namespace baleen::cuda {

// Every thread of a product begins here. After it tile_at() may be called, and weights read.
// A product that settles lets the next kernel start later, once it has waited.
__device__ __forceinline__ void await_tiles(const Product& product) {
  if (product.grouped() && !product.tiles_settled) wait_for_earlier_kernels();
  if (!product.settles) let_next_kernel_start();
}

// Each value loaded passes through `share`. The loads bypass L1, which may be stale for a kernel that has not
// yet waited.
template <class Share>
__device__ __forceinline__ RowTile load_tile(const Product& product, int index, Share share) {
  if (product.tiles != nullptr) {
    const int4 tile = __ldcv(reinterpret_cast<const int4*>(product.tiles + index));
    return {share(tile.x), share(tile.y), share(tile.z)};
  }
  if (product.picks != nullptr) {
    const int pick = share(__ldcv(reinterpret_cast<const int*>(product.picks + index)));
    if (pick == static_cast<int>(ExpertId::kNone)) return {};
    fault_if(pick < 0 || pick >= product.weights.count);
    return {pick, index, 1};
  }
  const int first = index * product.tiling.tile_rows;
  return {0, first, min(product.tiling.tile_rows, product.input.rows - first)};
}

// For a whole warp that wants one tile, and for a lane that wants its own.
__device__ __forceinline__ RowTile tile_at(const Product& product, int index) {
  return load_tile(product, index, [](int value) { return uniform(value); });
}
__device__ __forceinline__ RowTile lane_tile_at(const Product& product, int index) {
  return load_tile(product, index, [](int value) { return value; });
}

// Rows past the tile's end repeat its last.
__device__ __forceinline__ int output_row(const Product& product, const RowTile& tile, int row) {
  const int index = tile.first + min(row, tile.rows - 1);
  return product.output_rows != nullptr ? product.output_rows[index] : index;
}

// Weights that one tile alone reads should not push activations out of L2.
__device__ __forceinline__ Reuse weight_reuse(const Product& product) {
  return product.grouped() || product.tiling.tiles == 1 ? Reuse::kOnce : Reuse::kNormal;
}

}  // namespace baleen::cuda
