#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/weight_store.h"
#include "exchange/ferry.h"
#include "ops/backend.h"
#include "plan/plan.h"
#include "request/service.h"

namespace baleen {

// How a node deals with other servers, if its plan hands KV over.
struct HandOffSite {
  // The address by which they reach this node, or empty for any. Only node 0 of a server that gives listens.
  std::string host = "127.0.0.1";
  int port = 0;  // 0 takes any free one
  bool or_any_port = false;
  // Names and values that tell the model, and must be the same on both servers. The engine adds its build,
  // its back end and the cache's format.
  std::vector<std::pair<std::string, std::string>> terms;
  // For tests: may change, or hold up, each parcel of KV that is about to leave.
  std::function<void(std::span<std::byte>)> inspector;
  std::string secret;  // that the other server must prove, unless it is empty
};

// This process's part of a server. What it points to must outlive the engine, and a network serves one
// engine.
struct Node {
  std::vector<Backend*> backends;  // one for each of its ranks, in order, opened together
  Network* network = nullptr;      // null where there is only one node
  Ferry::Inspector inspector;
  // Buckets that are split get a second graph that is not, for StepFreedom. It must be the same on all nodes.
  bool unsplit_graphs = false;
  int ranks_per_device = 1;  // that share one GPU
  HandOffSite hand_off;
  size_t memory_limit = SIZE_MAX;  // of the host, or of each GPU
};

inline MemoryUse at_most(MemoryUse memory, size_t bytes) {
  return {std::min(memory.total_bytes, bytes), std::min(memory.free_bytes, bytes)};
}

// Works out everything that an engine would allocate, reading no weight and asking no other node. Throws
// Error if the options cannot work together, or with the nearest that would fit if these do not.
Plan make_plan(const Node& node, const ModelConfig& config, const WeightStore& weights,
               const EngineOptions& options);

// Where the rows that rank 0 routed in one step went.
struct RoutingReport {
  int prompt_rows = 0;
  int generated_rows = 0;
  std::vector<std::vector<ExpertId>> picks;  // for each MoE layer, [rows, picks]
};

// A token's hidden state after a layer, as one rank has it. Every member of a group has every row.
struct RowDigest {
  RequestId request{};
  int position = 0;
  int layer = 0;
  int rank = 0;
  uint64_t digest = 0;
};

// What steps may do, of the things that the plan provides for. It changes no bit.
struct StepFreedom {
  bool split = true;
  bool graphs = true;
  bool counts = true;  // of the experts' load, for the recorder and for rebalancing
};

// One node's ranks, and the threads that step them. Node 0 serves requests for all nodes; the others refuse
// them, and of their statistics only `failure` means anything.
//
// Destroying node 0's engine cancels what has not finished, and stops the others in good order. Destroying
// another's before that is a failure of the rest. Either waits for the node's ranks, so after a failure, when
// one may be stuck for good, a program that must exit should not destroy it.
class Engine : public Service {
 public:
  // Its pool is the smallest that any node planned.
  virtual const Plan& plan() const = 0;
  virtual Ferry::Traffic traffic() const = 0;  // from this node

  // Returns whether node 0 has stopped this engine within the time. Throws Error if it has failed.
  virtual bool wait(std::chrono::duration<double> limit) = 0;
  // On node 0, does what destroying it would; on the others, waits for that. Throws Error if the engine has
  // failed, or names the ranks that have not stopped within the limit. Once it has returned, none is stuck.
  virtual void stop(std::chrono::duration<double> limit) = 0;
  // Sets `stop_asked` in node 0's statistics, and nothing else.
  virtual void ask_to_stop() = 0;

  // The rest are for measuring, on node 0, and hold for the requests submitted after the call. An observer is
  // called on the engine's threads, one call at a time, until it is replaced by an empty function. The host
  // waits for each step that is observed.
  virtual void restrict_steps(StepFreedom freedom) = 0;
  virtual void observe_routing(std::function<void(const RoutingReport&)> observer) = 0;
  // Hears from every rank of every node, before any update of the same step. Such steps replay no graph.
  virtual void observe_layers(std::function<void(std::span<const RowDigest>)> observer) = 0;
};

// Loads the weights, allocates the plan, probes the links between ranks and captures the graphs. All nodes
// call it at once, and if it fails on one it throws on all. The config and the store need not outlive the
// engine. `progress` hears, on another thread, how many weight bytes the node's first rank has loaded.
//
// It throws even if a rank is stuck, and that rank then goes on using all the arguments. So after an error a
// program should exit without destroying them.
std::unique_ptr<Engine> start_engine(const Node& node, const ModelConfig& config, const WeightStore& weights,
                                     const Plan& plan, const std::function<void(size_t)>& progress = {});

// The same for a single rank.
inline Plan make_plan(Backend& backend, const ModelConfig& config, const WeightStore& weights,
                      const EngineOptions& options) {
  return make_plan(Node{{&backend}}, config, weights, options);
}

inline std::unique_ptr<Engine> start_engine(Backend& backend, const ModelConfig& config,
                                            const WeightStore& weights, const Plan& plan,
                                            const std::function<void(size_t)>& progress = {}) {
  return start_engine(Node{{&backend}}, config, weights, plan, progress);
}

inline std::unique_ptr<Engine> start_engine(Backend& backend, const ModelConfig& config,
                                            const WeightStore& weights, const EngineOptions& options) {
  return start_engine(backend, config, weights, make_plan(backend, config, weights, options));
}

}  // namespace baleen
