// What runtime/device.h, launch.h and partition.h leave to the vendor, for AMD's GPUs.

#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "backend/cuda/amd/clock.h"
#include "backend/cuda/runtime/device.h"
#include "backend/cuda/runtime/launch.h"
#include "backend/cuda/runtime/partition.h"
#include "core/error.h"

namespace baleen::cuda {
namespace {

constexpr const char* kDriverFile = "/dev/kfd";

int attribute_of(int gpu, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, gpu), "asking about a GPU");
  return value;
}

}  // namespace

DeviceReport probe_device(int gpu) {
  DeviceReport report;
  char name[256] = {};
  int count = 0;
  report.status = cudaGetDeviceCount(&count);
  if (report.status == cudaSuccess) report.status = hipDeviceGetName(name, sizeof name - 1, gpu);
  if (report.status == cudaSuccess) report.status = hipDeviceTotalMem(&report.total_bytes, gpu);
  cudaGetLastError();
  if (report.status != cudaSuccess) return report;
  report.name = name;
  report.major = attribute_of(gpu, cudaDevAttrComputeCapabilityMajor);
  report.minor = attribute_of(gpu, cudaDevAttrComputeCapabilityMinor);
  report.clock_khz = attribute_of(gpu, hipDeviceAttributeWallClockRate);
  return report;
}

std::string architecture_of(const DeviceReport& /*report*/) { return "gfx942"; }

std::optional<std::string> why_refused(const DeviceReport& report) {
  if (report.status == cudaErrorNoDevice) {
    if (access(kDriverFile, F_OK) != 0)
      return fmt::format("there is no AMD GPU here: its driver's {} is missing", kDriverFile);
    return fmt::format("no AMD GPU is visible; check {}, and that this user may open {}",
                       kVendor.visible_variable, kDriverFile);
  }
  if (report.status != cudaSuccess)
    return fmt::format("HIP could not start: {}", cudaGetErrorString(report.status));
  if (report.major != 9 || report.minor != 4) {
    return fmt::format(
        "the GPU is {}, of the generation gfx{}{}x, and this build has kernels for gfx942 (MI300); choose "
        "another with {}, or use --device cpu",
        report.name, report.major, report.minor, kVendor.visible_variable);
  }
  if (report.clock_khz != amd::kClockKhz)
    return fmt::format("the GPU's wall clock runs at {} kHz, and the kernels count on {}", report.clock_khz,
                       amd::kClockKhz);
  return std::nullopt;
}

void prepare_for_waiting_kernels() {
  static std::once_flag once;
  std::call_once(once, [] {
    setenv("HIP_ENABLE_DEFERRED_LOADING", "0", 1);
    // Streams beyond this many share hardware queues, where one could stand behind an await.
    setenv("GPU_MAX_HW_QUEUES", "16", 0);
  });
}

// HIP cannot be asked.
void require_prepared_for_waiting_kernels() {}

size_t shared_bytes_of(int gpu) { return attribute_of(gpu, cudaDevAttrMaxSharedMemoryPerBlock); }

bool load_kernel(const char* name, const void* kernel, size_t /*most_shared_bytes*/) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), fmt::format("loading the kernel {}", name));
  return false;
}

cudaError_t start_kernel(const void* kernel, const LaunchShape& shape, void** params, cudaStream_t stream,
                         bool /*early*/) {
  return hipLaunchKernel(kernel, shape.grid, shape.block, params, shape.shared_bytes, stream);
}

std::vector<Partition> Partition::divide(int gpu, int parts) {
  require(parts == 1, "an AMD GPU cannot be divided into {} parts", parts);
  use_gpu(gpu);
  return {Partition(gpu, 1)};
}

std::shared_ptr<Queue> Partition::make_queue() const { return std::make_shared<Queue>(gpu_); }

}  // namespace baleen::cuda
