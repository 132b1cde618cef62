// What device.h and launch.h leave to the vendor, for NVIDIA's GPUs.

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "backend/cuda/runtime/device.h"
#include "backend/cuda/runtime/driver.h"
#include "backend/cuda/runtime/launch.h"
#include "core/error.h"

namespace baleen::cuda {
namespace {

constexpr int kKnownTargets[] = {80, 90, 100, 120};
constexpr int kBuiltTargets[] = {BALEEN_CUDA_TARGETS};

// What the driver reserves for each thread. It enlarges that only on an idle GPU, which one with a kernel
// that awaits another rank may never be.
constexpr size_t kMaxStackBytes = 1024;

}  // namespace

DeviceReport probe_device(int gpu) {
  DeviceReport report;
  cudaDriverGetVersion(&report.driver_version);
  cudaDeviceProp properties{};
  report.status = cudaGetDeviceProperties(&properties, gpu);
  cudaGetLastError();
  report.name = properties.name;
  report.major = properties.major;
  report.minor = properties.minor;
  report.total_bytes = properties.totalGlobalMem;
  return report;
}

std::string architecture_of(const DeviceReport& report) {
  return fmt::format("sm_{}{}", report.major, report.minor);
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
  // Machine code runs on later GPUs of its own generation.
  const auto serves = [&](int target) { return target / 10 == report.major && target % 10 <= report.minor; };
  if (std::ranges::any_of(kBuiltTargets, serves)) return std::nullopt;
  return fmt::format(
      "the GPU is {}, with compute capability {}.{}, and this build has kernels for sm_{}; {}choose another "
      "with CUDA_VISIBLE_DEVICES, or use --device cpu",
      report.name, report.major, report.minor, fmt::join(kBuiltTargets, ", sm_"),
      std::ranges::any_of(kKnownTargets, serves) ? "build with ./run on this machine, " : "");
}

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

size_t shared_bytes_of(int gpu) {
  int bytes = 0;
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu),
        "asking for shared memory");
  return bytes;
}

bool load_kernel(const char* name, const void* kernel, size_t most_shared_bytes) {
  const std::string doing = fmt::format("loading the kernel {}", name);
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), doing);
  require(attributes.localSizeBytes <= kMaxStackBytes,
          "the kernel {} needs {} bytes of stack; the limit is {}", name, attributes.localSizeBytes,
          kMaxStackBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(most_shared_bytes - attributes.sharedSizeBytes)),
        doing);
  // Kernels share a multiprocessor only if they agree on how its memory is divided.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared),
        doing);
  return attributes.ptxVersion >= 90;
}

cudaError_t start_kernel(const void* kernel, const LaunchShape& shape, void** params, cudaStream_t stream,
                         bool early) {
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (early) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (const dim3 cluster = shape.cluster; cluster.x * cluster.y * cluster.z > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {cluster.x, cluster.y, cluster.z};
  }
  const cudaLaunchConfig_t config = {
      .gridDim = shape.grid,
      .blockDim = shape.block,
      .dynamicSmemBytes = shape.shared_bytes,
      .stream = stream,
      .attrs = attributes,
      .numAttrs = count,
  };
  return cudaLaunchKernelExC(&config, kernel, params);
}

}  // namespace baleen::cuda
