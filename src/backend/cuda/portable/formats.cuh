#pragma once

// How each kind of weight meets the matrix instruction.
//
// In a stage, a band of 16 rows is its *pieces* end to end: its part of each tile, or of each strip. A *run*
// is the 64 bytes of a row of the input that one fragment holds.

#include <type_traits>

#include "backend/cuda/products/nibbles.cuh"
#include "backend/cuda/products/weights.h"
#include "backend/cuda/target/matrix.cuh"

namespace baleen::cuda::portable {

// Rows are BF16, or with kCodes of the weights' own type.
template <DType kDType, bool kCodes = false>
struct Format {
  static constexpr DType kWeights = kDType;
  static constexpr bool kRowScales = kCodes;
  static constexpr bool kBlockScales = kDType == DType::kFp8;
  // F16 and F32 weights are split exactly into BF16 terms.
  static constexpr int kTerms = kDType == DType::kF32 ? 3 : kDType == DType::kF16 ? 2 : 1;

  static constexpr int kRowValueBytes = kCodes ? 1 : 2;
  static constexpr int kRunColumns = kFragmentBytes / kRowValueBytes;
  static constexpr int kStepColumns = step_columns(kDType);
  static constexpr int kStepRuns = kStepColumns / kRunColumns;

  static constexpr int kPieceBytes = in_strips(kDType) ? band_bytes(kDType) : kBandRows * kTileRowBytes;
  static constexpr int kPieceColumns =
      in_strips(kDType) ? kStripColumns : kTileRowBytes * 8 / bits_of(kDType);

  using Sum = std::conditional_t<kDType == DType::kInt8, int, float>;

  struct Weights {
    Fragment terms[kTerms];
  };

  static __device__ __forceinline__ Weights load(const std::byte* band, int run) {
    const auto in_tiles = [&](int row, int byte) {
      return band + byte / kTileRowBytes * kPieceBytes + swizzled(row, byte % kTileRowBytes / 16) + byte % 16;
    };
    const auto pair_at = [&](int own, int word) {
      return in_tiles(right_row(own), (run * kRunColumns + word_column(word)) * size_of(kDType));
    };
    if constexpr (has_nibbles(kDType)) {
      return {widen_nibbles(band + run * kPieceBytes)};
    } else if constexpr (kDType == DType::kInt8) {
      return {load_right([&](int row, int chunk) {
        return band + (2 * run + chunk / 2) * kPieceBytes + (row / 8 * 16 + chunk % 2 * 8 + row % 8) * 16;
      })};
    } else if constexpr (kDType == DType::kF32) {
      return split([&](int own, int word) { return *reinterpret_cast<const float2*>(pair_at(own, word)); });
    } else if constexpr (kDType == DType::kFp8 && !kCodes) {
      return split([&](int own, int word) {
        return unpack_stored_fp8(*reinterpret_cast<const uint16_t*>(pair_at(own, word)));
      });
    } else {
      const Fragment stored = load_right([&](int row, int chunk) {
        return band + run / 2 * kPieceBytes + swizzled(row, run % 2 * 4 + chunk);
      });
      if constexpr (kDType == DType::kF16) {
        return split([&](int own, int word) { return unpack_f16(stored.words[own][word]); });
      } else {
        return {stored};
      }
    }
  }

  static __device__ __forceinline__ void multiply_add(Sums<Sum>& sums, const Fragment& rows,
                                                      const Weights& weights) {
    if constexpr (kDType == DType::kInt8) {
      multiply_add_int8(sums, rows, weights.terms[0]);
    } else if constexpr (kCodes) {
      multiply_add_fp8(sums, rows, weights.terms[0]);
    } else {
#pragma unroll
      for (int term = kTerms - 1; term >= 0; --term) multiply_add_bf16(sums, rows, weights.terms[term]);
    }
  }

 private:
  template <class Pair>
  static __device__ __forceinline__ Weights split(Pair pair) {
    Weights weights;
    for_each_own([&](int own, int word) {
      float2 rest = pair(own, word);
#pragma unroll
      for (Fragment& term : weights.terms) {
        const float2 taken = unpack_bf16(term.words[own][word] = pack_bf16(rest.x, rest.y));
        rest = {rest.x - taken.x, rest.y - taken.y};
      }
    });
    return weights;
  }

  static __device__ __forceinline__ Fragment widen_nibbles(const std::byte* piece) {
    using Codes = Nibbles<kDType>;
    using Scale = decltype(Codes::narrow_scale(0.0F));
    const auto* words = reinterpret_cast<const uint32_t*>(piece);
    const auto* scales = reinterpret_cast<const Scale*>(piece + band_code_bytes(kDType));
    return make_fragment([&](int own, int pair) {
      const int row = right_row(own);
      const uint32_t scale = Codes::widen_scales(scales[2 * (row % 8) + row / 8]);
      const uint32_t word = words[2 * (4 * (row % 8) + own_quarter()) + row / 8];
      return multiply_bf16(Codes::widen(word, pair), scale * 0x10001);
    });
  }
};

}  // namespace baleen::cuda::portable
