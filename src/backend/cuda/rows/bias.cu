#include "backend/cuda/rows/octet.cuh"
#include "backend/cuda/rows/rows.h"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {
namespace {

constexpr int kThreads = 128;

// A thread takes two channels.
__global__ void __launch_bounds__(kThreads) bias_rows(const BiasArgs args) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int column = 2 * (blockIdx.y * kThreads + threadIdx.x);
  if (column >= args.rows.cols) return;
  const float* bias = args.bias + column;
  if (args.rows.dtype == DType::kF32) {
    float* values = row_of<float>(args.rows, blockIdx.x) + column;
    values[0] += bias[0];
    if (column + 1 < args.rows.cols) values[1] += bias[1];
    return;
  }
  auto& pair = *reinterpret_cast<uint32_t*>(row_of<uint16_t>(args.rows, blockIdx.x) + column);
  const float2 values = unpack_bf16(pair);
  pair = pack_bf16(values.x + bias[0], values.y + bias[1]);
}

}  // namespace

void add_bias(Queue& queue, const BiasArgs& args) {
  queue.launch("bias_rows", bias_rows,
               {.grid = dim3(args.rows.rows, ceil_div(args.rows.cols, 2 * kThreads)), .block = kThreads},
               args);
}

}  // namespace baleen::cuda
