#pragma once

// From a product's sums to its output: the last scales, biases and the gate.

#include "backend/cuda/portable/formats.cuh"
#include "backend/cuda/portable/product.h"
#include "backend/cuda/products/gating.cuh"

namespace baleen::cuda::portable {

// `row` counts within the tile.
__device__ __forceinline__ int input_row(const Product& product, const RowTile& tile, int row) {
  const int index = tile.first + min(row, tile.rows - 1);
  return product.input_rows != nullptr ? product.input_rows[index] : min(index, product.input.rows - 1);
}

__device__ __forceinline__ int output_row(const Product& product, const RowTile& tile, int row) {
  const int index = tile.first + min(row, tile.rows - 1);
  return product.output_rows != nullptr ? product.output_rows[index] : index;
}

// One row of the output, as the lane sees it that holds sums of it.
template <class Format>
class ResultRow {
 public:
  __device__ __forceinline__ ResultRow(const Product& product, const RowTile& tile, int row, int destination)
      : product_(product), weight_(tile.weight), row_(destination) {
    if constexpr (Format::kWeights == DType::kInt8)
      scale_ = *row_of<float>(product.scales, input_row(product, tile, row));
  }

  // With kPairs the output is BF16 and of an even width, as a gate's always is.
  template <bool kPairs, class Gate>
  __device__ __forceinline__ void store(int band, const typename Format::Sum (&sums)[4], Gate gate) const {
    if constexpr (std::is_same_v<Gate, Ungated>) {
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const int channel = band * kBandRows + own_column(i);
        store_pair<kPairs>(channel, finish(sums[i], 0, channel), finish(sums[i + 1], 0, channel + 1));
      }
    } else {
      const int channel = band * kBandRows / 2 + own_column(0);
      const auto joined = [&](int i) {
        return gate(finish(sums[i], 0, channel + i), finish(sums[i + 2], 1, channel + i));
      };
      store_pair<kPairs>(channel, joined(0), joined(1));
    }
  }

 private:
  __device__ __forceinline__ float finish(typename Format::Sum sum, int half, int channel) const {
    const TiledWeights& weights = product_.weights;
    const auto trailing = [&] {
      return weights.row_scales(weight_, half)[min(channel, weights.shape.rows - 1)];
    };
    if constexpr (Format::kWeights == DType::kInt8) {
      return static_cast<float>(sum) * (trailing() * scale_);
    } else if constexpr (Format::kWeights == DType::kMxfp4) {
      sum *= Nibbles<DType::kMxfp4>::kSumFactor;
      return weights.biased ? sum + trailing() : sum;
    } else {
      return sum;
    }
  }

  template <bool kPairs>
  __device__ __forceinline__ void store_pair(int channel, float first, float second) const {
    const Matrix& out = product_.out;
    const uint32_t pair = pack_bf16(first, second);
    if constexpr (kPairs) {
      if (channel < out.cols) *reinterpret_cast<uint32_t*>(row_of<uint16_t>(out, row_) + channel) = pair;
    } else {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const bool inside = channel + i < out.cols;
        if (inside && out.dtype == DType::kF32)
          row_of<float>(out, row_)[channel + i] = i == 0 ? first : second;
        if (inside && out.dtype != DType::kF32) row_of<uint16_t>(out, row_)[channel + i] = pair >> 16 * i;
      }
    }
  }

  const Product& product_;
  int weight_;
  int row_;
  float scale_ = 1.0F;
};

}  // namespace baleen::cuda::portable
