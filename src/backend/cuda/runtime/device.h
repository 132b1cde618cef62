#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace baleen::cuda {

// What this machine says of one visible GPU.
struct DeviceReport {
  int driver_version = 0;            // as CUDA numbers it; zero without a driver
  cudaError_t status = cudaSuccess;  // of asking for the rest
  std::string name;
  int major = 0;
  int minor = 0;
  std::vector<int> out_of_reach;  // the other GPUs asked about whose memory it cannot use
};

DeviceReport probe_device(int gpu = 0);
// The first `count` visible GPUs, or all if there are fewer.
std::vector<DeviceReport> probe_devices(int count);

std::optional<std::string> why_refused(const DeviceReport& report);
// Why `ranks` cannot run on these GPUs, of which the first is not refused alone.
std::optional<std::string> why_refused(std::span<const DeviceReport> gpus, int ranks, int ranks_per_gpu);

// CUDA makes streams, events, tensor maps and launches for the GPU that the calling thread named last. So
// every way into the back end begins with this.
void use_gpu(int gpu);

// See prepare_cuda_for_ranks(). The second throws Error if the first came too late.
void prepare_for_waiting_kernels();
void require_prepared_for_waiting_kernels();

}  // namespace baleen::cuda
