#include "backend/turns/shared_stream.h"

#include <utility>

#include "core/error.h"
#include "ops/exchange.h"

namespace baleen::turns {
namespace {

struct JointGraph final : Graph {
  std::shared_ptr<Graph> graph;
  Patience patience;
};

// The device's first rank starts and ends captures, and launches graphs.
class SharedStream final : public Stream {
 public:
  SharedStream(Commons& commons, int rank) : commons_(commons), rank_(rank) {}

  void embed(const EmbedArgs& args) override { turn()->embed(args); }
  void norm(const NormArgs& args) override { turn()->norm(args); }
  void quantize(const Operand& operand) override { turn()->quantize(operand); }
  void linear(const LinearArgs& args) override { turn()->linear(args); }
  void gather(const GatherArgs& args) override { turn()->gather(args); }
  void mlp(const MlpArgs& args) override { turn()->mlp(args); }
  void route(const RouteArgs& args) override { turn()->route(args); }
  void experts(const ExpertsArgs& args) override { turn()->experts(args); }
  void combine(const CombineArgs& args) override { turn()->combine(args); }
  void latent_attention(const LatentAttentionArgs& args) override { turn()->latent_attention(args); }
  void grouped_attention(const GroupedAttentionArgs& args) override { turn()->grouped_attention(args); }
  void add_bias(const BiasArgs& args) override { turn()->add_bias(args); }
  void mix(const MixArgs& args) override { turn()->mix(args); }
  void prepare_heads(const HeadsArgs& args) override { turn()->prepare_heads(args); }
  void pool(const PoolArgs& args) override { turn()->pool(args); }
  void select_keys(const SelectArgs& args) override { turn()->select_keys(args); }
  void compressed_attention(const CompressedAttentionArgs& args) override {
    turn()->compressed_attention(args);
  }
  void speculate(const SpeculateArgs& args) override { turn()->speculate(args); }
  void sample(const SampleArgs& args) override { turn()->sample(args); }
  void tally(const TallyArgs& args) override { turn()->tally(args); }
  void digest(const DigestArgs& args) override { turn()->digest(args); }
  void stamp(int64_t* nanoseconds) override { turn()->stamp(nanoseconds); }
  void upload(void* to, const void* from, size_t bytes) override { turn()->upload(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override { turn()->download(to, from, bytes); }
  void copy(void* to, const void* from, size_t bytes) override { turn()->copy(to, from, bytes); }
  void fill(void* to, std::byte value, size_t bytes) override { turn()->fill(to, value, bytes); }
  std::unique_ptr<Event> record() override { return turn()->record(); }

  void exchange(const ExchangeOp& op) override {
    if (const auto* args = std::get_if<AwaitArgs>(&op.args)) return await(*args);
    turn()->exchange(op);
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    const auto take_part = [&] {
      meet_all(patience_);
      capturing_ = true;
      enqueue();
      meet_all(patience_);
    };
    jointly("capturing", [&] {
      meet_all(patience_);
      leads() ? capture_for_all(take_part) : take_part();
      meet_all(patience_);
    });
    auto joint = std::make_unique<JointGraph>();
    joint->graph = std::exchange(own_graph(), nullptr);
    joint->patience = patience_;
    return joint;
  }

  void replay(const Graph& graph) override {
    const auto& joint = static_cast<const JointGraph&>(graph);
    jointly("replaying", [&] {
      own_graph() = joint.graph;
      meet_all(joint.patience);
      if (leads()) {
        for (int i = 0; i < commons_.ranks.count; ++i) {
          require(std::exchange(commons_.graphs[i], nullptr) == joint.graph,
                  "ranks {} and {} take turns on one device, and chose different graphs", rank_, rank_ + i);
        }
        turn()->replay(*joint.graph);
      }
      meet_all(joint.patience);
    });
  }

 private:
  // The real stream, until the end of the statement.
  struct Hold {
    std::unique_lock<std::mutex> lock;
    Stream* stream;
    Stream* operator->() const { return stream; }
  };

  // Nothing that is meant for a graph may run, and nothing else may end up in one.
  Hold turn() {
    std::unique_lock lock(commons_.mutex);
    if (capturing_) {
      commons_.barriers.throw_if_abandoned();
    } else {
      require(commons_.capture_ended.wait_for(lock, patience_.timeout, [&] { return !commons_.capturing; }),
              "rank {} has waited too long for the end of a capture on its device", rank_);
    }
    return {std::move(lock), commons_.stream.get()};
  }

  bool leads() const { return rank_ == commons_.ranks.first; }
  std::shared_ptr<Graph>& own_graph() { return commons_.graphs[rank_ - commons_.ranks.first]; }

  void await(AwaitArgs args) {
    patience_ = {std::chrono::nanoseconds(args.timeout_ns), args.stop};
    const std::vector<int> absent = commons_.barriers.meet(rank_, args.party, patience_);
    if (capturing_) require_none(absent, patience_);
    // The time is spent. The device finds whose signal is missing, and records the fault as it always does.
    if (!absent.empty() && !patience_.stopped()) args.timeout_ns = 0;
    turn()->exchange({args});
  }

  void meet_all(const Patience& patience) {
    require_none(commons_.barriers.meet_all(rank_, patience), patience);
  }

  void require_none(const std::vector<int>& absent, const Patience& patience) const {
    if (absent.empty()) return;
    require(!patience.stopped(), "rank {} was stopped while waiting for {}", rank_, describe_ranks(absent));
    fail("rank {} has waited too long for {} (--watchdog-timeout)", rank_, describe_ranks(absent));
  }

  // One rank's failure is everyone's.
  void jointly(const char* doing, const std::function<void()>& work) {
    try {
      work();
      capturing_ = false;
    } catch (const std::exception& error) {
      capturing_ = false;
      commons_.barriers.abandon(
          fmt::format("rank {} failed while {} a graph: {}", rank_, doing, error.what()));
      throw;
    }
  }

  // The lock is held while the capture starts and ends, and in between the ranks take it in turn.
  void capture_for_all(const std::function<void()>& take_part) {
    std::unique_lock lock(commons_.mutex);
    commons_.capturing = true;
    std::exception_ptr failure;
    try {
      const std::shared_ptr<Graph> graph = commons_.stream->capture([&] {
        lock.unlock();
        try {
          jointly("capturing", take_part);
        } catch (...) {
          lock.lock();
          throw;
        }
        lock.lock();
      });
      std::ranges::fill(commons_.graphs, graph);
    } catch (...) {
      failure = std::current_exception();
    }
    commons_.capturing = false;
    commons_.capture_ended.notify_all();
    if (failure) std::rethrow_exception(failure);
  }

  Commons& commons_;
  int rank_;
  Patience patience_;  // of the latest await
  bool capturing_ = false;
};

}  // namespace

std::unique_ptr<Stream> make_shared_stream(Commons& commons, int rank) {
  return std::make_unique<SharedStream>(commons, rank);
}

}  // namespace baleen::turns
