#include "cli/backends.h"

#include "backend/cpu/cpu.h"
#include "core/error.h"

#ifdef BALEEN_HAS_CUDA
#include "backend/cuda/cuda.h"
#endif

namespace baleen {

std::unique_ptr<Backend> open_backend(DeviceChoice device, int threads, const Log& log) {
  if (device == DeviceChoice::kCpu) return make_cpu_backend(threads);
#ifdef BALEEN_HAS_CUDA
  const std::optional<std::string> obstacle = why_no_cuda_device();
  if (!obstacle) return make_cuda_backend();
  const std::string& reason = *obstacle;
#else
  const std::string reason = "this build has no CUDA back end";
#endif
  require(device == DeviceChoice::kAuto, "--device cuda cannot be used: {}", reason);
  log.info("Using the CPU: {}", reason);
  return make_cpu_backend(threads);
}

}  // namespace baleen
