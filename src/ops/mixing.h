#pragma once

#include <cstddef>

#include "ops/dense.h"

namespace baleen {

// Between two blocks of a model with four residual streams, all in F32. First the streams take in what came
// before: `addend` is added to each, or else with the row's mixtures
//   stream[k] = post[k] * branch + sum over j of comb[j][k] * stream[j].
// Then `weights` times the RMS-normalised streams gives 4, 4 and 16 numbers, and each part is multiplied by
// its scale and has its base added. From those,
//   pre  = sigmoid + eps, and out = sum over j of pre[j] * stream[j]
//   post = 2 * sigmoid
//   comb = each row's softmax + eps; its columns divided by their sums + eps; and for each further round its
//          rows and then its columns likewise.
struct MixArgs {
  static constexpr int kStreams = 4;
  static constexpr int kMixtures = kStreams * (2 + kStreams);
  // A back end may sum so many channels apart, and keep so many words for each such run of a row.
  static constexpr int kRun = 256;
  static constexpr int kRunWords = 32;

  Matrix streams;             // F32 [rows, 4 * hidden]
  Matrix addend;              // F32 [rows, hidden], or absent; may be `out`
  Matrix branch;              // activation [rows, hidden], where there is no addend
  float* mixtures = nullptr;  // [rows, kMixtures]: pre, post and comb; read for the branch, and then replaced

  int count = kMixtures;           // or only the four of `pre`, where no block follows
  const float* weights = nullptr;  // [count, 4 * hidden]
  const float* base = nullptr;     // [count]
  const float* scale = nullptr;    // one for each part
  int rounds = 0;
  float eps = 0.0F;
  float norm_eps = 0.0F;
  Matrix out;  // F32 [rows, hidden]
  Scratch scratch;

  static constexpr size_t scratch_bytes(int hidden, int rows) {
    return sizeof(float) * kRunWords * ceil_div(hidden, kRun) * rows;
  }
  static constexpr int part_of(int mixture) { return mixture < 2 * kStreams ? mixture / kStreams : 2; }
};

}  // namespace baleen
