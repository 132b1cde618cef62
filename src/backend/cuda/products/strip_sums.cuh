#pragma once

// The arithmetic of weights that lie in strips. Each class has the running sums of one panel and kRows rows,
// is used like PanelSums, and takes kColumns of K at a step.
//
// The last step may have fewer strips than that. The input is then zero past its end, and what lies in place
// of the missing strips counts for nothing.

#include "backend/cuda/products/nibbles.cuh"
#include "backend/cuda/products/step.cuh"

namespace baleen::cuda {

// The int8 scale or the bias of one of this thread's two rows of a panel.
__device__ __forceinline__ float of_own_row(const TiledWeights& weights, int weight, int panel, int half) {
  const int warp = threadIdx.x % kWarpgroup / kWarp;
  const int row = panel * weights.channels_per_panel() + 8 * (weights.gated ? warp : 2 * warp + half) +
                  threadIdx.x % kWarp / 4;
  return weights.row_scales(weight, half)[min(row, weights.shape.rows - 1)];
}

// A strip is widened in registers while the one before it is multiplied.
template <DType kDType, int kRows, int kColumns>
class NibbleSums {
  using Format = Nibbles<kDType>;
  static constexpr int kCount = kRows / 2;
  static constexpr int kStrips = kColumns / kStripColumns;

 public:
  static constexpr bool kAsynchronous = false;

  __device__ __forceinline__ NibbleSums(const Product& product, const RowTile& tile, int panel)
      : strips_(product.weights.strips_per_panel()) {
    if (kDType == DType::kMxfp4 && product.weights.biased) {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        biases_[half] = of_own_row(product.weights, tile.weight, panel, half);
    }
    pin(sums_);
  }

  __device__ __forceinline__ void add(int step, const StepOperands& operands) {
    const int lane = threadIdx.x % kWarp;
    uint2 words[kStrips];
    uint32_t scales[kStrips] = {};
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      const std::byte* band =
          operands.weights + i * strip_bytes(kDType) + threadIdx.x % kWarpgroup / kWarp * band_bytes(kDType);
      words[i] = reinterpret_cast<const uint2*>(band)[lane];
      if (i == 0 || step * kStrips + i < strips_)
        scales[i] =
            reinterpret_cast<const typename Format::Scales*>(band + band_code_bytes(kDType))[lane / 4];
    }

    const uint64_t input = describe(operands.input);
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      uint32_t slices[2][4];
      widen(words[i], Format::widen_scales(scales[i]), slices);
      wgmma_fence();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int slice = 2 * i + half;
        const int at =
            slice / kSlicesPerTile * operands.input_tile_bytes + slice % kSlicesPerTile * kSliceBytes;
        for_each_width(sums_, [&](auto& sums, int row) {
          wgmma_bf16(sums, slices[half], advance(input, at + row * kTileRowBytes), true);
        });
      }
      wgmma_commit();
      if (i > 0 && i + 1 < kStrips) wgmma_wait<1>();  // so that two strips' registers are enough
    }
    wgmma_wait<0>();
    pin(sums_);
  }

  __device__ __forceinline__ const Sums<kCount>& finish() {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums_[i] = fmaf(sums_[i], Format::kSumFactor, biases_[i / 2 % 2]);
    return sums_;
  }

 private:
  static __device__ __forceinline__ void widen(uint2 words, uint32_t scales, uint32_t (&slices)[2][4]) {
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      uint32_t* to = &slices[pair / 2][pair % 2 * 2];
      to[0] = scale_bf16<0>(Format::widen(words.x, pair), scales);
      to[1] = scale_bf16<1>(Format::widen(words.y, pair), scales);
      asm volatile("" : "+r"(to[0]), "+r"(to[1]));
    }
  }

  int strips_;
  float biases_[2] = {-0.0F, -0.0F};  // which changes no sum, not even a zero
  float sums_[kCount] = {};
};

// Sums are exact integers until the end. The scales are asked for at the start, which hides their latency.
template <int kRows, int kColumns>
class Int8Sums {
  static constexpr int kCount = kRows / 2;
  static_assert(kColumns == kTileRowBytes);

 public:
  static constexpr bool kAsynchronous = true;

  __device__ __forceinline__ Int8Sums(const Product& product, const RowTile& tile, int panel) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      weight_scales_[half] = of_own_row(product.weights, tile.weight, panel, half);
#pragma unroll
    for (int i = 0; i < ceil_div(kRows, kWarp); ++i)
      row_scales_[i] = *input_scale_row(product, tile, min(i * kWarp + lane, tile.rows - 1));
    pin(sums_);
  }

  __device__ __forceinline__ void add(int /*step*/, const StepOperands& operands) {
    const uint64_t weights = describe_unswizzled(operands.weights);
    const uint64_t input = describe(operands.input);
    wgmma_fence();
    for_each_width(sums_, [&](auto& sums, int row) {
#pragma unroll
      for (int i = 0; i < kSlicesPerTile; ++i) {
        wgmma_int8(sums, advance(weights, i * strip_bytes(DType::kInt8)),
                   advance(input, row * kTileRowBytes + i * kSliceBytes));
      }
    });
    wgmma_commit();
  }

  __device__ __forceinline__ const Sums<kCount>& finish() {
    wgmma_wait<0>();
    pin(sums_);
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
#pragma unroll
      for (int odd = 0; odd < 2; ++odd) {
        const float row =
            __shfl_sync(kAllLanes, row_scales_[2 * i / kWarp], 2 * i % kWarp + threadIdx.x % 4 * 2 + odd);
        scaled_[i + odd] = static_cast<float>(sums_[i + odd]) * weight_scales_[0] * row;
        scaled_[i + 2 + odd] = static_cast<float>(sums_[i + 2 + odd]) * weight_scales_[1] * row;
      }
    }
    return scaled_;
  }

 private:
  float weight_scales_[2];
  float row_scales_[ceil_div(kRows, kWarp)];  // row r's is in lane r % 32
  int32_t sums_[kCount] = {};
  float scaled_[kCount];
};

}  // namespace baleen::cuda
