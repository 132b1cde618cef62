#pragma once

// Causal attention over a paged cache. An operation rotates its rows, stores all of them in the cache, and
// only then attends, so a row may read a page that another request fills in the same step. Keys are read from
// the cache, in its precision, the newest too. Cache entries past a row's own position may hold anything,
// NaNs included.
//
// A row's result depends on its role, its position and the cached values, and on nothing else: not on the
// other rows, on where its prompt was cut, on the page size or on the limits.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "core/layout.h"
#include "ops/dense.h"

namespace baleen {

// Consecutive prompt tokens of one request.
struct PromptSegment {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t first_position = 0;
  int32_t first_page = 0;  // index into RowLayout::pages
};

// A request has pages in one pool for all its tokens, and in one more for each length of window.
inline constexpr int kMaxPools = 4;

// Which token each row is. Rows [0, generated_rows) have the generated role and stand each for itself, though
// several may belong to one request; the rest are covered, in order, by the segments. Position p of row r is
// in page pages[first_pages[r] + p / page_size], at p % page_size.
//
// Only generated rows can be padding, marked by a negative position: they store nothing and their output is
// zero. A step without segments may be captured, so its launches depend on nothing but `generated_rows`.
struct RowLayout {
  int generated_rows = 0;
  const int32_t* positions = nullptr;    // [rows]
  const int32_t* first_pages = nullptr;  // [rows]
  const PageId* pages = nullptr;
  const PromptSegment* segments = nullptr;       // [host_segments.size()]
  std::span<const PromptSegment> host_segments;  // the same in host memory, valid during the call

  // Some of the rows, each standing for itself.
  RowLayout singly(Range rows) const {
    return {rows.count, positions + rows.first, first_pages + rows.first, pages};
  }
};

// An FP8 cache takes a token's values as a plain one would, rounded to the activation dtype. Each run of 64
// channels then has
//   scale = the least power of two, from 2^-64 up, that is at least max |value| / 448
//   code  = to_fp8(value / scale)
// and attention reads code * scale, which BF16 holds exactly. A run with a value that is not finite reads as
// NaNs.
inline constexpr int kCacheGroup = 64;
inline constexpr float kSmallestCacheScale = 0x1p-64F;

// What a token of `width` channels takes in a cache. In FP8 its scales are a byte each, in whole 16 bytes.
constexpr size_t cache_token_bytes(DType dtype, int width) {
  return size_of(dtype) * width + (dtype == DType::kFp8 ? round_up(ceil_div(width, kCacheGroup), 16) : 0);
}

// One layer's share of a pool. A page's bytes are contiguous, and their order is the back end's own.
//
// Where an entry stands for several tokens it lies in the page of the last, which is the first to see it. So
// a page's contents never depend on a later token.
struct PagedCache {
  void* data = nullptr;  // aligned to 64 bytes
  int page_size = 0;     // in tokens: 1 to 256, not only powers of two
  int page_count = 0;
  bool fp8 = false;          // or else the activation dtype
  int tokens_per_entry = 1;  // a power of two

  constexpr int page_entries() const { return ceil_div(page_size, tokens_per_entry); }
};

// Which of the entries that it can see a row attends to: all, or the latest, or those chosen for it. The
// pages of the others may be gone.
struct KeyChoice {
  int window = 0;
  int kept = 0;
  const int32_t* chosen = nullptr;  // [rows, kept]; not read for a row that sees no more than `kept`

  constexpr bool all() const { return window == 0 && kept == 0; }
  constexpr KeyChoice from_row(int row) const { return {window, kept, chosen + int64_t{row} * kept}; }
};

// A row's keys, numbered from zero.
struct KeyList {
  KeyChoice choice;
  int shift = 0;  // from tokens to entries

