#pragma once

// Attention for generated rows. A row's keys are cut into splits, which blocks attend to independently. The
// kernel that follows merges their results (merge.cuh).

#include <algorithm>
#include <cstddef>

#include "backend/cuda/attention/views.h"
#include "backend/cuda/runtime/queue.h"

namespace baleen::cuda::attention {

#ifdef __CUDACC__
// Both are zero for padding.
__device__ __forceinline__ int count_tiles(int position) {
  return position < 0 ? 0 : position / kDecodeKeys + 1;
}
__device__ __forceinline__ int count_splits(const Splitting& splitting, int position) {
  const int tiles = count_tiles(position);
  // The offset keeps an exact square from being rounded up.
  const float square = splitting.density * static_cast<float>(tiles) - 0.125F;
  return min(__float2int_ru(square * rsqrtf(fabsf(square))), min(tiles, splitting.max_splits));
}
#endif

// For each row, head and split: the weighted mean of the values, and the base-2 logarithm of the weights'
// sum.
struct Partials : PartialsShape {
  Bf16* means = nullptr;
  float* log_totals = nullptr;

  static Partials in(const Scratch& scratch, const PartialsShape& shape, int rows) {
    require_scratch(scratch, shape.bytes(rows));
    auto* first = reinterpret_cast<Bf16*>(scratch.data());
    return {shape, first, reinterpret_cast<float*>(first + shape.slots(rows) * shape.width)};
  }
  constexpr Bf16* mean(int slot) const { return means + static_cast<int64_t>(slot) * width; }
};

// Up to kDecodeRows consecutive generated rows.
struct DecodeRows {
  int first = 0;
  int count = 0;
  const int32_t* positions = nullptr;  // of row `first` on
  const int32_t* first_pages = nullptr;

  static DecodeRows from(const RowLayout& layout, int first) {
    return {first, std::min(layout.generated_rows - first, int{kDecodeRows}), layout.positions + first,
            layout.first_pages + first};
  }
};

// Decoding and merging read the layout before they wait for earlier kernels. So the kernel that stores the
// step's rows must not let them start until its own wait is over.
struct DecodeArgs {
  DecodeRows rows;
  Rows queries;  // of the whole step, rotated; a head is as wide as a key
  Cache cache;
  int kv_heads = 1;
  float scale = 0.0F;  // from base2_scale
  Partials partials;   // numbered from `rows.first`
};

// These two round differently, so the choice between them may depend on nothing but the number of heads.
void decode_latent_narrow(Queue& queue, const DecodeArgs& args);
void decode_latent_wide(Queue& queue, const DecodeArgs& args);
void decode_grouped(Queue& queue, const DecodeArgs& args);

}  // namespace baleen::cuda::attention
