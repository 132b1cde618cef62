#include "profile/stamping_stream.h"

#include <array>
#include <utility>

#include "core/error.h"
#include "ops/exchange.h"
#include "ops/forwarding_stream.h"
#include "ops/step_listener.h"

namespace baleen {
namespace {

constexpr size_t kDeviceStamps = 1 << 15;

constexpr std::array kExchangeNames = {"signal", "await", "dispatch", "survey", "collect",
                                       "reply",  "relay", "settle",   "share",  "merge"};
static_assert(kExchangeNames.size() == std::variant_size_v<decltype(ExchangeOp::args)>);

struct StampedGraph final : Graph {
  std::unique_ptr<Graph> graph;
  std::vector<Track::Span> spans;
};

// Stamps gather on the device from its first slot on, and are copied to the end of a log in host memory. A
// graph's are at fixed slots, so the device's are copied before a replay.
class StampingStream final : public ForwardingStream, public StepListener {
 public:
  StampingStream(Backend& backend, size_t room, std::function<void(Track)> done)
      : ForwardingStream(backend.make_stream()),
        room_(room),
        done_(std::move(done)),
        stamps_(backend.allocate(kDeviceStamps * sizeof(int64_t))),
        log_(backend.allocate_host(room * sizeof(int64_t))) {}

  ~StampingStream() override {
    try {
      inner_->synchronize();
    } catch (const Error&) {
      return;  // the device has failed, which its rank reports
    }
    if (recording_) track_.steps.pop_back();
    const auto* time = reinterpret_cast<const int64_t*>(log_.get());
    for (Track::Step& step : track_.steps) {
      step.begin_ns = *time++;
      for (Track::Span& span : step.spans) span.end_ns = *time++;
    }
    done_(std::move(track_));
  }

  void begin_step(std::string kind) override {
    if (track_.unrecorded_steps > 0 || recording_) {
      ++track_.unrecorded_steps;
      return;
    }
    recording_ = true;
    track_.steps.push_back({std::move(kind)});
    write_stamp();
  }
  void end_step() override {
    if (recording_) mark({"results"});
    fetch_stamps();
    recording_ = false;
  }

  void embed(const EmbedArgs& args) override { run("embed", &Stream::embed, args); }
  void norm(const NormArgs& args) override { run("norm", &Stream::norm, args); }
  void quantize(const Operand& args) override { run("quantize", &Stream::quantize, args); }
  void linear(const LinearArgs& args) override { run("linear", &Stream::linear, args); }
  void gather(const GatherArgs& args) override { run("gather", &Stream::gather, args); }
  void mlp(const MlpArgs& args) override { run("mlp", &Stream::mlp, args); }
  void route(const RouteArgs& args) override { run("route", &Stream::route, args); }
  void experts(const ExpertsArgs& args) override { run("experts", &Stream::experts, args); }
  void combine(const CombineArgs& args) override { run("combine", &Stream::combine, args); }
  void latent_attention(const LatentAttentionArgs& args) override {
    run("latent_attention", &Stream::latent_attention, args);
  }
  void grouped_attention(const GroupedAttentionArgs& args) override {
    run("grouped_attention", &Stream::grouped_attention, args);
  }
  void add_bias(const BiasArgs& args) override { run("add_bias", &Stream::add_bias, args); }
  void mix(const MixArgs& args) override { run("mix", &Stream::mix, args); }
  void prepare_heads(const HeadsArgs& args) override { run("prepare_heads", &Stream::prepare_heads, args); }
  void pool(const PoolArgs& args) override { run("pool", &Stream::pool, args); }
  void select_keys(const SelectArgs& args) override { run("select_keys", &Stream::select_keys, args); }
  void compressed_attention(const CompressedAttentionArgs& args) override {
    run("compressed_attention", &Stream::compressed_attention, args);
  }
  void speculate(const SpeculateArgs& args) override { run("speculate", &Stream::speculate, args); }
  void sample(const SampleArgs& args) override { run("sample", &Stream::sample, args); }

  void exchange(const ExchangeOp& op) override {
    inner_->exchange(op);
    const uint8_t layer = std::visit([](const auto& args) { return args.turn.layer; }, op.args);
    mark({kExchangeNames[op.args.index()], layer == Fault::kNoLayer ? -1 : layer, true});
  }
  void upload(void* to, const void* from, size_t bytes) override {
    inner_->upload(to, from, bytes);
    mark({"upload"});
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    auto stamped = std::make_unique<StampedGraph>();
    const std::shared_ptr<void> restore(nullptr, [this](void*) {
      captured_ = nullptr;
      waiting_ = 0;
    });
    captured_ = &stamped->spans;
    stamped->graph = inner_->capture(enqueue);
    return stamped;
  }
  void replay(const Graph& graph) override {
    const auto& stamped = static_cast<const StampedGraph&>(graph);
    fetch_stamps();
    inner_->replay(*stamped.graph);
    if (!recording_) return;
    std::vector<Track::Span>& spans = track_.steps.back().spans;
    spans.insert(spans.end(), stamped.spans.begin(), stamped.spans.end());
    waiting_ = stamped.spans.size();
  }

 private:
  template <class Args>
  void run(const char* name, void (Stream::*operation)(const Args&), const Args& args) {
    (*inner_.*operation)(args);
    mark({name});
  }

  void mark(const Track::Span& span) {
    if (captured_ != nullptr) {
      require(waiting_ < kDeviceStamps, "--profile takes at most {} operations in a graph", kDeviceStamps);
      captured_->push_back(span);
      return write_stamp();
    }
    if (waiting_ == kDeviceStamps) fetch_stamps();
    if (!recording_) return;
    track_.steps.back().spans.push_back(span);
    write_stamp();
  }

  void write_stamp() { inner_->stamp(reinterpret_cast<int64_t*>(stamps_.get()) + waiting_++); }

  // A step that does not fit is dropped whole, and so are all after it.
  void fetch_stamps() {
    const size_t count = std::exchange(waiting_, 0);
    if (count > room_ - logged_) {
      track_.steps.pop_back();
      track_.unrecorded_steps = 1;
      recording_ = false;
    } else if (count > 0) {
      inner_->download(log_.get() + logged_ * sizeof(int64_t), stamps_.get(), count * sizeof(int64_t));
      logged_ += count;
    }
  }

  size_t room_;
  std::function<void(Track)> done_;
  Buffer stamps_;
  Buffer log_;
  size_t waiting_ = 0;  // on the device
  size_t logged_ = 0;
  bool recording_ = false;
  std::vector<Track::Span>* captured_ = nullptr;
  Track track_;
};

}  // namespace

std::unique_ptr<Stream> make_stamping_stream(Backend& backend, size_t room, std::function<void(Track)> done) {
  return std::make_unique<StampingStream>(backend, room, std::move(done));
}

}  // namespace baleen
