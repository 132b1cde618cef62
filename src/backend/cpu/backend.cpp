#include <cstring>

#include "backend/cpu/attention.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/host.h"
#include "backend/cpu/memory.h"
#include "backend/cpu/operations.h"
#include "backend/cpu/weights.h"
#include "backend/host/upkeep.h"
#include "core/error.h"
#include "ops/passed_event.h"

namespace baleen {
namespace {

// Runs each call at once.
class CpuStream final : public Stream {
 public:
  explicit CpuStream(const cpu::Context& context) : context_(context) {}

  void embed(const EmbedArgs& args) override { cpu::embed(context_, args); }
  void norm(const NormArgs& args) override { cpu::norm(context_, args); }
  void quantize(const Operand& operand) override { cpu::quantize(context_, operand); }
  void linear(const LinearArgs& args) override { cpu::linear(context_, args); }
  void gather(const GatherArgs& args) override { cpu::gather(context_, args); }
  void mlp(const MlpArgs& args) override { cpu::mlp(context_, args); }
  void route(const RouteArgs& args) override { cpu::route(context_, args); }
  void experts(const ExpertsArgs& args) override { cpu::experts(context_, args); }
  void combine(const CombineArgs& args) override { cpu::combine(context_, args); }
  void latent_attention(const LatentAttentionArgs& args) override { cpu::latent_attention(context_, args); }
  void grouped_attention(const GroupedAttentionArgs& args) override {
    cpu::grouped_attention(context_, args);
  }
  void add_bias(const BiasArgs& args) override { cpu::add_bias(context_, args); }
  void mix(const MixArgs& args) override { cpu::mix(context_, args); }
  void prepare_heads(const HeadsArgs& args) override { cpu::prepare_heads(context_, args); }
  void pool(const PoolArgs& args) override { cpu::pool(context_, args); }
  void select_keys(const SelectArgs& args) override { cpu::select_keys(context_, args); }
  void compressed_attention(const CompressedAttentionArgs& args) override {
    cpu::compressed_attention(context_, args);
  }
  void speculate(const SpeculateArgs& args) override { host::speculate(args); }
  void sample(const SampleArgs& args) override { cpu::sample(context_, args); }
  void exchange(const ExchangeOp& op) override { cpu::exchange(context_, op); }
  void tally(const TallyArgs& args) override { host::tally(args); }
  void digest(const DigestArgs& args) override { host::digest(args); }
  void stamp(int64_t* nanoseconds) override { host::stamp(nanoseconds); }

  void upload(void* device, const void* host, size_t bytes) override {
    if (bytes > 0) std::memcpy(device, host, bytes);
  }
  void download(void* host, const void* device, size_t bytes) override {
    if (bytes > 0) std::memcpy(host, device, bytes);
  }
  void copy(void* to, const void* from, size_t bytes) override { upload(to, from, bytes); }
  void fill(void* device, std::byte value, size_t bytes) override {
    if (bytes > 0) std::memset(device, static_cast<int>(value), bytes);
  }

  std::unique_ptr<Event> record() override { return std::make_unique<PassedEvent>(); }
  std::unique_ptr<Graph> capture(const std::function<void()>&) override { fail(kNoGraphs); }
  void replay(const Graph&) override { fail(kNoGraphs); }

 private:
  static constexpr const char* kNoGraphs = "the CPU back end has no graphs";

  cpu::Context context_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, const cpu::Kernels& kernels)
      : pool_(threads),
        context_{kernels, pool_},
        traits_{
            .backend = "cpu",
            .name = fmt::format("{}, {} thread{}", cpu::processor_name(), threads, threads == 1 ? "" : "s"),
            .kernels = kernels.name,
            .host_memory = true} {}

  const DeviceTraits& traits() const override { return traits_; }
  MemoryUse memory() const override { return cpu::host_memory(); }
  Ceilings measure_ceilings() override {
    return cpu::measure_ceilings({*cpu::supported_kernels()[0], pool_});
  }

  Buffer allocate(size_t bytes) override { return cpu::allocate(bytes); }
  Buffer allocate_host(size_t bytes) override { return cpu::allocate(bytes); }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<CpuStream>(context_); }
  std::vector<HeadStripe> head_stripes(const PagedCache& cache, int /*heads*/, int width) const override {
    return {{.bytes = sizeof(uint16_t) * cpu::entry_words(cache, width) * cache.page_size}};
  }

  std::unique_ptr<PackedMatrix> pack_matrix(const WeightSource& source) override {
    return cpu::pack_matrix(context_, source);
  }
  std::unique_ptr<PackedMlps> pack_mlps(std::span<const MlpSource> sources) override {
    return cpu::pack_mlps(context_, sources);
  }
  std::unique_ptr<PackedLatent> pack_latent(const LatentShape& shape, const WeightSource& source) override {
    return cpu::pack_latent(context_, shape, source);
  }

  size_t packed_bytes(const WeightShape& shape) const override { return cpu::packed_bytes(shape); }
  size_t packed_bytes(const MlpShape& shape) const override { return cpu::packed_bytes(shape); }
  size_t packed_bytes(const LatentShape& shape) const override { return cpu::packed_bytes(shape); }

  size_t linear_scratch_bytes(const WeightShape& shape, int rows) const override {
    return cpu::linear_scratch_bytes(pool_.threads(), shape, rows);
  }
  size_t mlp_scratch_bytes(const MlpShape& shape, int rows) const override {
    return cpu::mlp_scratch_bytes(pool_.threads(), shape, rows);
  }
  size_t experts_scratch_bytes(const MlpShape& shape, int rows, int picks_per_row) const override {
    return cpu::mlp_scratch_bytes(pool_.threads(), shape, rows * picks_per_row);
  }
  size_t attention_scratch_bytes(const LatentShape& shape, const StepLimits& limits) const override {
    return cpu::attention_scratch_bytes(pool_.threads(), shape, limits);
  }
  size_t attention_scratch_bytes(const GroupedShape& shape, const StepLimits&) const override {
    return cpu::attention_scratch_bytes(pool_.threads(), shape);
  }
  size_t attention_scratch_bytes(const CompressedShape& shape, const StepLimits&) const override {
    return cpu::attention_scratch_bytes(pool_.threads(), shape);
  }
  size_t attention_scratch_bytes(const IndexerShape& shape, const StepLimits& limits) const override {
    return cpu::attention_scratch_bytes(pool_.threads(), shape, limits.rows);
  }
  size_t sample_scratch_bytes(int vocabulary, int) const override {
    return cpu::sample_scratch_bytes(pool_.threads(), vocabulary);
  }

 private:
  cpu::ThreadPool pool_;
  cpu::Context context_;
  DeviceTraits traits_;
};

}  // namespace

std::vector<std::string> cpu_kernel_sets() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) names.emplace_back(kernels->name);
  return names;
}

std::unique_ptr<Backend> make_cpu_backend(int threads, std::string_view kernels) {
  constexpr int kMostThreads = 1024;
  require(threads >= 0 && threads <= kMostThreads,
          "cannot run on {} threads; use 1 to {}, or 0 for all usable processors", threads, kMostThreads);
  std::string known;
  for (const cpu::Kernels* candidate : cpu::supported_kernels()) {
    if (kernels.empty() || kernels == candidate->name) {
      return std::make_unique<CpuBackend>(threads > 0 ? threads : cpu::usable_processors(), *candidate);
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", candidate->name);
  }
  fail("this processor cannot run the kernels '{}'; use one of {}", kernels, known);
}

}  // namespace baleen
