#include "backend/cuda/stream.h"

#include <optional>

#include "backend/cuda/arguments.h"
#include "backend/cuda/attention/attention.h"
#include "backend/cuda/exchange/exchange.h"
#include "backend/cuda/rows/rows.h"
#include "backend/cuda/rows/upkeep.h"
#include "backend/cuda/runtime/device.h"
#include "core/error.h"

namespace baleen::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(const Queue& queue) {
    check(cudaEventRecord(event_.get(), queue.handle()), "recording an event");
  }

  bool reached() override {
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status != cudaErrorNotReady) check(status, "running work on the GPU");
    return status == cudaSuccess;
  }
  void wait() override { check(cudaEventSynchronize(event_.get()), "running work on the GPU"); }

 private:
  OwnedEvent event_ = make_event(cudaEventDisableTiming);
};

struct CudaGraph final : Graph {
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable;
};

class CudaStream final : public Stream {
 public:
  CudaStream(DeviceMemory& memory, const KernelSet& kernels)
      : memory_(memory), kernels_(kernels), queue_(memory.make_queue()) {}

  void borrow(cudaStream_t stream) { queue_->borrow(stream); }

  void embed(const EmbedArgs& args) override { run(cuda::embed, args, args.out); }
  void norm(const NormArgs& args) override { run(cuda::norm, args, args.input); }
  void quantize(const Operand& operand) override { run(cuda::quantize, operand, operand.values); }
  void linear(const LinearArgs& args) override { run(kernels_.linear, args, args.out); }
  void gather(const GatherArgs& args) override { run(cuda::gather, args, args.out); }
  void mlp(const MlpArgs& args) override {
    run(kernels_.mlp, args, args.out);
    if (args.out.rows > 0) launches_after_mlp_ = queue_->launches();
  }
  void route(const RouteArgs& args) override { run(cuda::route, args, args.logits); }
  void experts(const ExpertsArgs& args) override {
    if (args.out.rows == 0) return;
    check_arguments(args);
    kernels_.experts(queue(), args, launches_after_mlp_ == queue_->launches());
  }
  void combine(const CombineArgs& args) override { run(cuda::combine, args, args.out); }
  void latent_attention(const LatentAttentionArgs& args) override {
    run(kernels_.latent_attention, args, args.out);
  }
  void grouped_attention(const GroupedAttentionArgs& args) override {
    run(cuda::grouped_attention, args, args.out, kernels_);
  }
  void add_bias(const BiasArgs& args) override { run(cuda::add_bias, args, args.rows); }
  void mix(const MixArgs& args) override { run(cuda::mix, args, args.out); }
  void prepare_heads(const HeadsArgs& args) override { run(cuda::prepare_heads, args, args.rows); }
  void pool(const PoolArgs& args) override { run(cuda::pool, args, args.out); }
  void select_keys(const SelectArgs& args) override { run(cuda::select_keys, args, args.queries, kernels_); }
  void compressed_attention(const CompressedAttentionArgs& args) override {
    run(cuda::compressed_attention, args, args.out, kernels_);
  }
  void speculate(const SpeculateArgs& args) override { cuda::speculate(queue(), args); }
  void sample(const SampleArgs& args) override { run(kernels_.sample, args, args.logits); }
  void exchange(const ExchangeOp& op) override { cuda::exchange(queue(), op); }
  void tally(const TallyArgs& args) override { cuda::tally(queue(), args); }
  void digest(const DigestArgs& args) override { cuda::digest(queue(), args); }
  void stamp(int64_t* nanoseconds) override {
    const bool after_mlp = launches_after_mlp_ == queue_->launches();
    cuda::stamp(queue(), nanoseconds);
    if (after_mlp) launches_after_mlp_ = queue_->launches();
  }

  void upload(void* device, const void* host, size_t bytes) override {
    if (bytes == 0) return;
    make_way_for(host);
    check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, handle()), "copying to the GPU");
  }
  void download(void* host, const void* device, size_t bytes) override {
    if (bytes == 0) return;
    make_way_for(host);
    check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, handle()), "copying from the GPU");
  }
  // Not a kernel of ours, because the next kernel may read weights before such a one has ended.
  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, handle()), "copying GPU memory");
  }
  void fill(void* device, std::byte value, size_t bytes) override {
    if (bytes == 0) return;
    check(cudaMemsetAsync(device, static_cast<int>(value), bytes, handle()), "filling GPU memory");
  }

  std::unique_ptr<Event> record() override { return std::make_unique<CudaEvent>(queue()); }

  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    const auto graph = capture_graph(enqueue);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph.get()), "building a graph");
    auto result = std::make_unique<CudaGraph>();
    result->executable.reset(executable);
    check(cudaGraphUpload(executable, handle()), "uploading a graph");
    return result;
  }
  void replay(const Graph& graph) override {
    launches_after_mlp_.reset();
    check(cudaGraphLaunch(static_cast<const CudaGraph&>(graph).executable.get(), handle()),
          "replaying a graph");
  }

 private:
  using OwnedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;

  Queue& queue() {
    use_gpu(memory_.gpu());
    return *queue_;
  }
  cudaStream_t handle() { return queue().handle(); }

  // The driver copies pageable memory for one stream at a time. If that one stood behind an await, it would
  // hold up the rank that is awaited.
  void make_way_for(const void* host) {
    cudaStreamCaptureStatus capture{};
    check(cudaStreamIsCapturing(handle(), &capture), "running work on the GPU");
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, host), "looking up host memory");
    if (attributes.type == cudaMemoryTypeUnregistered && capture == cudaStreamCaptureStatusNone)
      queue_->wait();
  }

  template <class Args, class... More>
  void run(KernelSet::Launch<Args, More...> operation, const Args& args, const Matrix& rows,
           const More&... more) {
    if (rows.rows == 0) return;
    check_arguments(args);
    operation(queue(), args, more...);
  }

  // In thread-local mode, so that other threads may allocate and wait meanwhile, or enqueue here.
  OwnedGraph capture_graph(const std::function<void()>& enqueue) {
    const auto held = memory_.hold_releases();
    check(cudaStreamBeginCapture(handle(), cudaStreamCaptureModeThreadLocal), "starting a capture");
    cudaGraph_t graph = nullptr;
    try {
      enqueue();
    } catch (...) {
      launches_after_mlp_.reset();
      if (cudaStreamEndCapture(handle(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
      cudaGetLastError();
      throw;
    }
    launches_after_mlp_.reset();
    check(cudaStreamEndCapture(handle(), &graph), "capturing a graph");
    return OwnedGraph(graph);
  }

  DeviceMemory& memory_;
  const KernelSet& kernels_;
  std::shared_ptr<Queue> queue_;
  std::optional<uint64_t> launches_after_mlp_;  // the queue's count when mlp() last ended
};

}  // namespace

std::unique_ptr<Stream> make_stream(DeviceMemory& memory, const KernelSet& kernels) {
  return std::make_unique<CudaStream>(memory, kernels);
}

void borrow(Stream& stream, cudaStream_t other) { dynamic_cast<CudaStream&>(stream).borrow(other); }

}  // namespace baleen::cuda
