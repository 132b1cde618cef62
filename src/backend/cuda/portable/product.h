#pragma once

// out = input * weights^T, for one weight or for a group of experts.
//
// Every output is one chain of matrix instructions over ascending K, so no tiling can change a bit.

#include <cstdint>

#include "backend/cuda/runtime/queue.h"
#include "backend/cuda/sizes/products.h"

namespace baleen::cuda::portable {

// What a block takes, in rows of the input by rows of the weights.
enum class Tile : uint8_t {
  kThin,    // 16 by 16, so that a small weight still spreads over the GPU
  kNarrow,  // 16 by 64
  kSquare,  // 64 by 64
  kWide,    // 128 by 256, or by 128 where the weights need more registers
};

constexpr int rows_of(Tile tile) { return tile == Tile::kWide ? 128 : tile == Tile::kSquare ? 64 : 16; }
constexpr int bands_of(Tile tile, DType weights) {
  if (tile != Tile::kWide) return tile == Tile::kThin ? 1 : kPanelBands;
  return weights == DType::kBf16 || in_strips(weights) ? 16 : 8;
}
// Down one weight, with the zeros that fill up a last panel of tiles.
constexpr int bands_of(const TiledWeights& weights) {
  return in_strips(weights.shape.dtype) ? weights.bands : weights.panels * kPanelBands;
}

struct Product {
  TiledWeights weights;
  Matrix input;   // BF16, or codes; a single row serves every tile
  Matrix scales;  // of codes
  Matrix out;     // BF16 or F32
  Gating gating;  // of gated weights

  Tile tile = Tile::kThin;
  int tile_rows = 0;     // the most in one, up to rows_of(tile)
  int tile_count = 0;    // for experts, an upper bound
  int likely_tiles = 0;  // that get blocks of their own

  // Experts have one of these: a list of tiles, of which the unused come last and are empty; or picks that
  // each make a tile of one row.
  const RowTile* tiles = nullptr;
  const ExpertId* picks = nullptr;
  // An earlier product has waited for them, so weights can be fetched before this one waits.
  bool tiles_settled = false;

  const int32_t* input_rows = nullptr;   // where row i of the tiles comes from, if not from row i
  const int32_t* output_rows = nullptr;  // and where it goes
};

// The codes of `input` if the weights can use them, and otherwise its values. It has no tiles yet.
Product product_of(const TiledWeights& weights, const Operand& input, const Matrix& out);

// A block's stages take up to `shared_bytes`, or the least that they can.
void multiply(Queue& queue, const Product& product, size_t shared_bytes);

}  // namespace baleen::cuda::portable
