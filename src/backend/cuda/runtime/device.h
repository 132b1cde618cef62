#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <string>

namespace baleen::cuda {

// What this machine says of its first visible GPU.
struct DeviceReport {
  int driver_version = 0;            // as CUDA numbers it; zero without a driver
  cudaError_t status = cudaSuccess;  // of asking for the rest
  std::string name;
  int major = 0;
  int minor = 0;
};

DeviceReport probe_device();

std::optional<std::string> why_refused(const DeviceReport& report);

}  // namespace baleen::cuda
