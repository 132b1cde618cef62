#include "backend/cuda/products/nibbles.cuh"
#include "backend/cuda/products/place_rows.h"
#include "backend/cuda/target/device.cuh"
#include "backend/cuda/target/lanes.h"

namespace baleen::cuda {
namespace {

constexpr int kThreads = 256;

// One row's 32 codes in a band, and their scale.
template <DType kDType>
__device__ void place_nibbles(std::byte* band, int row, uint4 stored, float scale) {
  using Format = Nibbles<kDType>;
  const int quad = row % 8;
  const int half = row / 8;
  const uint32_t runs[] = {stored.x, stored.y, stored.z, stored.w};
#pragma unroll
  for (int lane = 0; lane < 4; ++lane) {
    uint32_t word = 0;
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const int column = Lanes::byte_of(lane, pair) / 2;
      const uint32_t codes = runs[column / 8] >> 4 * (column % 8);
      word |= Format::place(codes & 0xF, pair) | Format::place(codes >> 4 & 0xF, pair) << 16;
    }
    reinterpret_cast<uint32_t*>(band)[2 * (4 * quad + lane) + half] = word;
  }
  using Scale = decltype(Format::narrow_scale(scale));
  reinterpret_cast<Scale*>(band + band_code_bytes(kDType))[2 * quad + half] = Format::narrow_scale(scale);
}

// One 16-byte chunk a thread, in the source's order, as those reads cross the bus.
__global__ void place_chunks(RowPlacement placement, const uint4* from, const float* scales, int row_chunks) {
  wait_for_earlier_kernels();
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= placement.rows * row_chunks) return;
  const TiledWeights& weights = placement.weights;
  const int chunk = index % row_chunks;
  int row = placement.first_row + index / row_chunks;
  if (weights.gated) row = row / 8 * 16 + placement.half * 8 + row % 8;
  const int panel = row / kPanelRows;
  row %= kPanelRows;

  const DType dtype = weights.shape.dtype;
  const auto band = [&](int strip) {
    const size_t number =
        weights.first_band(placement.weight, panel) + strip * weights.bands_in(panel) + row / kBandRows;
    return const_cast<std::byte*>(weights.tiles) + number * band_bytes(dtype);
  };
  if (dtype == DType::kInt4) {
    place_nibbles<DType::kInt4>(band(chunk), row % kBandRows, from[index], scales[index]);
  } else if (dtype == DType::kMxfp4) {
    place_nibbles<DType::kMxfp4>(band(chunk), row % kBandRows, from[index], scales[index]);
  } else if (dtype == DType::kInt8) {
    reinterpret_cast<uint4*>(band(chunk / 2))[row / 8 % 2 * 16 + chunk % 2 * 8 + row % 8] = from[index];
  } else {
    auto* tile = const_cast<std::byte*>(weights.tile(placement.weight * weights.panels + panel, chunk / 8));
    uint4 bits = from[index];
    if (dtype == DType::kFp8)
      bits = {stored_fp8(bits.x), stored_fp8(bits.y), stored_fp8(bits.z), stored_fp8(bits.w)};
    *reinterpret_cast<uint4*>(tile + swizzled(row, chunk % 8)) = bits;
  }
}

}  // namespace

void place_rows(Queue& queue, const RowPlacement& placement, const std::byte* from, const float* scales) {
  const int row_chunks = static_cast<int>(placement.weights.shape.row_bytes() / sizeof(uint4));
  queue.launch("place_chunks", place_chunks,
               {.grid = ceil_div(placement.rows * row_chunks, kThreads), .block = kThreads}, placement,
               reinterpret_cast<const uint4*>(from), scales, row_chunks);
}

}  // namespace baleen::cuda
