#pragma once

// The vector code, compiled once for each instruction set. A kernel runs on one thread and knows nothing of
// how work is shared. BF16 values travel as uint16_t. Unless it says otherwise, a length is a multiple of 32.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "backend/cpu/strips.h"
#include "core/gating.h"
#include "ops/attention.h"
#include "ops/sampling.h"

namespace baleen::cpu {

// Rows of inputs and of sums are an odd number of cache lines apart, which spreads them over a cache's sets.
inline constexpr int kInputPitchBytes = (kMaxBlockDepth + 16) * sizeof(float);
inline constexpr int kTileRows = 192;
inline constexpr int kTileStrips = 4;
inline constexpr int kMaxRegisterRows = 12;

// What goes with a row of int8 codes, as F32: their scale, and their sum, which F32 holds exactly.
struct Int8Row {
  enum : uint8_t { kScale, kSum, kSize };
};

// Some rows of input times at most kTileStrips strips. Each block of the weight, or each group of a 4-bit
// one, is summed from zero in order of column, and those sums are added in order. So the bits of a sum do not
// depend on the tile it is in.
struct Tile {
  StripMatrix weight;
  StripMatrix next;  // of the same dtype and width, which this thread will read next; or without data
  int rows = 0;
  bool quantized = false;  // the inputs are codes of the weight's dtype, with scales; int8 weights need that
  const void* inputs[kTileRows];
  const float* input_scales[kTileRows];
};

struct alignas(64) TileWorkspace {
  float sums[kTileRows][kTileStrips * kStripRows + 16];  // the result
  std::byte inputs[kTileRows][kInputPitchBytes];
  float panel[kMaxBlockDepth * kHalfStrip];
  float panel_scales[kMaxBlockDepth / kNibbleGroup][kHalfStrip];
};

struct HeadSizes {
  int key = 0;
  int value = 0;
};
inline constexpr HeadSizes kMaxHeadSizes{LatentShape::cache_width(), LatentShape::kLatent};

// Blocks start at multiples of this, wherever pages do.
inline constexpr int kKeyBlock = 128;

struct KeyBlock {
  int first_position = 0;
  int count = 0;
  const uint16_t* keys[kKeyBlock];
  const uint16_t* values[kKeyBlock];
};

// The cache entries of a block that have yet to be prefetched. The processor cannot foresee where pages are.
class Upcoming {
 public:
  Upcoming(const KeyBlock& block, int entry_width)
      : next_(block.keys), end_(block.keys + block.count), entry_width_(entry_width) {}

  // Adjacent entries of about this size in all: at least one, while there are any.
  std::span<const uint16_t> take(size_t bytes) {
    if (next_ == end_) return {};
    const uint16_t* first = *next_++;
    size_t size = entry_width_;
    for (; next_ != end_ && *next_ == first + size && size * sizeof(uint16_t) < bytes; ++next_)
      size += entry_width_;
    return {first, size};
  }

  void prefetch(int entries) {
    for (; entries > 0 && next_ != end_; --entries, ++next_) {
      for (int at = 0; at < entry_width_; at += 32) __builtin_prefetch(*next_ + at, 0, 2);
    }
  }

 private:
  const uint16_t* const* next_;
  const uint16_t* const* end_;
  int entry_width_;
};

// Queries that share their keys: `count` of them from the `first`, counting by row and within a row by head.
struct Queries {
  Matrix rows;  // BF16 [tokens, heads * sizes.key]
  HeadSizes sizes;
  int heads = 0;
  int first = 0;
  int count = 0;
  int first_position = 0;  // of the first row
  float softmax_scale = 0.0F;

  int position(int i) const { return first_position + (first + i) / heads; }
  const uint16_t* channels(int i) const {
    return rows.row<uint16_t>((first + i) / heads) + (first + i) % heads * sizes.key;
  }
};

// With scores in base 2: the largest so far, and the sum of 2^(score - largest).
struct Softmax {
  float largest = -INFINITY;
  float total = 0.0F;
};

// What queries have gathered from the keys so far. An output is its sums divided by its total.
struct Partial {
  float* sums = nullptr;  // [queries, value_size]
  Softmax* softmax = nullptr;
  int value_size = 0;

