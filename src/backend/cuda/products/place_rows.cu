#include "backend/cuda/products/place_rows.h"
#include "backend/cuda/ptx/copy.cuh"
#include "backend/cuda/ptx/dependency.cuh"

namespace baleen::cuda {
namespace {

constexpr int kThreads = 256;

// One 16-byte chunk a thread, in the source's order, as those reads cross the bus.
__global__ void place_chunks(RowPlacement placement, const uint4* from, int row_chunks) {
  wait_for_earlier_kernels();
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= placement.rows * row_chunks) return;
  const TiledWeights& weights = placement.weights;
  const int chunk = index % row_chunks;
  int row = placement.first_row + index / row_chunks;
  if (weights.gated) row = row / 8 * 16 + placement.half * 8 + row % 8;
  const std::byte* tile = weights.tile(placement.weight * weights.panels + row / kPanelRows, chunk / 8);
  *reinterpret_cast<uint4*>(const_cast<std::byte*>(tile) + swizzled(row % kPanelRows, chunk % 8)) =
      from[index];
}

}  // namespace

void place_rows(Queue& queue, const RowPlacement& placement, const std::byte* from) {
  const int row_chunks = static_cast<int>(placement.weights.shape.row_bytes() / sizeof(uint4));
  queue.launch("place_chunks", place_chunks,
               {.grid = ceil_div(placement.rows * row_chunks, kThreads), .block = kThreads}, placement,
               reinterpret_cast<const uint4*>(from), row_chunks);
}

}  // namespace baleen::cuda
