#include <algorithm>
#include <new>

#include "backend/host/upkeep.h"
#include "backend/reference/operations.h"
#include "backend/reference/reference.h"
#include "core/error.h"
#include "ops/passed_event.h"

namespace baleen {
namespace {

struct ReferenceStream final : Stream {
  void embed(const EmbedArgs& args) override { reference::embed(args); }
  void norm(const NormArgs& args) override { reference::norm(args); }
  void quantize(const Operand& operand) override { reference::quantize(operand); }
  void linear(const LinearArgs& args) override { reference::linear(args); }
  void gather(const GatherArgs& args) override { reference::gather(args); }
  void mlp(const MlpArgs& args) override { reference::mlp(args); }
  void route(const RouteArgs& args) override { reference::route(args); }
  void experts(const ExpertsArgs& args) override { reference::experts(args); }
  void combine(const CombineArgs& args) override { reference::combine(args); }
  void latent_attention(const LatentAttentionArgs& args) override { reference::latent_attention(args); }
  void grouped_attention(const GroupedAttentionArgs& args) override { reference::grouped_attention(args); }
  void add_bias(const BiasArgs& args) override { reference::add_bias(args); }
  void mix(const MixArgs& args) override { reference::mix(args); }
  void prepare_heads(const HeadsArgs& args) override { reference::prepare_heads(args); }
  void pool(const PoolArgs& args) override { reference::pool(args); }
  void select_keys(const SelectArgs& args) override { reference::select_keys(args); }
  void compressed_attention(const CompressedAttentionArgs& args) override {
    reference::compressed_attention(args);
  }
  void speculate(const SpeculateArgs& args) override { host::speculate(args); }
  void sample(const SampleArgs& args) override { reference::sample(args); }
  void exchange(const ExchangeOp& op) override { reference::exchange(op); }
  void tally(const TallyArgs& args) override { host::tally(args); }
  void digest(const DigestArgs& args) override { host::digest(args); }
  void stamp(int64_t* nanoseconds) override { host::stamp(nanoseconds); }

  void upload(void* device, const void* host, size_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(host), bytes, static_cast<std::byte*>(device));
  }
  void download(void* host, const void* device, size_t bytes) override { upload(host, device, bytes); }
  void copy(void* to, const void* from, size_t bytes) override { upload(to, from, bytes); }
  void fill(void* device, std::byte value, size_t bytes) override {
    std::fill_n(static_cast<std::byte*>(device), bytes, value);
  }
  std::unique_ptr<Event> record() override { return std::make_unique<PassedEvent>(); }
  std::unique_ptr<Graph> capture(const std::function<void()>&) override {
    fail("the reference has no graphs");
  }
  void replay(const Graph&) override { fail("the reference has no graphs"); }
};

class ReferenceBackend final : public Backend {
 public:
  const DeviceTraits& traits() const override { return traits_; }
  MemoryUse memory() const override { return {kUnlimited, kUnlimited}; }
  Ceilings measure_ceilings() override { fail("the reference is not for benchmarks"); }

  // Every byte starts as 0xFF, a NaN in any float type, so that reading what was never written shows.
  Buffer allocate(size_t bytes) override {
    constexpr std::align_val_t kAlignment{1024};
    auto* data = static_cast<std::byte*>(::operator new(bytes, kAlignment));
    std::fill_n(data, bytes, std::byte{0xFF});
    return {data, [](std::byte* memory) { ::operator delete(memory, kAlignment); }};
  }
  Buffer allocate_host(size_t bytes) override { return allocate(bytes); }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<ReferenceStream>(); }
  // A token has all its keys and then all its values, and in FP8 the scales of each after both.
  std::vector<HeadStripe> head_stripes(const PagedCache& cache, int heads, int width) const override {
    const DType dtype = cache.fp8 ? DType::kFp8 : DType::kF32;
    const size_t half = size_of(dtype) * width / 2;
    std::vector<size_t> sizes = {half, half};
    if (cache.fp8) sizes.insert(sizes.end(), 2, half / kCacheGroup);
    std::vector<HeadStripe> stripes;
    for (size_t offset = 0; const size_t bytes : sizes) {
      stripes.push_back({offset, bytes, cache.page_size, cache_token_bytes(dtype, heads * width)});
      offset += heads * bytes;
    }
    return stripes;
  }

  std::unique_ptr<PackedMatrix> pack_matrix(const WeightSource& source) override {
    return std::make_unique<reference::Weight>(source);
  }
  std::unique_ptr<PackedMlps> pack_mlps(std::span<const MlpSource> sources) override {
    auto packed = std::make_unique<reference::Mlps>();
    packed->shape = MlpShape::of(sources);
    for (const MlpSource& source : sources) packed->each.push_back(std::make_unique<reference::Mlp>(source));
    return packed;
  }
  std::unique_ptr<PackedLatent> pack_latent(const LatentShape& shape,
                                            const WeightSource& up_projection) override {
    auto packed = std::make_unique<reference::Latent>(up_projection);
    packed->shape = shape;
    return packed;
  }

  size_t packed_bytes(const WeightShape& shape) const override {
    return sizeof(float) * shape.rows * shape.cols;
  }
  size_t packed_bytes(const MlpShape& shape) const override {
    const size_t biases = shape.biased ? sizeof(float) * (2 * shape.width + shape.hidden) : 0;
    return (3 * packed_bytes(WeightShape{shape.dtype, shape.width, shape.hidden}) + biases) * shape.count;
  }
  size_t packed_bytes(const LatentShape& shape) const override { return packed_bytes(shape.up_projection()); }

  size_t linear_scratch_bytes(const WeightShape&, int) const override { return 0; }
  size_t mlp_scratch_bytes(const MlpShape&, int) const override { return 0; }
  size_t experts_scratch_bytes(const MlpShape&, int, int) const override { return 0; }
  size_t attention_scratch_bytes(const LatentShape&, const StepLimits&) const override { return 0; }
  size_t attention_scratch_bytes(const GroupedShape&, const StepLimits&) const override { return 0; }
  size_t attention_scratch_bytes(const CompressedShape&, const StepLimits&) const override { return 0; }
  size_t attention_scratch_bytes(const IndexerShape&, const StepLimits&) const override { return 0; }
  size_t sample_scratch_bytes(int, int) const override { return 0; }

 private:
  static constexpr size_t kUnlimited = size_t{1} << 50;
  DeviceTraits traits_{.backend = "reference",
                       .name = "reference",
                       .kernels = "scalar",
                       .activation_dtype = DType::kF32,
                       .host_memory = true};
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace baleen