  static constexpr KeyList of(const PagedCache& cache, const KeyChoice& choice = {}) {
    return {choice, std::countr_zero(static_cast<unsigned>(cache.tokens_per_entry))};
  }
  constexpr int visible(int position) const { return position < 0 ? 0 : (position + 1) >> shift; }
  constexpr int count(int position) const {
    return choice.all() ? visible(position) : std::min(visible(position), choice.window + choice.kept);
  }
  // The position at which a key was stored.
  constexpr int stored_at(int row, int position, int key) const {
    if (const int others = visible(position) - count(position); others > 0)
      key = choice.kept > 0 ? choice.chosen[int64_t{row} * choice.kept + key] : others + key;
    return ((key + 1) << shift) - 1;
  }
};

// Some of a page's bytes, by key head. Head h has `bytes` at offset + i * stride + h * bytes, for each i
// below `repeats`. Pages of different numbers of heads have stripes that differ only in offset and stride.
struct HeadStripe {
  size_t offset = 0;
  size_t bytes = 0;
  int repeats = 1;
  size_t stride = 0;
};

// Pair i turns by the F32 product position * frequencies[i]. Cosine and sine are multiplied by `magnitude`.
struct Rotary {
  const float* frequencies = nullptr;
  float magnitude = 1.0F;
};

// What bounds a step, and so an operation's scratch. The context length is deliberately not among these.
struct StepLimits {
  int rows = 0;
  int generated_rows = 0;
  int segments = 0;
  bool chosen_keys = false;  // calls may have a KeyChoice
};

// Multi-head latent attention. Every published model has these sizes.
struct LatentShape {
  static constexpr int kLatent = 512;
  static constexpr int kRotary = 64;
  static constexpr int kUnrotated = 128;
  static constexpr int kValue = 128;

  int heads = 0;               // 1 to 128
  DType dtype = DType::kBf16;  // of kv_b_proj: a float type or FP8, and never multiplied with FP8 activations

  static constexpr int cache_width() { return kLatent + kRotary; }
  // kv_b_proj: for each head, 128 key rows and then 128 value rows.
  WeightShape up_projection() const { return {dtype, heads * (kUnrotated + kValue), kLatent}; }
};

struct PackedLatent : Packed {
  LatentShape shape;
};

// The cache takes the RMS-normalised latent and the rotated shared key. Rotation pairs adjacent channels. A
// back end may use the absorbed form for one role and the expanded form for the other.
struct LatentAttentionArgs {
  Matrix queries;  // activation [rows, heads * 192]: for each head 128 unrotated channels, then 64; may be
                   // overwritten
  Matrix latents;  // activation [rows, 576]: the latent before its norm, then the key before rotation
  const float* norm_weight = nullptr;  // [512]
  float norm_eps = 0.0F;
  const PackedLatent* weights = nullptr;
  Rotary rotary;  // 32 pairs
  float softmax_scale = 0.0F;
  RowLayout layout;
  PagedCache cache;
  Matrix out;  // activation [rows, heads * 128]
  Scratch scratch;
  KeyChoice keys;
};

// Grouped-query attention: query head h uses key head h / (heads / kv_heads).
struct GroupedShape {
  static constexpr std::array kHeadSizes = {64, 128};

  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;

  int cache_width() const { return 2 * kv_heads * head_size; }
};

// Rotation covers the whole head, and pairs channel i with i + head_size / 2.
struct GroupedAttentionArgs {
  GroupedShape shape;
  Matrix queries;  // activation [rows, heads * head_size]; may be overwritten
  Matrix keys;     // activation [rows, kv_heads * head_size]
  Matrix values;   // likewise
  Rotary rotary;   // head_size / 2 pairs
  float softmax_scale = 0.0F;
  RowLayout layout;
  PagedCache cache;
  Matrix out;  // activation [rows, heads * head_size]
  Scratch scratch;
  int window = 0;  // as KeyChoice has it
  const float* sinks =
      nullptr;  // [heads], or null: one more logit in the softmax, unscaled and without a value
};

}  // namespace baleen
