// Kernels that do nothing but read memory, and nothing but multiply. Both use random data, on which the chip
// draws more power and clocks lower than on zeros.

#include <algorithm>
#include <limits>

#include "backend/cuda/ptx/dependency.cuh"
#include "backend/cuda/ptx/wgmma.cuh"
#include "backend/cuda/runtime/ceilings.h"
#include "core/units.h"

namespace baleen::cuda {
namespace {

constexpr int kThreads = 2 * kWarpgroup;
constexpr int kLoadsPerThread = 8;
constexpr size_t kBlockBytes = kThreads * kLoadsPerThread * sizeof(uint4);

__global__ void fill_randomly(uint64_t* data) {
  wait_for_earlier_kernels();
  constexpr size_t kWords = kBlockBytes / sizeof(uint64_t);
  for (size_t i = blockIdx.x * kWords + threadIdx.x; i < (blockIdx.x + 1) * kWords; i += kThreads)
    data[i] = mix64(i);
}

// The comparison keeps the loads alive, and all but never holds.
__global__ void read_memory(const uint4* data, uint32_t* sink) {
  wait_for_earlier_kernels();
  data += size_t{blockIdx.x} * kThreads * kLoadsPerThread + threadIdx.x;
  uint32_t folded = 0;
#pragma unroll
  for (int i = 0; i < kLoadsPerThread; ++i) {
    const uint4 value = __ldcg(data + i * kThreads);
    folded ^= value.x ^ value.y ^ value.z ^ value.w;
  }
  if (folded == 1) *sink = folded;
}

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

template <class Launch>
double best_seconds(Queue& queue, Launch launch) {
  const auto start = make_event(cudaEventDefault);
  const auto end = make_event(cudaEventDefault);
  float best = std::numeric_limits<float>::max();
  for (int repeat = 0; repeat < 10; ++repeat) {
    launch();  // keeps the device busy while the timed launch is enqueued
    check(cudaEventRecord(start.get(), queue.handle()), "recording an event");
    launch();
    check(cudaEventRecord(end.get(), queue.handle()), "recording an event");
    queue.wait();
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "timing a kernel");
    best = std::min(best, milliseconds);
  }
  return best / 1000.0;
}

template <bool kFp8>
double matrix_flops(Queue& queue, uint32_t* sink) {
  const LaunchShape shape = {.grid = queue.sm_count(), .block = kThreads, .shared_bytes = kOperandBytes};
  const double flops = 2.0 * 128 * 256 * (kFp8 ? 128 : 64) * kRounds * queue.sm_count();
  return flops / best_seconds(
                     queue, [&] { queue.launch("multiply_in_place", multiply_in_place<kFp8>, shape, sink); });
}

}  // namespace

Ceilings measure_ceilings(DeviceMemory& memory) {
  const std::shared_ptr<Queue> queue = memory.make_queue();
  const size_t blocks = std::min(4 * kGiB, memory.use().free_bytes / 2) / kBlockBytes;
  const Buffer data = memory.allocate(blocks * kBlockBytes);
  const Buffer sink_buffer = memory.allocate(sizeof(uint32_t));
  auto* sink = reinterpret_cast<uint32_t*>(sink_buffer.get());

  const LaunchShape shape = {.grid = static_cast<unsigned>(blocks), .block = kThreads};
  queue->launch("fill_randomly", fill_randomly, shape, reinterpret_cast<uint64_t*>(data.get()));
  const double read_seconds = best_seconds(*queue, [&] {
    queue->launch("read_memory", read_memory, shape, reinterpret_cast<const uint4*>(data.get()), sink);
  });
  return {.read_bytes_per_second = static_cast<double>(blocks * kBlockBytes) / read_seconds,
          .bf16_flops = matrix_flops<false>(*queue, sink),
          .fp8_flops = matrix_flops<true>(*queue, sink)};
}

}  // namespace baleen::cuda
