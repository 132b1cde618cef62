// RMS normalisation and FP8 quantisation. A block takes a row, and its size depends only on the width, so the
// squares are always summed in the same order.

#include <algorithm>

#include "backend/cuda/rows/octet.cuh"
#include "backend/cuda/rows/rows.h"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {
namespace {

constexpr int kMaxThreads = 1024;

// Called by whole warps. Lanes past the row's end bring zeros.
__device__ void store_codes(const Operand& out, int row, int column, const Octet& values) {
  float range = kSmallestFp8Range;
#pragma unroll
  for (const float value : values.at) range = fmaxf(range, fabsf(value));
  range = max_over_lanes<kFp8Block / kOctet>(range);
  if (column >= out.values.cols) return;
  const float scale = range / kFp8Max;
  const auto codes = [&](int i) -> uint32_t {
    return pack_fp8(values.at[i] / scale, values.at[i + 1] / scale);
  };
  *reinterpret_cast<uint2*>(row_of<uint8_t>(out.codes, row) + column) = {codes(0) | codes(2) << 16,
                                                                         codes(4) | codes(6) << 16};
  if (column % kFp8Block == 0) row_of<float>(out.scales, row)[column / kFp8Block] = scale;
}

__device__ Octet load_input(const Matrix& input, int row, int column) {
  return input.dtype == DType::kF32 ? Octet::load(row_of<float>(input, row) + column)
                                    : Octet::from_bf16(bf16_octet(input, row, column));
}

// A thread keeps its first octet in registers. Only rows wider than 8,192 have more, and those are read
// twice.
__global__ void __launch_bounds__(kMaxThreads) norm_rows(NormArgs args) {
  __shared__ float warp_sums[kMaxThreads / kWarp];
  let_next_kernel_start();
  const int row = blockIdx.x;
  const int width = args.input.cols;
  const int first = threadIdx.x * kOctet;
  const int pass = blockDim.x * kOctet;
  Octet weight = first < width ? Octet::load(args.weight + first) : Octet{};
  wait_for_earlier_kernels();

  Octet kept;
  float squares = 0.0F;
#pragma unroll 1
  for (int column = first; column < width; column += pass) {
    const uint4 addend = args.addend.data != nullptr ? bf16_octet(args.addend, row, column) : uint4{};
    Octet values = load_input(args.input, row, column);
    if (args.addend.data != nullptr) {
#pragma unroll
      for (int i = 0; i < kOctet; ++i) values.at[i] += Octet::from_bf16(addend).at[i] * args.addend_scale;
      values.store(row_of<float>(args.input, row) + column);
    }
#pragma unroll
    for (const float value : values.at) squares = fmaf(value, value, squares);
    if (column == first) kept = values;
  }
  squares = sum_over_lanes(squares);
  const int lane = threadIdx.x % kWarp;
  if (lane == 0) warp_sums[threadIdx.x / kWarp] = squares;
  __syncthreads();
  squares = sum_over_lanes(lane < blockDim.x / kWarp ? warp_sums[lane] : 0.0F);
  const float inverse = 1.0F / sqrtf(squares / static_cast<float>(width) + args.eps);

#pragma unroll 1
  for (int column = first; column - first < width; column += pass) {
    Octet out;
    if (column < width) {
      if (column != first) {
        kept = load_input(args.input, row, column);
        weight = Octet::load(args.weight + column);
      }
#pragma unroll
      for (int i = 0; i < kOctet; ++i) out.at[i] = kept.at[i] * inverse * weight.at[i];
      bf16_octet(args.out.values, row, column) = out.to_bf16();
    }
    if (args.out.codes.data != nullptr) store_codes(args.out, row, column, Octet::from_bf16(out.to_bf16()));
  }
}

__global__ void quantize_rows(Operand operand, const int32_t* counted) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int rows = counted != nullptr ? *counted : operand.values.rows;
  const int column = (blockIdx.y * blockDim.x + threadIdx.x) * kOctet;
  const bool inside = column < operand.values.cols;
  for (int row = blockIdx.x; row < rows; row += gridDim.x) {
    store_codes(operand, row, column,
                inside ? Octet::from_bf16(bf16_octet(operand.values, row, column)) : Octet{});
  }
}

int threads_for(int width, int most) { return std::min(round_up(width / kOctet, kWarp), most); }

}  // namespace

void norm(Queue& queue, const NormArgs& args) {
  queue.launch("norm_rows", norm_rows,
               {.grid = args.input.rows, .block = threads_for(args.input.cols, kMaxThreads)}, args);
}

void quantize(Queue& queue, const Operand& operand) {
  quantize_first(queue, operand, nullptr, operand.values.rows);
}

void quantize_first(Queue& queue, const Operand& operand, const int32_t* rows, int likely_rows) {
  const int threads = threads_for(operand.values.cols, 256);
  queue.launch("quantize_rows", quantize_rows,
               {.grid = dim3(likely_rows, ceil_div(operand.values.cols, threads * kOctet)), .block = threads},
               operand, rows);
}

}  // namespace baleen::cuda
