#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/weight_store.h"
#include "ops/backend.h"
#include "plan/plan.h"
#include "request/service.h"

namespace baleen {

// Works out everything that an engine would allocate, reading no weight. Throws Error if it would not fit or
// the options cannot work together.
Plan make_plan(Backend& backend, const ModelConfig& config, const WeightStore& weights,
               const EngineOptions& options);

// Where one step's rows went.
struct RoutingReport {
  int prompt_rows = 0;
  int generated_rows = 0;
  std::vector<std::vector<ExpertId>> picks;  // for each MoE layer, [rows, picks]
};

// One rank: a model on a device, and the thread that steps it. Destroying it cancels what has not finished.
class Engine : public Service {
 public:
  virtual const Plan& plan() const = 0;
  // Reports every step of the requests submitted after this, on the engine's thread, until it is given an
  // empty function. The host then waits for each step, so this is for measuring and not for serving.
  virtual void observe_routing(std::function<void(const RoutingReport&)> observer) = 0;
};

// Loads the weights, allocates the plan and captures its graphs. The back end must outlive the engine; the
// config and the store need not. `progress` hears how many of the plan's weight bytes are loaded.
std::unique_ptr<Engine> start_engine(Backend& backend, const ModelConfig& config, const WeightStore& weights,
                                     const Plan& plan, const std::function<void(size_t)>& progress = {});

inline std::unique_ptr<Engine> start_engine(Backend& backend, const ModelConfig& config,
                                            const WeightStore& weights, const EngineOptions& options) {
  return start_engine(backend, config, weights, make_plan(backend, config, weights, options));
}

}  // namespace baleen
