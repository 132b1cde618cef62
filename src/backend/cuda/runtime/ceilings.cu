// Timing a kernel that does nothing but read memory, and one that does nothing but multiply. Both use random
// data, on which the chip draws more power and clocks lower than on zeros.

#include <algorithm>
#include <limits>

#include "backend/cuda/runtime/ceilings.h"
#include "backend/cuda/target/device.cuh"
#include "core/units.h"

namespace baleen::cuda {
namespace {

constexpr int kThreads = 256;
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

}  // namespace

Ceilings measure_ceilings(DeviceMemory& memory, const KernelSet& kernels) {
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
  const auto matrix_flops = [&](bool fp8) {
    double flops = 0;
    const double seconds = best_seconds(*queue, [&] { flops = kernels.exercise(*queue, fp8, sink); });
    return flops / seconds;
  };
  return {.read_bytes_per_second = static_cast<double>(blocks * kBlockBytes) / read_seconds,
          .bf16_flops = matrix_flops(false),
          .fp8_flops = matrix_flops(true)};
}

}  // namespace baleen::cuda
