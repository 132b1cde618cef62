#pragma once

// Attention for rows that each read keys of their own: generated rows, and prompt rows that see only some
// keys. A row's keys are cut into splits, which blocks attend to independently. The kernel that follows
// merges their results (merge.cuh).

#include <algorithm>
#include <cstddef>
#include <vector>

#include "backend/cuda/attention/views.h"
#include "backend/cuda/runtime/queue.h"

namespace baleen::cuda::attention {

#ifdef __CUDACC__
__device__ __forceinline__ int count_tiles(int keys) { return (keys + kDecodeKeys - 1) / kDecodeKeys; }
__device__ __forceinline__ int count_splits(const Splitting& splitting, int keys) {
  const int tiles = count_tiles(keys);
  // The offset keeps an exact square from being rounded up.
  const float square = splitting.density * static_cast<float>(tiles) - 0.125F;
  const int by_length = (tiles + (1 << splitting.length_bits) - 1) >> splitting.length_bits;
  const int most = min(splitting.max_splits, max(splitting.few_splits, by_length));
  return min(__float2int_ru(square * rsqrtf(fabsf(square))), min(tiles, most));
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

// Up to kDecodeRows consecutive rows of one role.
struct DecodeRows {
  int first = 0;
  int count = 0;
  bool generated = true;
  const int32_t* positions = nullptr;  // of row `first` on
  const int32_t* first_pages = nullptr;
  KeyList keys;
  int fewest_keys = 0;  // a row with fewer is left out, as padding is

  static DecodeRows of(const RowLayout& layout, const KeyList& keys, Range rows) {
    return {rows.first,
            rows.count,
            rows.first < layout.generated_rows,
            layout.positions + rows.first,
            layout.first_pages + rows.first,
            {keys.choice.from_row(rows.first), keys.shift}};
  }
  constexpr int count_keys(int position) const {
    return keys.count(position) < fewest_keys ? 0 : keys.count(position);
  }
  Partials partials_in(const Scratch& scratch, const PartialsShape& shape) const {
    return Partials::in(scratch, generated ? shape : shape.unsplit(), count);
  }
};

// The rows from `first` until `end`.
inline std::vector<Range> cut_into_launches(const RowLayout& layout, int end, int first = 0) {
  std::vector<Range> launches;
  for (; first < end; first += launches.back().count) {
    const int last = first < layout.generated_rows ? layout.generated_rows : end;
    launches.push_back({first, std::min(last - first, int{kDecodeRows})});
  }
  return launches;
}

// Decoding and merging read the layout and the chosen keys before they wait for earlier kernels. So the
// kernel that stores the step's rows must not let them start until its own wait is over.
struct DecodeArgs {
  DecodeRows rows;
  Rows queries;  // from `rows.first` on, rotated; a head is as wide as a key
  Cache cache;
  int kv_heads = 1;
  float scale = 0.0F;  // from base2_scale
  Partials partials;   // numbered from `rows.first`
};

// For latent and compressed entries. The two round differently, so the choice between them may depend on
// nothing but the number of heads.
void decode_latent_narrow(Queue& queue, const DecodeArgs& args);
void decode_latent_wide(Queue& queue, const DecodeArgs& args);
// The second gives the bits of the wide kernel, and is faster, where the first is true.
bool lies_in_boxes(const DecodeArgs& args);
void decode_latent_boxes(Queue& queue, const DecodeArgs& args);
inline void decode_latent(Queue& queue, const DecodeArgs& args) {
  (is_wide(args.partials.heads) ? decode_latent_wide : decode_latent_narrow)(queue, args);
}
void decode_grouped(Queue& queue, const DecodeArgs& args);

}  // namespace baleen::cuda::attention
