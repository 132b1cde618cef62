#include "backend/cuda/runtime/device.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "backend/cuda/runtime/driver.h"
#include "backend/cuda/runtime/status.h"
#include "core/arithmetic.h"
#include "core/error.h"

namespace baleen::cuda {

DeviceReport probe_device(int gpu) {
  DeviceReport report;
  cudaDriverGetVersion(&report.driver_version);
  cudaDeviceProp properties{};
  report.status = cudaGetDeviceProperties(&properties, gpu);
  cudaGetLastError();
  report.name = properties.name;
  report.major = properties.major;
  report.minor = properties.minor;
  return report;
}

std::vector<DeviceReport> probe_devices(int count) {
  int visible = 0;
  check(cudaGetDeviceCount(&visible), "counting GPUs");
  count = std::min(count, visible);
  std::vector<DeviceReport> reports;
  for (int gpu = 0; gpu < count; ++gpu) {
    DeviceReport& report = reports.emplace_back(probe_device(gpu));
    for (int peer = 0; peer < count; ++peer) {
      int reaches = 1;
      if (peer != gpu) check(cudaDeviceCanAccessPeer(&reaches, gpu, peer), "asking for peer access");
      if (reaches == 0) report.out_of_reach.push_back(peer);
    }
  }
  return reports;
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

std::optional<std::string> why_refused(std::span<const DeviceReport> gpus, int ranks, int ranks_per_gpu) {
  const int visible = static_cast<int>(gpus.size());
  if (const int needed = ceil_div(ranks, ranks_per_gpu); visible < needed) {
    return fmt::format(
        "this node's {} ranks need {} GPUs, and {} {} visible; check CUDA_VISIBLE_DEVICES, use fewer ranks "
        "or "
        "more nodes, or share GPUs with --ranks-per-gpu {}",
        ranks, needed, visible, visible == 1 ? "is" : "are", ceil_div(ranks, visible));
  }
  for (int gpu = 0; gpu < visible; ++gpu) {
    if (gpus[gpu].status != cudaSuccess) return fmt::format("GPU {}: {}", gpu, *why_refused(gpus[gpu]));
    if (gpus[gpu].name == gpus[0].name) continue;
    return fmt::format("GPU {} is {} and GPU 0 is {}; choose GPUs of one model with CUDA_VISIBLE_DEVICES",
                       gpu, gpus[gpu].name, gpus[0].name);
  }
  for (int gpu = 0; gpu < visible; ++gpu) {
    if (gpus[gpu].out_of_reach.empty()) continue;
    return fmt::format(
        "GPU {} has no peer access to GPU {}, which the ranks of a node need; choose others with "
        "CUDA_VISIBLE_DEVICES (see nvidia-smi topo -p2p r), or start them as separate nodes",
        gpu, gpus[gpu].out_of_reach[0]);
  }
  return std::nullopt;
}

void use_gpu(int gpu) { check(cudaSetDevice(gpu), "choosing a GPU"); }

void prepare_for_waiting_kernels() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Loading a kernel on its first launch can wait for those that are running.
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    setenv("CUDA_MODULE_DATA_LOADING", "EAGER", 1);
    // A stream holds one of the GPU's queues while it has work. Each rank needs one, and its link two.
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  });
}

void require_prepared_for_waiting_kernels() {
  CUmoduleLoadingMode mode{};
  check(BALEEN_DRIVER_FUNCTION(cuModuleGetLoadingMode)(&mode), "asking how kernels are loaded");
  require(mode == CU_MODULE_EAGER_LOADING,
          "CUDA was started before it was prepared for several ranks; set CUDA_MODULE_LOADING=EAGER and "
          "CUDA_DEVICE_MAX_CONNECTIONS=32");
}

}  // namespace baleen::cuda
