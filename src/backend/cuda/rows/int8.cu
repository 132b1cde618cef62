// Quantisation to int8, with one scale a row. A block takes a row and reads it twice.

#include <algorithm>

#include "backend/cuda/rows/octet.cuh"
#include "backend/cuda/rows/rows.h"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {
namespace {

constexpr int kMaxThreads = 256;
constexpr uint32_t kInfinityBits = 0x7F800000;

// Magnitudes are compared as integers, among which a NaN is larger than any number.
__device__ float scale_of(const Matrix& values, int row) {
  __shared__ uint32_t warp_ranges[kMaxThreads / kWarp];
  uint32_t range = __float_as_uint(kSmallestInt8Range);
#pragma unroll 4
  for (int column = threadIdx.x * kOctet; column < values.cols; column += blockDim.x * kOctet) {
    const Octet octet = Octet::from_bf16(bf16_octet(values, row, column));
#pragma unroll
    for (const float value : octet.at) range = max(range, __float_as_uint(value) & 0x7FFFFFFF);
  }
  const int lane = threadIdx.x % kWarp;
  range = __reduce_max_sync(kAllLanes, range);
  __syncthreads();  // the last row's have been read
  if (lane == 0) warp_ranges[threadIdx.x / kWarp] = range;
  __syncthreads();
  range = __reduce_max_sync(kAllLanes, lane < blockDim.x / kWarp ? warp_ranges[lane] : 0);
  return __uint_as_float(range < kInfinityBits ? range : kInfinityBits | 1) / kInt8Max;
}

__global__ void __launch_bounds__(kMaxThreads) quantize_int8_rows(Int8Rows args) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const int rows = args.count != nullptr ? *args.count : args.out.codes.rows;
  for (int row = blockIdx.x; row < rows; row += gridDim.x) {
    const int source = args.sources != nullptr ? args.sources[row] : row;
    const float scale = scale_of(args.values, source);
    if (threadIdx.x == 0) *row_of<float>(args.out.scales, row) = scale;
#pragma unroll 2
    for (int column = threadIdx.x * kOctet; column < args.values.cols; column += blockDim.x * kOctet) {
      const Octet octet = Octet::from_bf16(bf16_octet(args.values, source, column));
      uint32_t codes[2] = {};
#pragma unroll
      for (int i = 0; i < kOctet; ++i)
        codes[i / 4] |= (__float2int_rn(octet.at[i] / scale) & 0xFFU) << i % 4 * 8;
      *reinterpret_cast<uint2*>(row_of<int8_t>(args.out.codes, row) + column) = {codes[0], codes[1]};
    }
  }
}

}  // namespace

void quantize_to_int8(Queue& queue, const Int8Rows& args, int likely_rows) {
  const int threads = std::min(round_up(args.values.cols / kOctet, kWarp), kMaxThreads);
  queue.launch("quantize_int8_rows", quantize_int8_rows, {.grid = likely_rows, .block = threads}, args);
}

}  // namespace baleen::cuda
