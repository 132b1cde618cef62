#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "exchange/exchange.h"
#include "model/model.h"
#include "ops/upkeep.h"
#include "plan/plan.h"
#include "runtime/drafter.h"

namespace baleen {

// A step that is on the stream. What it points to is valid from when `done` is reached until the second
// launch after its own.
struct LaunchedStep {
  std::unique_ptr<Event> done;
  std::span<const SampleOutcome> outcomes;  // one for each sample, lane after lane
  std::span<const std::byte> kept_states;   // likewise for each kept row, on a group's first member
  const Fault* fault = nullptr;             // null on a lone rank

  // Throws ExchangeError if a check between ranks has failed, and the outcomes then mean nothing.
  void wait() const;
};

// Hears, for each of a lane's rows, a digest of its hidden state after a layer.
using LayerObserver = std::function<void(int lane, int layer, std::span<const uint64_t> digests)>;

// Runs one rank's steps. It owns the stream, all device memory but the weights, and the graphs, and it
// allocates them once. It knows nothing of what a model's layers do.
class Runner {
 public:
  // What one would allocate, but for the page tables and the cache.
  static size_t workspace_bytes(const Sizing& sizing, const Share& share, const StepPlan& plan);
  static size_t staging_bytes(const ModelConfig& config, const StepPlan& plan);

  // Its steps must have been waited for, or drained, before it is destroyed.
  Runner(Backend& backend, const Model& model, const Plan& plan);

  std::span<const PagedCache> caches() const { return caches_; }
  // Null on a lone rank. It must be connected before anything runs.
  Exchange* exchange() const { return exchange_.get(); }

  // All ranks make the calls from here to `launch` alike.
  void probe_exchange();
  // Runs a graph's shape as padding, so that its kernels are loaded and any fault stops start-up.
  void rehearse(const StepShape& shape);
  void capture(const StepShape& shape);
  // Two steps may be unfinished at once, counting this one. An observer waits for the stream at every layer.
  LaunchedStep launch(const StepShape& shape, const StepInput& input, const LayerObserver& observer = {});

  // For work between steps.
  Stream& stream() const { return *stream_; }
  // For each lane of the step launched last, where the picks of the rank's own rows are, padding left out.
  std::vector<TallyArgs> picks_on_device(const StepShape& shape, const StepInput& input) const;
  // The tokens of those rows that are routed, for a step that is yet to be launched. It waits for the stream.
  std::vector<TokenId> read_tokens(const StepShape& shape, const StepInput& input);
  // Each MoE layer's picks for the same rows in the step launched last.
  std::vector<std::vector<ExpertId>> read_picks(const StepShape& shape, const StepInput& input);

  // Ends the waits for other ranks, and makes a pass throw Interrupted. Any thread may call it.
  void interrupt();
  // Waits for whatever an exception has left on the stream. Throws as LaunchedStep::wait does.
  void drain();

 private:
  // Device memory whose size follows from the step's limits.
  struct Workspace {
    Workspace(Arena& arena, const Sizing& sizing, const Share& share, const StepPlan& plan);

    std::vector<Activations> activations;  // for each lane
    Sampler sampler;
    std::optional<Drafter::Memory> drafter;
    SampleOutcome* outcomes;
    std::byte* step;  // last, because the page lists run on past the workspace's end
  };

  // The host's side of one step.
  struct Staging {
    std::byte* step;
    TokenBias* biases;
    uint32_t* masks;
    SampleOutcome* outcomes;
    std::byte* given_states;
    std::byte* kept_states;
  };

  struct HostMemory {
    HostMemory(Arena& arena, const ModelConfig& config, const StepPlan& plan, size_t page_table_bytes);

    uint32_t* history;  // a count for each token
    std::array<Staging, Plan::kStagedSteps> staging;
  };

  Range own_rows(const StepShape& shape, const StepInput& input, int lane) const;
  void clear_tokens();
  void count_history(const History& history);
  void upload(const Staging& staging, const StepShape& shape, const StepInput& input);
  void give_states(const Staging& staging, const StepBuffer& step, const StepInput& input);
  void keep_states(const StepInput& input, std::byte* host);
  void enqueue_pass(const StepShape& shape, const StepInput& input, const LayerObserver& observer = {},
                    std::byte* kept_states = nullptr);
  LaunchedStep end_step();

  const Model& model_;
  StepPlan plan_;
  size_t workspace_bytes_;
  Buffer memory_;
  std::unique_ptr<Workspace> workspace_;
  Buffer pool_;
  std::vector<PagedCache> caches_;
  Buffer host_memory_;
  std::unique_ptr<HostMemory> host_;
  size_t launches_ = 0;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Exchange> exchange_;
  std::unique_ptr<Event> history_sent_;
  std::map<StepShape, std::unique_ptr<Graph>> graphs_;
  std::atomic<bool> interrupted_ = false;
};

}  // namespace baleen
