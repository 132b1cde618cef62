#include "backend/cuda/sizes/products.h"

#include <algorithm>

#include "core/error.h"

namespace baleen::cuda {
namespace {

TiledWeights lay_out(const WeightShape& shape, int count, bool gated, bool biased = false) {
  TiledWeights weights = {.shape = shape, .count = count, .gated = gated, .biased = biased};
  weights.panels = ceil_div(shape.rows, weights.channels_per_panel());
  if (in_strips(shape.dtype)) {
    weights.bands = ceil_div(weights.halves() * shape.rows, kBandRows);
  } else {
    const int columns = round_up(shape.cols, step_columns(shape.dtype));
    weights.tiles_per_panel = static_cast<int>(stored_bytes(shape.dtype, columns) / kTileRowBytes);
  }
  return weights;
}

bool meets_codes(DType weights, bool quantized) {
  return weights == DType::kInt8 || (weights == DType::kFp8 && quantized);
}

Operand carve_codes(Arena& arena, DType weights, int rows, int cols) {
  return {.codes = arena.matrix(weights, rows, cols),
          .scales = arena.matrix(DType::kF32, rows, weights == DType::kFp8 ? ceil_div(cols, kFp8Block) : 1)};
}

// The gating's result.
Operand carve_inner(Arena& arena, const MlpShape& shape, int rows, bool quantized) {
  Operand inner =
      meets_codes(shape.dtype, quantized) ? carve_codes(arena, shape.dtype, rows, shape.width) : Operand{};
  inner.values = arena.matrix(DType::kBf16, rows, shape.width);
  return inner;
}

// What carve(arena, quantized) takes at most.
template <class Carve>
size_t most_bytes(Carve carve) {
  Arena plain;
  Arena quantized;
  carve(plain, false);
  carve(quantized, true);
  return std::max(plain.used_bytes(), quantized.used_bytes());
}

}  // namespace

TiledWeights lay_out(const WeightShape& shape) { return lay_out(shape, 1, false); }
TiledWeights lay_out_gate_up(const MlpShape& shape) {
  return lay_out({shape.dtype, shape.width, shape.hidden}, shape.count, true, shape.biased);
}
TiledWeights lay_out_down(const MlpShape& shape) {
  return lay_out({shape.dtype, shape.hidden, shape.width}, shape.count, false, shape.biased);
}

size_t tile_bytes(const TiledWeights& weights) {
  const DType dtype = weights.shape.dtype;
  const size_t each =
      in_strips(dtype) ? static_cast<size_t>(weights.bands) * weights.strips_per_panel() * band_bytes(dtype)
                       : static_cast<size_t>(weights.panels) * weights.tiles_per_panel * kTileBytes;
  return weights.count * each;
}
size_t storage_bytes(const TiledWeights& weights) {
  return round_up(tile_bytes(weights) + weights.count * weights.trailing_bytes(), Arena::kAlignment);
}

size_t packed_bytes(const WeightShape& shape) { return storage_bytes(lay_out(shape)); }
size_t packed_bytes(const MlpShape& shape) {
  return storage_bytes(lay_out_gate_up(shape)) + storage_bytes(lay_out_down(shape));
}

Operand carve_linear(Arena& arena, const WeightShape& shape, int rows) {
  return shape.dtype == DType::kInt8 ? carve_codes(arena, shape.dtype, rows, shape.cols) : Operand{};
}

MlpScratch carve_mlp(Arena& arena, const MlpShape& shape, int rows, bool quantized) {
  return {.input = carve_linear(arena, {shape.dtype, shape.width, shape.hidden}, rows),
          .inner = carve_inner(arena, shape, rows, quantized)};
}

ExpertsScratch carve_experts(Arena& arena, const MlpShape& shape, int slots, bool quantized) {
  return {.slots = {.tiles = arena.take<RowTile>(slots),  // an upper bound that grows with the rows
                    .used = arena.take<int32_t>(1),
                    .rows = arena.take<int32_t>(slots),
                    .picks = arena.take<int32_t>(slots)},
          .sorted = meets_codes(shape.dtype, quantized)
                        ? carve_codes(arena, shape.dtype, slots, shape.hidden)
                        : Operand{arena.matrix(DType::kBf16, slots, shape.hidden)},
          .inner = carve_inner(arena, shape, slots, quantized)};
}

void check_fit(const char* operation, const Arena& arena, Scratch scratch) {
  require(arena.used_bytes() <= scratch.size(), "{} needs {} bytes of scratch but got {}", operation,
          arena.used_bytes(), scratch.size());
}

size_t linear_scratch_bytes(const WeightShape& shape, int rows) {
  Arena arena;
  carve_linear(arena, shape, rows);
  return arena.used_bytes();
}

size_t mlp_scratch_bytes(const MlpShape& shape, int rows) {
  return most_bytes([&](Arena& arena, bool quantized) { carve_mlp(arena, shape, rows, quantized); });
}

size_t experts_scratch_bytes(const MlpShape& shape, int rows, int picks_per_row) {
  return most_bytes(
      [&](Arena& arena, bool quantized) { carve_experts(arena, shape, rows * picks_per_row, quantized); });
}

}  // namespace baleen::cuda
