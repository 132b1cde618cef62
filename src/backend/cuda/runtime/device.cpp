#include "backend/cuda/runtime/device.h"

#include <algorithm>

#include "backend/cuda/runtime/status.h"
#include "core/arithmetic.h"
#include "core/error.h"

namespace baleen::cuda {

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

std::optional<std::string> why_refused(std::span<const DeviceReport> gpus, int ranks, int ranks_per_gpu) {
  const int visible = static_cast<int>(gpus.size());
  if (const int needed = ceil_div(ranks, ranks_per_gpu); visible < needed) {
    return fmt::format(
        "this node's {} ranks need {} GPUs, and {} {} visible; check {}, use fewer ranks or "
        "more nodes, or share GPUs with --ranks-per-gpu {}",
        ranks, needed, visible, visible == 1 ? "is" : "are", kVendor.visible_variable,
        ceil_div(ranks, visible));
  }
  for (int gpu = 0; gpu < visible; ++gpu) {
    if (gpus[gpu].status != cudaSuccess) return fmt::format("GPU {}: {}", gpu, *why_refused(gpus[gpu]));
    if (gpus[gpu].name == gpus[0].name) continue;
    return fmt::format("GPU {} is {} and GPU 0 is {}; choose GPUs of one model with {}", gpu, gpus[gpu].name,
                       gpus[0].name, kVendor.visible_variable);
  }
  for (int gpu = 0; gpu < visible; ++gpu) {
    if (gpus[gpu].out_of_reach.empty()) continue;
    return fmt::format(
        "GPU {} has no peer access to GPU {}, which the ranks of a node need; choose others with "
        "{} (see {}), or start them as separate nodes",
        gpu, gpus[gpu].out_of_reach[0], kVendor.visible_variable, kVendor.peer_command);
  }
  return std::nullopt;
}

void use_gpu(int gpu) { check(cudaSetDevice(gpu), "choosing a GPU"); }

}  // namespace baleen::cuda
