#include "backend/cuda/runtime/device.h"

#include <fmt/format.h>

namespace baleen::cuda {

DeviceReport probe_device() {
  DeviceReport report;
  cudaDriverGetVersion(&report.driver_version);
  cudaDeviceProp properties{};
  report.status = cudaGetDeviceProperties(&properties, 0);
  cudaGetLastError();
  report.name = properties.name;
  report.major = properties.major;
  report.minor = properties.minor;
  return report;
}

std::optional<std::string> why_refused(const DeviceReport& report) {
  if (report.driver_version == 0) return "no NVIDIA driver is installed";
  if (report.status == cudaErrorInsufficientDriver) {
    return fmt::format(
        "the NVIDIA driver supports CUDA {}.{}, and this build needs CUDA {}; update the driver",
        report.driver_version / 1000, report.driver_version % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (report.status == cudaErrorNoDevice) return "no NVIDIA GPU is visible; check CUDA_VISIBLE_DEVICES";
  if (report.status != cudaSuccess) {
    return fmt::format("CUDA could not start: {} ({})", cudaGetErrorString(report.status),
                       cudaGetErrorName(report.status));
  }
  if (report.major != 9 || report.minor != 0) {
    return fmt::format(
        "the GPU is {}, with compute capability {}.{}, and the CUDA back end needs 9.0 (H100, H200, H800 or "
        "H20); "
        "choose another with CUDA_VISIBLE_DEVICES, or use --device cpu",
        report.name, report.major, report.minor);
  }
  return std::nullopt;
}

}  // namespace baleen::cuda
