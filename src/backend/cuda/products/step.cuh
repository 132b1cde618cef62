#pragma once

// The arithmetic of a product, which the kernels share: one warpgroup multiplies one step of K, from shared
// memory, for one panel of weights and N rows.

#include "backend/cuda/products/scales.cuh"
#include "backend/cuda/ptx/convert.cuh"
#include "backend/cuda/ptx/copy.cuh"
#include "backend/cuda/ptx/wgmma.cuh"

namespace baleen::cuda {

template <Arithmetic kArithmetic>
struct Step {
  static constexpr DType kWeights = weights_of(kArithmetic);
  static constexpr bool kScaledWeights = kWeights == DType::kFp8;  // at each step, and likewise the input
  static constexpr bool kScaledInput = kArithmetic == Arithmetic::kFp8;
  static constexpr int kInputBytes =
      kScaledInput || kArithmetic == Arithmetic::kInt8 ? 1 : 2;  // of an element
  static constexpr bool kWidened = kArithmetic != Arithmetic::kBf16 && kInputBytes == 2;

  static constexpr int kColumns = step_columns(kWeights);
  static constexpr int kWeightBytes =  // of one panel
      in_strips(kWeights) ? kColumns / kStripColumns * strip_bytes(kWeights)
                          : kPanelRows * kColumns * size_of(kWeights);
  static constexpr int kInputTiles = kColumns * kInputBytes / kTileRowBytes;

  static constexpr int input_column(int step, int tile) {
    return step * kColumns + tile * kColumns / kInputTiles;
  }
};

// One step's operands in shared memory.
struct StepOperands {
  const std::byte* weights;
  const std::byte* input;
  int input_tile_bytes;
  const float* input_scales;  // of each FP8 row
};

inline constexpr int kSliceBytes = 32;  // of K, in one instruction
inline constexpr int kSlicesPerTile = kTileRowBytes / kSliceBytes;

template <int kCount>
using Sums = float[kCount];

// Calls issue(sums, their first row). Where no instruction has the width, two make it up.
template <class T, int kCount, class Issue>
__device__ __forceinline__ void for_each_width(T (&sums)[kCount], Issue issue) {
  constexpr int kRows = 2 * kCount;
  constexpr int kFirst = kRows == 160 ? 96 : kRows == 224 ? 128 : kRows;
  issue(reinterpret_cast<T(&)[kFirst / 2]>(sums), 0);
  if constexpr (kFirst < kRows) issue(reinterpret_cast<T(&)[(kRows - kFirst) / 2]>(sums[kFirst / 2]), kFirst);
}

// Both only issue their instructions: the caller fences before, and commits and waits after.
template <int kCount>
__device__ __forceinline__ void issue_bf16(float (&sums)[kCount], const std::byte* a, const std::byte* b) {
#pragma unroll
  for (int at = 0; at < kTileRowBytes; at += kSliceBytes) {
    wgmma_bf16(sums, advance(describe(a), at), advance(describe(b), at), true);
  }
}
template <int kCount>
__device__ __forceinline__ void issue_fp8(float (&partial)[kCount], const std::byte* a, const std::byte* b) {
#pragma unroll
  for (int at = 0; at < kTileRowBytes; at += kSliceBytes) {
    wgmma_fp8(partial, advance(describe(a), at), advance(describe(b), at), at > 0);
  }
}

// A weight of another type becomes, exactly, the sum of one (FP8), two (F16) or three (F32) BF16 terms.
template <class S, int kCount>
__device__ __forceinline__ void multiply_widened(float (&sums)[kCount], const StepOperands& operands,
                                                 bool accumulate) {
  constexpr int kTerms = S::kWeights == DType::kFp8 ? 1 : S::kWeights == DType::kF16 ? 2 : 3;
  constexpr int kSlices = S::kInputTiles * kSlicesPerTile;
  constexpr int kBytes = size_of(S::kWeights);
  const int thread = threadIdx.x % kWarpgroup;
  const int row = thread / kWarp * 16 + thread % kWarp / 4;

  uint32_t terms[kSlices][kTerms][4];
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column_byte = (16 * slice + 8 * (i / 2)) * kBytes;
      const int byte = column_byte % kTileRowBytes + thread % 4 * 2 * kBytes;
      float2 rest = load_pair(S::kWeights, operands.weights + column_byte / kTileRowBytes * kTileBytes +
                                               swizzled(row + 8 * (i % 2), byte / 16) + byte % 16);
#pragma unroll
      for (int term = 0; term < kTerms; ++term) {
        terms[slice][term][i] = pack_bf16(rest.x, rest.y);
        const float2 taken = unpack_bf16(terms[slice][term][i]);
        rest = {rest.x - taken.x, rest.y - taken.y};
        asm volatile("" : "+r"(terms[slice][term][i]));
      }
    }
  }

  const uint64_t input = describe(operands.input);
  wgmma_fence();
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) {
    const int at = slice / kSlicesPerTile * operands.input_tile_bytes + slice % kSlicesPerTile * kSliceBytes;
#pragma unroll
    for (int term = 0; term < kTerms; ++term) {
      wgmma_bf16(sums, terms[slice][term], advance(input, at), accumulate || slice > 0 || term > 0);
    }
  }
  wgmma_commit();
  wgmma_wait<0>();
  pin(sums);
}