  Partial from(size_t query) const { return {sums + query * value_size, softmax + query, value_size}; }
  void reset(size_t queries) const {
    std::fill_n(sums, queries * value_size, 0.0F);
    std::fill_n(softmax, queries, Softmax{});
  }
};

struct alignas(64) AttentionWorkspace {
  uint16_t keys[kKeyBlock * kMaxHeadSizes.key];
  uint16_t values[kKeyBlock * kMaxHeadSizes.value];
  std::byte inputs[kMaxRegisterRows][kInputPitchBytes];
  float scores[kMaxRegisterRows][kKeyBlock];
};

// The rotation of one position.
struct Turn {
  int pairs = 0;
  float cos[64];
  float sin[64];
};

struct CombineTerm {
  const uint16_t* values;
  float weight;
  bool ends_group;
};

struct Kernels {
  const char* name;
  PanelOrder panels;

  void (*multiply)(const Tile& tile, TileWorkspace& workspace);
  // From the sums of so many gate_up strips.
  void (*activate)(const Gating& gating, const float* sums, int strips, uint16_t* out);
  // As Operand describes. `about` is an Int8Row, whose scale is NaN if a value is not finite.
  void (*quantize_int8)(const uint16_t* x, int size, int8_t* codes, float* about);
  void (*narrow)(const float* x, int any_size, float factor, uint16_t* out);

  void (*add)(const uint16_t* addend, int size, float factor, float* x);
  void (*norm_f32)(const float* x, int size, const float* weight, float eps, uint16_t* out);
  void (*norm_bf16)(const uint16_t* x, int size, const float* weight, float eps, uint16_t* out);
  void (*combine)(std::span<const CombineTerm> terms, const uint16_t* shared, int size, uint16_t* out);

  // For rows between ranks, as host::Machine describes.
  uint64_t (*checksum)(const uint32_t* record, int any_words);
  void (*sum_f32)(std::span<const void* const> rows, int any_size, void* out);
  void (*sum_bf16)(std::span<const void* const> rows, int any_size, void* out);

  // `out` may be `x`.
  void (*rotate_adjacent)(const uint16_t* x, const Turn& turn, uint16_t* out);
  void (*rotate_halves)(const uint16_t* x, const Turn& turn, uint16_t* out);
  // From `width` FP8 codes, which the scales of their runs follow.
  void (*widen_entry)(const uint8_t* entry, int width, uint16_t* out);
  // Each query takes in the keys that are not past its position. It must see some key of its first block.
  // Meanwhile it prefetches the `next` block.
  void (*attend)(const Queries& queries, const KeyBlock& block, Upcoming next, const Partial& partial,
                 AttentionWorkspace& workspace);
  // The same with other bits, for queries that see the whole block. It is faster for a few with small heads.
  void (*attend_directly)(const Queries& queries, const KeyBlock& block, Upcoming next,
                          const Partial& partial, AttentionWorkspace& workspace);
  // The bits of the first, for heads of one row that see the whole block, where each value begins its key.
  void (*attend_latents)(const Queries& queries, const KeyBlock& block, Upcoming next, const Partial& partial,
                         AttentionWorkspace& workspace);
  // The indexer's score of each key, for the heads of one row. `out` has room for a whole block.
  void (*index_keys)(const Queries& queries, const float* weights, const KeyBlock& block, Upcoming next,
                     float* out, AttentionWorkspace& workspace);
  // For one query.
  void (*merge)(const Partial& later, const Partial& whole);

  // These take any size.
  float (*scale_logits)(float* x, int size, float factor);  // the largest, or NaN if one is not finite
  float (*largest)(const float* x, int size);
  void (*penalize)(float* x, int size, const uint32_t* counts, const SampleRow& row);
  // out = exp((x - largest) / temperature). Returns their sum.
  double (*exponentiate)(const float* x, int size, float largest, float temperature, float* out);
  int (*find_at_least)(const float* x, int from, int size, float bar);  // `size` if there is none
  int (*count_at_least)(const float* x, int size, float bar);

  // For the ceilings. The second returns its floating-point operations.
  void (*read_memory)(const std::byte* data, size_t bytes, int streams, bool prefetch);
  uint64_t (*multiply_registers)(int rounds, bool dot);
};

// Those that this processor runs, fastest first. There is always one.
std::vector<const Kernels*> supported_kernels();

}  // namespace baleen::cpu
