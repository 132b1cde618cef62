#pragma once

// The memory that products take on a GPU, and how they divide their scratch. Plain C++: plans are also made
// where there is no CUDA.

#include <cstddef>
#include <cstdint>

#include "backend/cuda/products/weights.h"
#include "ops/arena.h"
#include "ops/moe.h"

namespace baleen::cuda {

size_t packed_bytes(const WeightShape& shape);
size_t packed_bytes(const MlpShape& shape);

size_t linear_scratch_bytes(const WeightShape& shape, int rows);
size_t mlp_scratch_bytes(const MlpShape& shape, int rows);
size_t experts_scratch_bytes(const MlpShape& shape, int rows, int picks_per_row);

// Layouts that are not yet at any address.
TiledWeights lay_out(const WeightShape& shape);
TiledWeights lay_out_gate_up(const MlpShape& shape);
TiledWeights lay_out_down(const MlpShape& shape);

// One allocation holds the panels, and then any scales or biases that are not in them.
size_t tile_bytes(const TiledWeights& weights);
size_t storage_bytes(const TiledWeights& weights);

// Consecutive rows that meet one weight.
struct alignas(16) RowTile {
  int weight = 0;
  int first = 0;
  int rows = 0;
};

// Picks in the order of their experts. A slot is a place in that order.
struct Slots {
  RowTile* tiles = nullptr;
  int32_t* used = nullptr;   // how many slots the picks have filled, from the first on
  int32_t* rows = nullptr;   // [*used]: the input row
  int32_t* picks = nullptr;  // [*used]: the index of the pick
};

// Here an Operand has the codes that its weights meet: FP8, or int8 with one scale a row.
struct MlpScratch {
  Operand input;  // only the codes that int8 weights need
  Operand inner;
};

struct ExpertsScratch {
  Slots slots;
  Operand sorted;  // the input by slot, as the copy engine cannot gather
  Operand inner;
};

// `quantized` says whether the input comes with FP8 codes.
Operand carve_linear(Arena& arena, const WeightShape& shape, int rows);
MlpScratch carve_mlp(Arena& arena, const MlpShape& shape, int rows, bool quantized);
ExpertsScratch carve_experts(Arena& arena, const MlpShape& shape, int slots, bool quantized);

// Throws if more has been carved from `scratch` than it has.
void check_fit(const char* operation, const Arena& arena, Scratch scratch);

}  // namespace baleen::cuda
