#include "cli/backends.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/host.h"
#include "backend/cuda/sizes/sizing.h"
#include "cli/loading.h"
#include "core/error.h"

#ifdef BALEEN_HAS_CUDA
#include "backend/cuda/cuda.h"
#endif

namespace baleen {
namespace {

Backends open_cpu_backends(const ModelOptions& options, int ranks, const Log& log) {
  if (options.ranks_per_gpu) log.info("--ranks-per-gpu has no effect here: the ranks are on the CPU");
  const int threads = options.threads > 0 ? options.threads : cpu::usable_processors();
  if (threads < ranks) log.info("Using {} threads and not {}, since each rank needs one", ranks, threads);
  Backends backends;
  for (int i = 0; i < ranks; ++i) {
    backends.push_back(make_cpu_backend(std::max(1, even_part(threads, ranks, i).count)));
  }
  return backends;
}

bool takes_gpus(DeviceChoice choice, const Log& log) {
  if (choice == DeviceChoice::kCpu) return false;
#ifdef BALEEN_HAS_CUDA
  const std::optional<std::string> obstacle = why_no_cuda_device();
  if (!obstacle) return true;
  const std::string& reason = *obstacle;
#else
  const std::string reason = "this build has no CUDA back end";
#endif
  require(choice == DeviceChoice::kAuto, "--device cuda cannot be used: {}", reason);
  log.info("Using the CPU: {}", reason);
  return false;
}

}  // namespace

Backends open_backends(const ModelOptions& options, Range ranks, const Log& log) {
#ifdef BALEEN_HAS_CUDA
  if (options.device != DeviceChoice::kCpu && (ranks.count > 1 || options.engine.layout.ranks() > 1))
    prepare_cuda_for_ranks();
#endif
  if (!takes_gpus(options.device, log)) return open_cpu_backends(options, ranks.count, log);
#ifdef BALEEN_HAS_CUDA
  return make_cuda_backends(ranks.first, ranks.count,
                            std::min(options.ranks_per_gpu.value_or(1), ranks.count));
#else
  return {};
#endif
}

std::vector<size_t> usable_gpus(DeviceChoice choice, const Log& log) {
  if (!takes_gpus(choice, log)) return {};
#ifdef BALEEN_HAS_CUDA
  return cuda_device_bytes();
#else
  return {};
#endif
}

std::unique_ptr<Sizing> absent_gpu() { return std::make_unique<cuda::Sizes<>>("an H100-class GPU"); }

}  // namespace baleen
