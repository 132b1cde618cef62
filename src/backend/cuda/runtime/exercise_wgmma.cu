#include "backend/cuda/ptx/dependency.cuh"
#include "backend/cuda/ptx/wgmma.cuh"
#include "backend/cuda/runtime/ceilings.h"

namespace baleen::cuda {
namespace {

constexpr int kThreads = 2 * kWarpgroup;

// Each warpgroup multiplies its own [64, 128 bytes] by a common [256, 128 bytes], over and over.
constexpr int kTileBytes = 64 * 128;
constexpr int kOperandBytes = 6 * kTileBytes;
constexpr int kRounds = 2000;

template <bool kFp8>
__global__ void __launch_bounds__(kThreads, 1) multiply_in_place(uint32_t* sink) {
  extern __shared__ __align__(1024) uint64_t operands[];
  wait_for_earlier_kernels();
  // Any sign and mantissa, and exponents that keep every value finite and near one.
  constexpr uint64_t kRandomBits = kFp8 ? 0x9F9F9F9F9F9F9F9F : 0x81FF81FF81FF81FF;
  constexpr uint64_t kFixedBits = kFp8 ? 0x2020202020202020 : 0x3E003E003E003E00;
  for (int i = threadIdx.x; i < kOperandBytes / 8; i += kThreads)
    operands[i] = (mix64(i) & kRandomBits) | kFixedBits;
  fence_async_proxy();
  __syncthreads();

  const uint64_t a =
      advance(describe(operands), __shfl_sync(0xFFFFFFFF, threadIdx.x / kWarpgroup, 0) * kTileBytes);
  const uint64_t b = advance(describe(operands), 2 * kTileBytes);
  float sums[128] = {};
  pin(sums);
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    wgmma_fence();
#pragma unroll
    for (int at = 0; at < 128; at += 32) {
      if constexpr (kFp8) {
        wgmma_fp8(sums, advance(a, at), advance(b, at), at > 0 || round % 32 > 0);
      } else {
        wgmma_bf16(sums, advance(a, at), advance(b, at), at > 0 || round % 32 > 0);
      }
    }
    wgmma_commit();
    wgmma_wait<1>();
  }
  wgmma_wait<0>();
  pin(sums);
  if (__float_as_uint(sums[0]) == 1) *sink = 1;
}

}  // namespace

double exercise_wgmma(Queue& queue, bool fp8, uint32_t* sink) {
  queue.launch("multiply_in_place", fp8 ? multiply_in_place<true> : multiply_in_place<false>,
               {.grid = queue.sm_count(), .block = kThreads, .shared_bytes = kOperandBytes}, sink);
  return 2.0 * 128 * 256 * (fp8 ? 128 : 64) * kRounds * queue.sm_count();
}

}  // namespace baleen::cuda
