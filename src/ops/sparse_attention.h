#pragma once

// The parts of attention that reads only some keys, or keys that pool several tokens. What attention.h says
// of rows, roles and caches holds here too, except that storing and reading are separate calls.

#include <cstdint>

#include "ops/attention.h"

namespace baleen {

// Each head of each row is normalised, rotated and rounded, in F32, and then narrowed once.
//
// With a cache there is one head, and it is stored at the row's position. Where an entry stands for several
// tokens, only the row of the last takes part, and it is rotated for the position of the first. Without a
// cache the heads are replaced, and those of padding may become anything.
struct HeadsArgs {
  static constexpr int kRotary = 64;

  enum class Norm : uint8_t { kNone, kRms, kLayer };
  enum class Rotation : uint8_t { kLastAdjacent, kFirstHalves };  // which 64 channels, and how they pair
  // What the models saw in training. A run's scale is the least power of two, from 2^-64 up, at which it
  // fits.
  enum class Rounding : uint8_t {
    kNone,
    kUnrotatedFp8,   // in runs of 64
    kHadamardFp8,    // after Sylvester's transform over sqrt(size), as one run
    kHadamardMxfp4,  // likewise, in runs of 32
  };

  Matrix rows;   // activation [rows, heads * size]; with a cache it may be F32
  int size = 0;  // 128; or 512, without kFirstHalves or a transform
  Norm norm = Norm::kNone;
  const float* weight = nullptr;  // [size], or null
  const float* bias = nullptr;    // likewise
  float eps = 0.0F;
  Rotary rotary;  // 32 pairs
  Rotation rotation = Rotation::kLastAdjacent;
  Rounding rounding = Rounding::kNone;
  RowLayout layout;
  PagedCache cache;  // or without data
};

// The least power of two that is at least a positive, normal value.
constexpr float power_of_two_from(float value) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x7FFFFFU) & 0x7F800000U);
}
// The distance between MXFP4's values around this magnitude.
constexpr float mxfp4_step(float magnitude) { return magnitude < 2 ? 0.5F : magnitude < 4 ? 1.0F : 2.0F; }

// Every row leaves its values and scores in `state`, whose pages are plain F32 rows, with the bias of its
// position added to the scores. A row that ends a run of `ratio` tokens then gets, for each channel, the
// run's values averaged by the softmax of its scores. Other rows of `out` are left as they are.
//
// Where runs overlap, a token has twice as many channels as `out`. The softmax then covers the first half of
// the run before, if there is one, and the second half of this.
struct PoolArgs {
  Matrix projected;             // F32 [rows, 2 * channels]: the values, then the scores
  const float* bias = nullptr;  // [ratio, channels]
  int ratio = 0;
  RowLayout layout;
  PagedCache state;
  Matrix out;  // F32 [rows, width]

  constexpr int channels() const { return projected.cols / 2; }
  constexpr int span() const { return channels() / out.cols * ratio; }  // of tokens in a softmax
  constexpr float* stored(int row, int position) const {
    const auto page =
        static_cast<int64_t>(layout.pages[layout.first_pages[row] + position / state.page_size]);
    return static_cast<float*>(state.data) +
           (page * state.page_size + position % state.page_size) * projected.cols;
  }
  // The values that a token brings to the run that ends at `last`.
  constexpr const float* term(int row, int position, int last) const {
    return stored(row, position) + (last - position < ratio ? channels() - out.cols : 0);
  }
};

struct IndexerShape {
  static constexpr int kHeadSize = 128;
  static constexpr int kMaxHeads = 64;
  // For the scores of the rows that are ranked at once. Only a single row may need more.
  static constexpr size_t kMostScoreBytes = size_t{256} << 20;

  int heads = 0;
  int kept = 0;
  int most_keys = 0;  // that a row can see

  static constexpr size_t pitch(int keys) { return round_up(keys, 64); }
  constexpr size_t score_bytes(int rows) const {
    const size_t each = sizeof(float) * pitch(most_keys);
    return most_keys <= kept ? 0 : std::max(each, std::min(rows * each, size_t{kMostScoreBytes}));
  }
};

// A key scores the sum over heads of weight * max(query . key, 0). A row that sees more than `kept` keys gets
// the best, in ascending order, with ties going to the earlier. Other rows of `chosen` are left as they are.
struct SelectArgs {
  IndexerShape shape;
  Matrix queries;  // activation [rows, heads * 128]
  Matrix weights;  // F32 [rows, heads]
  RowLayout layout;
  PagedCache cache;
  int32_t* chosen = nullptr;  // [rows, kept]
  Scratch scratch;
};

// An integer that orders scores as they compare.
constexpr uint32_t score_order(float score) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);  // -0 ties with 0
  return bits ^ (bits >> 31 != 0 ? 0xFFFFFFFFU : 0x80000000U);
}

struct CompressedShape {
  static constexpr int kHeadSize = 512;

  int heads = 0;  // 1 to 128
};

// An entry is both key and value, for all heads. One softmax covers the keys of both sources and the sink.
// Each query is first RMS-normalised and has its last 64 channels rotated, and its result has them rotated
// back.
struct CompressedAttentionArgs {
  struct Source {
    RowLayout layout;
    PagedCache cache;
    KeyChoice keys;
  };

  CompressedShape shape;
  Matrix queries;  // activation [rows, heads * 512]; may be overwritten
  float norm_eps = 0.0F;
  Rotary rotary;
  float softmax_scale = 0.0F;
  const float* sinks = nullptr;  // [heads]
  Source recent;
  Source pooled;  // its cache may be without data
  Matrix out;     // as `queries`
  Scratch scratch;

  HeadsArgs query_heads() const {
    return {.rows = queries,
            .size = CompressedShape::kHeadSize,
            .norm = HeadsArgs::Norm::kRms,
            .eps = norm_eps,
            .rotary = rotary,
            .layout = recent.layout};
  }
};

}  // namespace baleen
