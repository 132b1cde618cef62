#include "backend/cuda/attention/views.h"
#include "backend/cuda/cuda.h"
#include "backend/cuda/link/link.h"
#include "backend/cuda/products/packer.h"
#include "backend/cuda/runtime/ceilings.h"
#include "backend/cuda/runtime/device.h"
#include "backend/cuda/sizes/sizing.h"
#include "backend/cuda/stream.h"
#include "backend/turns/turns.h"
#include "core/error.h"

namespace baleen {
namespace {

// What the back ends of a node have in common.
struct Commons {
  int gpus = 0;
  std::shared_ptr<cuda::PinnedMemory> pinned = std::make_shared<cuda::PinnedMemory>();
  std::shared_ptr<cuda::Links> links = std::make_shared<cuda::Links>();
};

// The kernels that a GPU runs, and what it is with them.
struct Outfit {
  const cuda::KernelSet& kernels;
  DeviceTraits traits;
};

Outfit outfit_for(const cuda::DeviceReport& gpu, KernelChoice choice) {
  if constexpr (!cuda::kAmd) {
    if (gpu.is_hopper() && choice != KernelChoice::kPortable)
      return {cuda::hopper_kernels(), cuda::Sizes<>(gpu.name).traits()};
  }
  require(choice != KernelChoice::kTuned,
          "the tuned kernels need a Hopper GPU, and this is {}; use --kernel-set portable", gpu.name);
  return {cuda::portable_kernels(),
          {.backend = cuda::kVendor.device,
           .name = gpu.name,
           .kernels = "portable-" + cuda::architecture_of(gpu),
           .graphs = true,
           .fast_fp8 = gpu.has_fp8()}};
}

class CudaBackend final : public cuda::Sizes<Backend> {
 public:
  CudaBackend(const Outfit& outfit, const cuda::Partition& partition, const Commons& commons)
      : Sizes(outfit.traits),
        kernels_(outfit.kernels),
        links_(commons.links),
        memory_(partition, commons.gpus, commons.pinned) {}

  MemoryUse memory() const override { return memory_.use(); }
  Ceilings measure_ceilings() override { return cuda::measure_ceilings(memory_, kernels_); }

  Buffer allocate(size_t bytes) override { return memory_.allocate(bytes); }
  Buffer allocate_host(size_t bytes) override { return memory_.allocate_host(bytes); }
  std::unique_ptr<Stream> make_stream() override { return cuda::make_stream(memory_, kernels_); }
  std::vector<HeadStripe> head_stripes(const PagedCache& cache, int heads, int width) const override {
    return cuda::attention::head_stripes(cache, heads, width);
  }
  std::shared_ptr<DeviceLink> open_link(const LinkMeeting& meeting) override {
    return links_->open(memory_, meeting);
  }

  std::unique_ptr<PackedMatrix> pack_matrix(const WeightSource& source) override {
    return packer_.pack_matrix(source);
  }
  std::unique_ptr<PackedMlps> pack_mlps(std::span<const MlpSource> sources) override {
    return packer_.pack_mlps(sources);
  }
  std::unique_ptr<PackedLatent> pack_latent(const LatentShape& shape,
                                            const WeightSource& up_projection) override {
    return kernels_.pack_latent(packer_, shape, up_projection);
  }

 private:
  const cuda::KernelSet& kernels_;
  std::shared_ptr<cuda::Links> links_;
  cuda::DeviceMemory memory_;
  cuda::Packer packer_{memory_};
};

}  // namespace

std::string_view gpu_backend_name() { return cuda::kVendor.device; }

void prepare_cuda_for_ranks() { cuda::prepare_for_waiting_kernels(); }

std::optional<std::string> why_no_cuda_device() { return cuda::why_refused(cuda::probe_device()); }

std::vector<size_t> cuda_device_bytes() {
  int count = 0;
  cuda::check(cudaGetDeviceCount(&count), "counting GPUs");
  std::vector<size_t> bytes;
  for (int gpu = 0; gpu < count; ++gpu) {
    const cuda::DeviceReport report = cuda::probe_device(gpu);
    cuda::check(report.status, "asking for a GPU's memory");
    bytes.push_back(report.total_bytes);
  }
  return bytes;
}

std::unique_ptr<Backend> make_cuda_backend(int gpu, KernelChoice kernels) {
  const cuda::DeviceReport report = cuda::probe_device(gpu);
  if (const std::optional<std::string> reason = cuda::why_refused(report)) fail("{}", *reason);
  return std::make_unique<CudaBackend>(outfit_for(report, kernels), cuda::Partition::divide(gpu, 1)[0],
                                       Commons{});
}

void borrow_cuda_stream(Stream& stream, void* other) {
  cuda::borrow(stream, static_cast<cudaStream_t>(other));
}

std::vector<std::unique_ptr<Backend>> make_cuda_backends(int first_rank, int ranks, int ranks_per_gpu,
                                                         KernelChoice kernels) {
  require(ranks > 0 && ranks_per_gpu > 0, "cannot open {} ranks with {} on each GPU", ranks, ranks_per_gpu);
  if (ranks > 1) prepare_cuda_for_ranks();
  if (const std::optional<std::string> reason = why_no_cuda_device()) fail("{}", *reason);
  const int gpus = ceil_div(ranks, ranks_per_gpu);
  const std::vector<cuda::DeviceReport> reports = cuda::probe_devices(gpus);
  if (const std::optional<std::string> reason = cuda::why_refused(reports, ranks, ranks_per_gpu))
    fail("{}", *reason);
  if (ranks > 1) cuda::require_prepared_for_waiting_kernels();

  const Commons commons{.gpus = gpus};
  std::vector<std::unique_ptr<Backend>> backends;
  for (int gpu = 0; gpu < gpus; ++gpu) {
    const auto open = [&](const cuda::Partition& partition) {
      return std::make_unique<CudaBackend>(outfit_for(reports[gpu], kernels), partition, commons);
    };
    const Range sharers = fixed_part(ranks, ranks_per_gpu, gpu);
    if (sharers.count <= cuda::Partition::kMostParts) {
      for (const cuda::Partition& part : cuda::Partition::divide(gpu, sharers.count))
        backends.push_back(open(part));
    } else {
      std::ranges::move(
          take_turns(open(cuda::Partition::divide(gpu, 1)[0]), {first_rank + sharers.first, sharers.count}),
          std::back_inserter(backends));
    }
  }
  return backends;
}

}  // namespace baleen
