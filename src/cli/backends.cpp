#include "cli/backends.h"

#include "audit/audit.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/host.h"
#include "backend/cuda/sizes/sizing.h"
#include "cli/loading.h"
#include "core/error.h"
#include "engine/build_name.h"

#ifdef BALEEN_HAS_CUDA
#include "backend/cuda/cuda.h"
#endif

namespace baleen {
namespace {

constexpr int kMostAuditThreads = 16;

// The CPU's own kernels are held to those of its oldest instruction set.
Audit audit_against_cpu(Backend& device, Audit::Length length) {
  const auto trusted = make_cpu_backend(std::min(cpu::usable_processors(), kMostAuditThreads),
                                        device.traits().host_memory ? cpu_kernel_sets().back() : "");
  Audit audit = run_audit(device, *trusted, length);
  audit.build = build_name();
  return audit;
}

void check_kernels(Backend& device, const ModelOptions& options, const Log& log) {
  if (!options.check_kernels && has_been_tested(device.traits())) return;
  const Audit audit = audit_against_cpu(device, Audit::Length::kShort);
  require_passed(audit);
  log.info("Kernels: {} cases on {} agree with the CPU's {} kernels ({:.1f} s)", audit.findings.size(),
           audit.tested.name, audit.trusted.kernels, audit.seconds);
}

Backends open_cpu_backends(const ModelOptions& options, int ranks, const Log& log) {
  if (options.ranks_per_gpu) log.info("--ranks-per-gpu has no effect here: the ranks are on the CPU");
  if (options.kernels != KernelChoice::kAuto)
    log.info("--kernel-set has no effect here: the ranks are on the CPU");
  const int threads = options.threads > 0 ? options.threads : cpu::usable_processors();
  if (threads < ranks) log.info("Using {} threads and not {}, since each rank needs one", ranks, threads);
  Backends backends;
  for (int i = 0; i < ranks; ++i) {
    backends.push_back(make_cpu_backend(std::max(1, even_part(threads, ranks, i).count)));
  }
  check_kernels(*backends.front(), options, log);
  return backends;
}

std::optional<std::string> why_no_gpu(DeviceChoice choice) {
#ifdef BALEEN_HAS_CUDA
  if (gpu_device_name(choice) == gpu_backend_name()) return why_no_cuda_device();
#endif
  return choice == DeviceChoice::kHip
             ? "this build has no HIP back end; ./run builds one where there is an AMD GPU"
             : "this build has no CUDA back end";
}

bool takes_gpus(DeviceChoice choice, const Log& log) {
  if (choice == DeviceChoice::kCpu) return false;
  const std::optional<std::string> reason = why_no_gpu(choice);
  if (!reason) return true;
  require(choice == DeviceChoice::kAuto, "--device {} cannot be used: {}", gpu_device_name(choice), *reason);
  log.info("Using the CPU: {}", *reason);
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
  // On a back end of its own, which gives all its memory back. A node's GPUs are of one model.
  check_kernels(*make_cuda_backend(0, options.kernels), options, log);
  return make_cuda_backends(ranks.first, ranks.count,
                            std::min(options.ranks_per_gpu.value_or(1), ranks.count), options.kernels);
#else
  return {};
#endif
}

Audit audit_device(const ModelOptions& options, const Log& log) {
  if (takes_gpus(options.device, log)) {
#ifdef BALEEN_HAS_CUDA
    return audit_against_cpu(*make_cuda_backend(0, options.kernels), Audit::Length::kLong);
#endif
  }
  return audit_against_cpu(*make_cpu_backend(options.threads), Audit::Length::kLong);
}

std::string_view gpu_device_name(DeviceChoice choice) {
#ifdef BALEEN_HAS_CUDA
  if (choice == DeviceChoice::kAuto) return gpu_backend_name();
#endif
  return choice == DeviceChoice::kHip ? "hip" : "cuda";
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
