// Copies of rows chosen by index: embedding and gathering.

#include "backend/cuda/products/weights.h"
#include "backend/cuda/rows/copy_row.cuh"
#include "backend/cuda/rows/rows.h"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {
namespace {

constexpr int kThreads = 256;

__device__ float2 load_channels(DType dtype, const std::byte* from) {
  if (dtype == DType::kF32) return *reinterpret_cast<const float2*>(from);
  const uint32_t pair = *reinterpret_cast<const uint32_t*>(from);
  return dtype == DType::kF16 ? unpack_f16(pair) : unpack_bf16(pair);
}

// A pair of channels a thread.
__global__ void embed_rows(TiledWeights table, int element_bytes, EmbedArgs args) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int row = blockIdx.x;
  const int column = 2 * (blockIdx.y * kThreads + threadIdx.x);
  if (column >= args.out.cols) return;
  const TokenId token = resolved_token(args.tokens[row], args.latest_tokens);
  float2 pair = {};
  if (const unsigned entry = static_cast<unsigned>(token) - args.first_token; entry < table.shape.rows) {
    const int byte = column * element_bytes;
    pair = load_channels(table.shape.dtype, table.tile(entry / kPanelRows, byte / kTileRowBytes) +
                                                swizzled(entry % kPanelRows, byte % kTileRowBytes / 16) +
                                                byte % 16);
  }
  *reinterpret_cast<float2*>(row_of<float>(args.out, row) + column) = {pair.x * args.scale,
                                                                       pair.y * args.scale};
}

// A warp a row. The views count in units.
template <class Unit>
__global__ void gather_rows(GatherArgs args) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int row = (blockIdx.x * kThreads + threadIdx.x) / kWarp;
  if (row >= args.out.rows || args.indices[row] < 0) return;
  copy_row<Unit, 8>(args.input, args.indices[row], args.out, row);
}

// Launches nothing unless every row is made of whole, aligned units.
template <class Unit>
bool try_gather(Queue& queue, GatherArgs args) {
  for (Matrix* view : {&args.input, &args.out}) {
    const size_t row_bytes = view->cols * size_of(view->dtype);
    const size_t stride_bytes = view->stride * size_of(view->dtype);
    if ((reinterpret_cast<uintptr_t>(view->data) | row_bytes | stride_bytes) % sizeof(Unit) != 0)
      return false;
    view->cols = static_cast<int>(row_bytes / sizeof(Unit));
    view->stride = static_cast<int>(stride_bytes / sizeof(Unit));
  }
  queue.launch("gather_rows", gather_rows<Unit>,
               {.grid = ceil_div(args.out.rows, kThreads / kWarp), .block = kThreads}, args);
  return true;
}

}  // namespace

void embed(Queue& queue, const EmbedArgs& args) {
  const TiledWeights& table = static_cast<const DeviceMatrix&>(*args.table).weights;
  queue.launch("embed_rows", embed_rows,
               {.grid = dim3(args.out.rows, ceil_div(args.out.cols, 2 * kThreads)), .block = kThreads}, table,
               static_cast<int>(size_of(table.shape.dtype)), args);
}

void gather(Queue& queue, const GatherArgs& args) {
  if (!try_gather<uint4>(queue, args) && !try_gather<uint32_t>(queue, args)) try_gather<uint8_t>(queue, args);
}

}  // namespace baleen::cuda
