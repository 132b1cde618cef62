#include "engine/lagging_backend.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include "ops/exchange.h"
#include "ops/forwarding_backend.h"
#include "ops/speculation.h"
#include "ops/upkeep.h"

namespace baleen::test {
namespace {

using Calls = std::deque<std::function<void()>>;

struct Recording final : Graph {
  Calls calls;
};

class LaggingStream final : public Stream {
 public:
  LaggingStream(std::unique_ptr<Stream> inner, Lag& lag) : inner_(std::move(inner)), lag_(lag) {}

  void embed(const EmbedArgs& args) override { defer(&Stream::embed, args); }
  void norm(const NormArgs& args) override { defer(&Stream::norm, args); }
  void quantize(const Operand& operand) override { defer(&Stream::quantize, operand); }
  void linear(const LinearArgs& args) override { defer(&Stream::linear, args); }
  void gather(const GatherArgs& args) override { defer(&Stream::gather, args); }
  void mlp(const MlpArgs& args) override { defer(&Stream::mlp, args); }
  void route(const RouteArgs& args) override { defer(&Stream::route, args); }
  void experts(const ExpertsArgs& args) override { defer(&Stream::experts, args); }
  void combine(const CombineArgs& args) override { defer(&Stream::combine, args); }
  void latent_attention(const LatentAttentionArgs& args) override {
    defer(&Stream::latent_attention, on_device(args));
  }
  void grouped_attention(const GroupedAttentionArgs& args) override {
    defer(&Stream::grouped_attention, on_device(args));
  }
  void add_bias(const BiasArgs& args) override { defer(&Stream::add_bias, args); }
  void mix(const MixArgs& args) override { defer(&Stream::mix, args); }
  void prepare_heads(const HeadsArgs& args) override { defer(&Stream::prepare_heads, on_device(args)); }
  void pool(const PoolArgs& args) override { defer(&Stream::pool, on_device(args)); }
  void select_keys(const SelectArgs& args) override { defer(&Stream::select_keys, on_device(args)); }
  void compressed_attention(const CompressedAttentionArgs& args) override {
    CompressedAttentionArgs kept = args;
    kept.recent = on_device(args.recent);
    kept.pooled = on_device(args.pooled);
    defer(&Stream::compressed_attention, kept);
  }
  void speculate(const SpeculateArgs& args) override { defer(&Stream::speculate, args); }
  void sample(const SampleArgs& args) override { defer(&Stream::sample, args); }
  void exchange(const ExchangeOp& op) override { defer(&Stream::exchange, op); }
  void tally(const TallyArgs& args) override { defer(&Stream::tally, args); }
  void digest(const DigestArgs& args) override { defer(&Stream::digest, args); }
  void stamp(int64_t* nanoseconds) override { defer(&Stream::stamp, nanoseconds); }
  void copy(void* to, const void* from, size_t bytes) override { defer(&Stream::copy, to, from, bytes); }
  void upload(void* device, const void* host, size_t bytes) override {
    defer(&Stream::upload, device, host, bytes);
  }
  void fill(void* device, std::byte value, size_t bytes) override {
    defer(&Stream::fill, device, value, bytes);
  }

  void download(void* host, const void* device, size_t bytes) override {
    lag_.most_steps_ahead = std::max(lag_.most_steps_ahead.load(), ++downloads_);
    defer(&Stream::download, host, device, bytes);
    queue_.emplace_back([this] { --downloads_; });
  }

  std::unique_ptr<Event> record() override {
    return std::make_unique<Mark>(*this, finished_ + queue_.size());
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    auto graph = std::make_unique<Recording>();
    Calls earlier = std::exchange(queue_, {});
    try {
      enqueue();
    } catch (...) {
      queue_ = std::move(earlier);
      throw;
    }
    graph->calls = std::exchange(queue_, std::move(earlier));
    return graph;
  }

  void replay(const Graph& graph) override {
    ++lag_.replays;
    std::ranges::copy(static_cast<const Recording&>(graph).calls, std::back_inserter(queue_));
  }

 private:
  struct Mark final : Event {
    Mark(LaggingStream& owner, size_t calls) : stream(owner), calls_before(calls) {}
    bool reached() override { return stream.finished_ >= calls_before; }
    void wait() override {
      if (stream.lag_.before_waiting) stream.lag_.before_waiting();
      for (; !reached(); ++stream.finished_, stream.queue_.pop_front()) stream.queue_.front()();
    }

    LaggingStream& stream;
    size_t calls_before;
  };

  // The host's list of segments will be gone by the time the call runs.
  template <class Args>
  static Args on_device(Args args) {
    args.layout.host_segments = {args.layout.segments, args.layout.host_segments.size()};
    return args;
  }

  template <class Method, class... Args>
  void defer(Method method, Args... args) {
    queue_.emplace_back([=, this] { (*inner_.*method)(args...); });
  }

  std::unique_ptr<Stream> inner_;
  Lag& lag_;
  Calls queue_;
  size_t finished_ = 0;
  int downloads_ = 0;
};

class LaggingBackend final : public ForwardingBackend {
 public:
  LaggingBackend(std::unique_ptr<Backend> inner, Lag& lag)
      : ForwardingBackend(std::move(inner)), traits_(inner_->traits()), lag_(lag) {
    traits_.graphs = true;
  }

  const DeviceTraits& traits() const override { return traits_; }
  Ceilings measure_ceilings() override { return {1e9, 1e9, 1e9}; }

  Buffer allocate(size_t bytes) override { return allocate_host(bytes); }
  Buffer allocate_host(size_t bytes) override {
    Buffer buffer = inner_->allocate(bytes);
    std::memset(buffer.get(), 0xFF, bytes);
    return buffer;
  }
  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<LaggingStream>(inner_->make_stream(), lag_);
  }

 private:
  DeviceTraits traits_;
  Lag& lag_;
};

}  // namespace

std::unique_ptr<Backend> make_lagging_backend(std::unique_ptr<Backend> inner, Lag& lag) {
  return std::make_unique<LaggingBackend>(std::move(inner), lag);
}

}  // namespace baleen::test
