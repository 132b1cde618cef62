#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/cuda/target/api.h"

namespace baleen::cuda {

// What this machine says of one visible GPU.
struct DeviceReport {
  int driver_version = 0;            // as CUDA numbers it; zero without NVIDIA's driver
  cudaError_t status = cudaSuccess;  // of asking for the rest
  std::string name;
  int major = 0;
  int minor = 0;
  std::vector<int> out_of_reach;  // the other GPUs asked about whose memory it cannot use
  size_t total_bytes = 0;

  bool is_hopper() const { return !kAmd && major == 9 && minor == 0; }
  bool has_fp8() const { return 10 * major + minor >= 90; }
};

DeviceReport probe_device(int gpu = 0);
// The first `count` visible GPUs, or all if there are fewer.
std::vector<DeviceReport> probe_devices(int count);

// As the vendor's compiler names it.
std::string architecture_of(const DeviceReport& report);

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
