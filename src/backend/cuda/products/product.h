#pragma once

// out = input * weights^T, for one weight or for a group of experts. See docs/cuda-products.md.
//
// Every output is summed over ascending K in chains that the weight alone fixes, so nothing that is chosen
// for a number of rows can change a bit.

#include <algorithm>
#include <array>

#include "backend/cuda/runtime/queue.h"
#include "backend/cuda/sizes/products.h"

namespace baleen::cuda {

enum class Kernel {
  kNarrow,  // few rows: bound by reading the weights
  kWide,    // many rows: bound by the tensor cores
};

inline constexpr int kWidestFp8 = 128;

struct Tiling {
  Kernel kernel = Kernel::kNarrow;
  int tile_rows = 0;  // the most in one tile
  int tiles = 0;      // for experts, an upper bound
  int unlikely = 0;   // the last so many of them get no blocks of their own

  // For FP8 rows on the wide kernel.
  int width = kWidestFp8;  // rows of the weights that a block takes; or 32 or 64, for tiles of up to 128
  int cluster = 2;         // blocks that share a tile: 1, 2 or 4
  int sharers = 1;         // blocks, of this kernel or the next, that a multiprocessor's shared memory is for
  int resident = 1;        // of this kernel

  int parts = 1;  // of K, for BF16 weights on the narrow kernel. It is the one choice that changes bits
};

// What meets what. Rows are BF16, except that kFp8 and kInt8 take codes of those types.
enum class Arithmetic { kBf16, kFp8, kFp8Weights, kF16Weights, kF32Weights, kInt8, kInt4, kMxfp4 };

constexpr DType weights_of(Arithmetic arithmetic) {
  using enum DType;
  constexpr std::array kTypes = {kBf16, kFp8, kFp8, kF16, kF32, kInt8, kInt4, kMxfp4};
  return kTypes[static_cast<size_t>(arithmetic)];
}

inline constexpr int kMaxNarrowRows = 64;
inline constexpr int kParts = 8;
inline constexpr int kBoxRows = 32;    // that the wide kernel copies at a time
inline constexpr int kWidePanels = 4;  // of a cluster of the wide kernel

// The wide kernel's work grows in steps of this many rows.
constexpr int wide_row_unit(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kBf16 || in_strips(weights_of(arithmetic)) ? 32 : 64;
}

// Tiles of weights that pass through registers leave room for half as many sums.
constexpr int max_wide_rows(Arithmetic arithmetic) {
  using enum Arithmetic;
  return arithmetic == kFp8Weights || arithmetic == kF16Weights || arithmetic == kF32Weights ? 128 : 256;
}

// The least width of the narrow kernels that holds so many rows, or else their largest.
int narrow_tile_rows(int rows);

// For each of so many blocks on one multiprocessor. The system keeps 1 KiB for each.
constexpr int shared_bytes_for(int sharers) {
  return (static_cast<int>(kMaxSharedBytes) + 1024) / sharers - 1024;
}

struct Product {
  TiledWeights weights;
  Matrix input;   // BF16, or codes; a single row serves every tile
  Matrix scales;  // of codes
  Matrix out;     // BF16 or F32
  Gating gating;  // of gated weights
  Tiling tiling;

  // Experts have one of these: a list of tiles, of which the unused come last and are empty; or, on the
  // narrow kernel only, picks that each make a tile of one row.
  const RowTile* tiles = nullptr;
  const ExpertId* picks = nullptr;
  // They were complete before the previous kernel let this one start, so weights can be fetched early.
  bool tiles_settled = false;
  // The next kernel starts only when those before this one have ended. So does that after any product of
  // experts whose tiles had not settled.
  bool settles = false;

  // Where row i of the tiles comes from, if not from row i. Only for 4-bit weights on the narrow kernel.
  const int32_t* input_rows = nullptr;
  // Where row i of the input goes, if not to row i. Only for BF16 output.
  const int32_t* output_rows = nullptr;

  constexpr bool grouped() const { return tiles != nullptr || picks != nullptr; }
};

Arithmetic arithmetic_of(DType weights, DType input);
inline Arithmetic arithmetic_of(const Product& product) {
  return arithmetic_of(product.weights.shape.dtype, product.input.dtype);
}

// The codes of `input` if the weights can use them, and otherwise its values.
Product make_product(const TiledWeights& weights, const Operand& input, const Matrix& out);

Tiling dense_tiling(const Product& product, int sm_count);
// For at most `slots` picks among `experts`, and about `expected`.
Tiling grouped_tiling(Arithmetic arithmetic, int experts, int slots, int expected);
// Whether the first product of experts should take rows from where they lie, and not from a sorted copy.
bool gathers(const MlpShape& shape, const Tiling& tiling, int expected);
// How many picks a launch is sized for. Its blocks loop over any more.
constexpr int likely_slots(int slots, int expected) { return std::min(slots, 2 * expected); }

void multiply_dense(Queue& queue, Product product);
void multiply(Queue& queue, const Product& product);
void multiply_narrow(Queue& queue, const Product& product);
void multiply_narrow_strips(Queue& queue, const Product& product);
void multiply_wide(Queue& queue, const Product& product);
void multiply_wide_fp8(Queue& queue, const Product& product);

}  // namespace baleen::cuda
