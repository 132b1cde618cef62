// Pooling runs of tokens. A block takes a row, and a thread a channel.

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/target/device.cuh"
#include "core/error.h"

namespace baleen::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kMostTerms = 256;

__global__ void __launch_bounds__(kThreads) keep_rows(const __grid_constant__ PoolArgs args) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int row = blockIdx.x;
  const int channel = blockIdx.y * kThreads + threadIdx.x;
  const int channels = args.channels();
  const int position = args.layout.positions[row];
  if (position < 0 || channel >= channels) return;
  const float* from = row_of<float>(args.projected, row) + channel;
  const float value = from[0];
  const float score = from[channels] + args.bias[position % args.ratio * channels + channel];
  float* to = args.stored(row, position) + channel;
  to[0] = value;
  to[channels] = score;
}

__global__ void __launch_bounds__(kThreads) pool_rows(const __grid_constant__ PoolArgs args) {
  __shared__ const float* terms[kMostTerms];
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int row = blockIdx.x;
  const int channel = blockIdx.y * kThreads + threadIdx.x;
  const int last = args.layout.positions[row];
  if (last < 0 || (last + 1) % args.ratio != 0) return;
  const int count = min(args.span(), last + 1);
  for (int i = threadIdx.x; i < count; i += kThreads) terms[i] = args.term(row, last + 1 - count + i, last);
  __syncthreads();
  if (channel >= args.out.cols) return;

  const int score = args.channels() + channel;
  float largest = -INFINITY;
#pragma unroll 16
  for (int i = 0; i < count; ++i) largest = fmaxf(largest, terms[i][score]);
  float total = 0;
  float sum = 0;
#pragma unroll 16
  for (int i = 0; i < count; ++i) {
    const float weight = expf(terms[i][score] - largest);
    total += weight;
    sum = fmaf(weight, terms[i][channel], sum);
  }
  row_of<float>(args.out, row)[channel] = sum / total;
}

}  // namespace

void pool(Queue& queue, const PoolArgs& args) {
  require(args.span() <= kMostTerms, "pooling covers up to {} tokens on CUDA, not {}", kMostTerms,
          args.span());
  const auto over = [&](int channels) -> LaunchShape {
    return {.grid = dim3(args.out.rows, ceil_div(channels, kThreads)), .block = kThreads};
  };
  queue.launch("keep rows for pooling", keep_rows, over(args.channels()), args);
  queue.launch("pool rows", pool_rows, over(args.out.cols), args);
}

}  // namespace baleen::cuda
