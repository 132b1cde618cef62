#pragma once

// Operations on rows of activations: embedding, normalisation and matrix products.
//
// "Activation" below means the back end's activation dtype: BF16 on the tuned back ends, F32 on the
// reference. The residual stream and logits are always F32, and sums are kept in F32. Views may be column
// slices of a wider matrix. Every row starts on a 16-byte boundary, and every weight's input width is a
// multiple of 32.

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/ids.h"
#include "core/matrix.h"

namespace baleen {

// Device memory that an operation may overwrite, aligned to 1,024 bytes. It holds anything on entry, NaNs
// included.
using Scratch = std::span<std::byte>;

// The input of a product. When it carries FP8 codes, FP8 weights are multiplied with those and not with
// `values`. Each 128 channels of a row, of which the last run may be shorter, have
//   scale = max(max |value|, 1e-10) / 448,   code = to_fp8(value / scale)
// taken from `values` as they are stored.
//
// Other weights meet `values`. A product with int8 weights first quantizes each whole row, in its scratch:
//   scale = max(max |value|, 1e-10) / 127,   code = value / scale, to the nearest even integer
// It sums codes exactly, and multiplies by the two scales. A row with a value that is not finite gives NaNs.
// A 4-bit weight, which is its code times its scale, may be rounded to BF16, or be zero if below 2^-100.
struct Operand {
  Matrix values;  // activation [rows, width]
  Matrix codes;   // FP8 [rows, width], or absent
  Matrix scales;  // F32 [rows, ceil(width / 128)], with `codes`; its rows need only be 4-byte aligned

  bool quantized() const { return codes.present(); }
  Operand slice_rows(int first, int count) const {
    return {values.slice_rows(first, count), codes.slice_rows(first, count), scales.slice_rows(first, count)};
  }
  // In whole runs of 128.
  Operand slice_cols(int first, int count) const {
    return {values.slice_cols(first, count), codes.slice_cols(first, count),
            scales.slice_cols(first / kFp8Block, count / kFp8Block)};
  }
};
inline constexpr float kSmallestFp8Range = 1e-10F;
inline constexpr float kSmallestInt8Range = 1e-10F;

// Weights on the device, in whatever order the back end that packed them prefers.
class Packed {
 public:
  Packed() = default;
  Packed(const Packed&) = delete;
  Packed& operator=(const Packed&) = delete;
  virtual ~Packed() = default;
};

struct PackedMatrix : Packed {
  WeightShape shape;
};

// A negative entry t of a list of tokens stands for latest_tokens[~t]: a token that was sampled earlier and
// that the host has not seen yet.
constexpr TokenId resolved_token(TokenId entry, const TokenId* latest_tokens) {
  return entry < 0 ? latest_tokens[~entry] : entry;
}

// out[r] = table[token] * scale. The table may be a slice of the vocabulary: its row 0 is `first_token`, and
// a token that it lacks gives zeros.
struct EmbedArgs {
  const PackedMatrix* table = nullptr;  // never quantized
  const TokenId* tokens = nullptr;      // [out.rows]
  const TokenId* latest_tokens = nullptr;
  float scale = 1.0F;
  Matrix out;  // F32 [rows, table.cols]
  TokenId first_token = 0;
};

// If there is an addend, input += addend * addend_scale, in place. Then out = input / sqrt(mean(input^2) +
// eps) * weight, with its FP8 codes if `out` has room for them.
struct NormArgs {
  Matrix input;   // F32; or activation, when there is no addend
  Matrix addend;  // activation, or absent
  float addend_scale = 1.0F;
  const float* weight = nullptr;  // [input.cols]
  float eps = 0.0F;
  Operand out;
};

// out = input * weight^T. The weight may have any number of rows.
struct LinearArgs {
  Operand input;
  const PackedMatrix* weight = nullptr;
  Matrix out;  // activation or F32 [rows, weight.rows]
  Scratch scratch;
};

// rows += bias, in place.
struct BiasArgs {
  Matrix rows;                  // activation or F32
  const float* bias = nullptr;  // [rows.cols]
};

// out[r] = input[indices[r]], in one dtype. A row whose index is negative is left as it is.
struct GatherArgs {
  Matrix input;
  const int32_t* indices = nullptr;  // [out.rows]
  Matrix out;
};

}  // namespace baleen
