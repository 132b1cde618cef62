#pragma once

// The memory that attention takes on a GPU, and how it divides its scratch. Plain C++: plans are also made
// where there is no CUDA.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "ops/sparse_attention.h"

namespace baleen::cuda {

size_t packed_bytes(const LatentShape& shape);

size_t attention_scratch_bytes(const LatentShape& shape, const StepLimits& limits);
size_t attention_scratch_bytes(const GroupedShape& shape, const StepLimits& limits);
size_t attention_scratch_bytes(const CompressedShape& shape, const StepLimits& limits);
size_t attention_scratch_bytes(const IndexerShape& shape, const StepLimits& limits);

namespace attention {

using Bf16 = uint16_t;

inline constexpr int kDecodeKeys = 64;    // in a tile
inline constexpr int kDecodeRows = 128;   // at most, in one launch; this bounds the scratch
inline constexpr int kMaxSplits = 32;     // one for each lane of the warp that merges them
inline constexpr int kPrefillRows = 128;  // in a block
inline constexpr int kPrefillKeys = 128;  // in a tile, which starts at a multiple of this position

// Where a row's keys are cut, which depends on its position and the model's shape alone. Short splits spread
// a lone row over the device, and long ones spare a large batch the traffic of partial results. To serve
// both, a row has sqrt(density * tiles) splits, rounded up, and they share its tiles evenly.
struct Splitting {
  float density = 1.0F;  // lower where a partial result is dear next to a tile of keys
  int max_splits = kMaxSplits;
  int few_splits = 2;  // past these, there is at most one for each 2^length_bits tiles
  int length_bits = 0;
};

// Decoding leaves a partial result in a slot for each row, head and split: `width` BF16 values and a float.
struct PartialsShape {
  Splitting splitting;
  int heads = 0;
  int width = 0;

  constexpr int slot(int row, int head, int split) const {
    return (row * heads + head) * splitting.max_splits + split;
  }
  // Prompt rows are many, and fill the device as they are.
  PartialsShape unsplit() const { return {{.max_splits = 1}, heads, width}; }
  size_t slots(int rows) const { return slot(std::min(rows, int{kDecodeRows}), 0, 0); }
  size_t bytes(int rows) const { return slots(rows) * (width * sizeof(Bf16) + sizeof(float)); }
};

// A thread's exact state for one prompt row and head, kept from one window to the next. Four threads share a
// row.
struct alignas(16) Carried {
  static constexpr int kPerHead = 4;

  float sums[LatentShape::kValue / kPerHead];
  float largest;
  float lane_total;
};

// For prompt rows the scratch holds the carried state and then a window, which has a slot for each key: its
// cache entries in BF16, and what they are expanded to.
struct WindowShape {
  int heads = 0;
  int entry_width = 0;
  int expanded_width = 0;

  size_t carried_bytes(int prompt_rows) const;
  size_t slot_bytes() const { return sizeof(Bf16) * (entry_width + expanded_width); }
  int slots_within(size_t bytes) const;  // whole tiles
  size_t bytes(const StepLimits& limits) const;
};

void require_supported(const LatentShape& shape);
bool is_wide(int heads);  // which kernel decodes so many to one latent

PartialsShape partials_of(const LatentShape& shape);
PartialsShape partials_of(const GroupedShape& shape);
PartialsShape partials_of(const CompressedShape& shape);

WindowShape window_of(const LatentShape& shape);
WindowShape window_of(const GroupedShape& shape);  // only an FP8 cache goes through it

// In the absorbed form, latent attention's scratch holds the queries and then the partial results.
size_t absorbed_bytes(const LatentShape& shape, int rows);
// Compressed attention's holds the results of the recent keys, which are not split, and then of the pooled.
size_t recent_bytes(const CompressedShape& shape, int rows);

}  // namespace attention
}  // namespace baleen::cuda
