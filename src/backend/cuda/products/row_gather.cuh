#pragma once

// From rows that lie anywhere in a product's input to swizzled tiles, which the copy engine cannot do.

#include "backend/cuda/products/product.h"
#include "backend/cuda/ptx/convert.cuh"
#include "backend/cuda/ptx/copy.cuh"

namespace baleen::cuda {

// For one warp and a narrow tile of BF16 rows. Eight lanes share a row, and each keeps all its addresses.
class RowGather {
  static constexpr int kRowLanes = kTileRowBytes / 16;
  static constexpr int kPassRows = kWarp / kRowLanes;
  static constexpr int kRunRows =
      16;  // copied without a branch, as each would wait for the copies' registers

 public:
  __device__ __forceinline__ RowGather(const Product& product, const RowTile& tile)
      : rows_(tile.rows), row_bytes_(2 * product.input.cols) {
#pragma unroll
    for (int row = 0; row < kMaxNarrowRows; row += kPassRows) {
      const int source = product.input_rows[tile.first + min(row + own_row(), rows_ - 1)];
      from_[row / kPassRows] = reinterpret_cast<const std::byte*>(row_of<uint16_t>(product.input, source));
    }
  }

  // Fills kTiles tiles, `tile_bytes` apart, from that byte of each row on. Zeros follow a row's end.
  template <int kTiles>
  __device__ __forceinline__ void copy(int first_byte, std::byte* to, int tile_bytes) const {
    const int chunk = threadIdx.x % kRowLanes;
    const uint32_t byte = first_byte + 16 * chunk;
#pragma unroll
    for (int run = 0; run < kMaxNarrowRows; run += kRunRows) {
      if (run >= rows_) return;
#pragma unroll
      for (int row = run; row < run + kRunRows; row += kPassRows) {
#pragma unroll
        for (int i = 0; i < kTiles; ++i) {
          std::byte* place =
              to + i * tile_bytes + swizzled(row % 8 + own_row(), chunk) + row / 8 * 8 * kTileRowBytes;
          if (row < rows_)
            copy_16_async(place, from_[row / kPassRows] + byte + i * kTileRowBytes,
                          byte + i * kTileRowBytes < row_bytes_);
        }
      }
    }
  }

 private:
  static __device__ __forceinline__ int own_row() { return threadIdx.x % kWarp / kRowLanes; }

  int rows_;
  uint32_t row_bytes_;
  const std::byte* from_[kMaxNarrowRows / kPassRows];
};

}  // namespace baleen::cuda