// The running sums of one panel and kRows rows, with the weights as wgmma's M.
template <Arithmetic kArithmetic, int kRows>
class PanelSums {
  using S = Step<kArithmetic>;
  static constexpr int kCount = kRows / 2;

 public:
  // BF16 steps are still running when add() returns. All the others have ended.
  static constexpr bool kAsynchronous = kArithmetic == Arithmetic::kBf16;

  __device__ __forceinline__ PanelSums(const Product& product, const RowTile& tile, int panel)
      : product_(product), tile_(tile), panel_(panel) {
    if constexpr (S::kScaledWeights) weight_scales_.start(steps(), weight_scale_rows(product, tile, panel));
    pin(sums_);
  }

  __device__ __forceinline__ void add(int step, const StepOperands& operands) {
    if constexpr (kAsynchronous) {
      wgmma_fence();
      for_each_width(sums_, [&](auto& sums, int row) {
        issue_bf16(sums, operands.weights, operands.input + row * kTileRowBytes);
      });
      wgmma_commit();
    } else if constexpr (S::kScaledWeights) {
      add_scaled(step, operands);
    } else {
      multiply_widened<S>(sums_, operands, true);
    }
  }

  __device__ __forceinline__ Sums<kCount>& finish() {
    if (kAsynchronous) wgmma_wait<0>();
    pin(sums_);
    return sums_;
  }

  // Adds the sums so far to `totals`, and starts again from zero.
  __device__ __forceinline__ void move_into(Sums<kCount>& totals) {
    finish();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      totals[i] += sums_[i];
      sums_[i] = 0;
    }
    pin(sums_);
  }

 private:
  __device__ __forceinline__ int steps() const { return product_.weights.tiles_per_panel; }

  __device__ __forceinline__ void add_scaled(int step, const StepOperands& operands) {
    float partial[kCount];
    float weight[2];
    float2 input[kRows / 8];
    if constexpr (S::kScaledInput) {
      wgmma_fence();
      issue_fp8(partial, operands.weights, operands.input);
      wgmma_commit();
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) {
        input[i] = reinterpret_cast<const float2*>(operands.input_scales)[4 * i + threadIdx.x % 4];
      }
    }
    weight_scales_.take(step, steps(), weight_scale_rows(product_, tile_, panel_), weight);
    if constexpr (S::kScaledInput) {
      wgmma_wait<0>();
      pin(partial);
    } else {
      multiply_widened<S>(partial, operands, false);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      float scale = weight[i / 2 % 2];
      if (S::kScaledInput) scale *= i % 2 == 0 ? input[i / 4].x : input[i / 4].y;
      sums_[i] = fmaf(partial[i], scale, sums_[i]);
    }
  }

  const Product& product_;
  const RowTile& tile_;
  int panel_;
  WeightScales weight_scales_;
  float sums_[kCount] = {};
};

}  // namespace baleen::cuda
