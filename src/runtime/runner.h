#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "model/model.h"
#include "plan/plan.h"
#include "runtime/step_buffer.h"

namespace baleen {

// A step that is on the stream. Its outcomes, one for each sample, are valid from when `done` is reached
// until the second launch after its own.
struct LaunchedStep {
  std::unique_ptr<Event> done;
  std::span<const SampleOutcome> outcomes;
};

// Runs steps on one device. It owns the stream, all device memory but the weights, and the graphs, and it
// allocates them once. It knows nothing of what a model's layers do.
class Runner {
 public:
  // The most biases that a draw may carry.
  static constexpr size_t kBiasesPerDraw = 1280;

  // Everything in the footprint but the weights. The model may be one that was only measured.
  static Footprint measure(const Backend& backend, const Model& model, const StepPlan& plan);

  Runner(Backend& backend, const Model& model, const Plan& plan);
  ~Runner();

  // Sets a seat's penalty counts for a request with this history. The step that uses them must be launched
  // after this.
  void count_history(SeatId seat, std::span<const TokenId> prompt, std::span<const TokenId> output);
  // Two steps may be unfinished at once, counting this one.
  LaunchedStep launch(const StepInput& input);

  // Waits for the step launched last, which had this many rows, and returns each MoE layer's picks.
  std::vector<std::vector<ExpertId>> read_picks(int rows);

 private:
  // Device memory whose size follows from the step's limits.
  struct Workspace {
    Workspace(Arena& arena, const Backend& backend, const Model& model, const StepPlan& plan);

    std::unique_ptr<Activations> activations;
    Matrix logits;
    Scratch sample_scratch;
    TokenBias* biases;
    uint32_t* penalty_counts;
    TokenId* latest_tokens;
    SampleOutcome* outcomes;
    std::byte* step;  // last, because the page lists run on past the workspace's end
  };

  // The host's side of one step.
  struct Staging {
    Buffer step;
    Buffer biases;
    Buffer outcomes;
  };

  void capture_graphs();
  void enqueue_pass(const StepBuffer& step, int generated_rows, std::span<const PromptSegment> segments,
                    int samples, bool every_row_sampled);

  const Model& model_;
  StepPlan plan_;
  Buffer memory_;
  std::unique_ptr<Workspace> workspace_;
  Buffer pool_;
  std::vector<PagedCache> caches_;
  std::array<Staging, 2> staging_;
  size_t launches_ = 0;
  Buffer history_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Event> history_sent_;
  std::map<int, std::unique_ptr<Graph>> graphs_;
};

}  // namespace baleen
