#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/crew.h"
#include "engine/experts/upkeep.h"
#include "runtime/runner.h"

namespace baleen {

// A share of the model on a device, and the steps that are on their way through it. Only its own thread uses
// it, but for `interrupt`. It frees nothing until it is destroyed, as that could wait for a neighbour's
// device.
class Rank {
 public:
  // Hears a step's outcomes once its checks have passed.
  using Completion = std::function<void(const LaunchedStep&)>;

  Rank(Crew& crew, int rank);

  int index() const { return rank_; }

  // Returns when all ranks of all nodes are ready to serve.
  void start(const ModelConfig& config, const WeightStore& weights, const WeightLoader::Progress& progress);

  // Launches the order's step, if it has one, and then completes the step before it. So the host prepares
  // each step while the device runs the last.
  void carry_out(const std::shared_ptr<const Order>& order, Completion completion = {});
  // Completes the step in flight if that takes no waiting, and returns whether it did.
  bool poll();
  bool in_flight() const { return current_.has_value(); }
  // Gives the rank the watchdog's time once more.
  void begin_turn();
  // The loop of a member that is not its group's leader. Returns when it is ordered to stop.
  void follow();

  void interrupt();
  // After an exception: waits until the stream is idle. May throw what the device has met.
  void drain();

 private:
  struct Flight {
    std::shared_ptr<const Order> order;
    Completion completion;
    std::vector<RowDigest> digests;
    LaunchedStep launched;
  };

  void load(const ModelConfig& config, const WeightStore& weights, const WeightLoader::Progress& progress);
  void connect();
  void meet();
  void keep_ferry_awake();
  Flight launch(std::shared_ptr<const Order> order, Completion completion);
  void complete();
  void observe(const Flight& flight);

  Crew& crew_;
  const int rank_;
  const int local_;
  std::unique_ptr<Model> model_;
  std::optional<Runner> runner_;
  std::optional<Upkeep> upkeep_;
  std::atomic<Runner*> ready_runner_ = nullptr;
  std::atomic<bool> interrupted_ = false;
  std::optional<Flight> current_;
  std::shared_ptr<void> ferry_watch_;
  uint64_t steps_ = 0;
};

}  // namespace baleen
