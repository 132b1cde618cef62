#include "cli/pretended_nodes.h"

#include <future>
#include <mutex>
#include <tuple>

namespace baleen {

struct PretendedNodes::Parts {
  Engine& start() {
    std::vector<std::future<std::unique_ptr<Engine>>> starts;
    for (const Node& node : nodes) {
      starts.push_back(std::async(std::launch::async,
                                  [&] { return start_engine(node, model.config, *model.weights, plan); }));
    }
    for (auto& start : starts) engines.push_back(start.get());
    return *engines.front();
  }

  // Node 0 stops the others.
  void stop() {
    engines.front().reset();
    for (size_t node = 1; node < engines.size(); ++node)
      require(engines[node]->wait(std::chrono::seconds(60)), "node {} has not stopped", node);
  }

  std::mutex mutex;
  LinkDelay delay;
  Backends backends;
  std::vector<std::unique_ptr<Network>> networks;
  std::vector<Node> nodes;
  ModelFiles model;
  Plan plan;
  std::vector<std::unique_ptr<Engine>> engines;
};

PretendedNodes::PretendedNodes(const ModelOptions& options, const Log& log, bool unsplit_graphs)
    : parts_(std::make_unique<Parts>()) {
  const Layout& layout = options.engine.layout;
  Parts& parts = *parts_;
  parts.backends = profiled(open_backends(options, {0, layout.ranks()}, log), options, 0);
  parts.nodes.resize(layout.nodes,
                     {.unsplit_graphs = unsplit_graphs,
                      .ranks_per_device = std::min(options.ranks_per_gpu.value_or(1), layout.ranks())});
  for (int rank = 0; rank < layout.ranks(); ++rank)
    parts.nodes[layout.node_of(rank)].backends.push_back(parts.backends[rank].get());
  if (layout.nodes == 1) return;
  parts.networks = make_local_networks(layout.nodes, [&parts] {
    const std::scoped_lock lock(parts.mutex);
    return parts.delay;
  });
  for (int node = 0; node < layout.nodes; ++node) parts.nodes[node].network = parts.networks[node].get();
}

PretendedNodes::~PretendedNodes() = default;

const DeviceTraits& PretendedNodes::device() const { return parts_->backends.front()->traits(); }

void PretendedNodes::set_delay(const LinkDelay& delay) {
  const std::scoped_lock lock(parts_->mutex);
  parts_->delay = delay;
}

void PretendedNodes::run(const ModelOptions& options, const Log& log,
                         const std::function<void(const Plan&)>& check,
                         const std::function<void(Engine&, const ModelConfig&)>& work) {
  Parts& parts = *parts_;
  const auto make = [&](const ModelConfig& config, const WeightStore& weights) {
    parts.plan = make_plan(parts.nodes.front(), config, weights, options.engine);
    check(parts.plan);
  };
  read_model(options, {.enabled = false}, log, make, parts.model);
  make(parts.model.config, *parts.model.weights);
  log_plan(options, parts.model.config, device(), parts.plan, log);
  try {
    work(parts.start(), parts.model.config);
    parts.stop();
  } catch (const std::exception&) {
    std::ignore = parts_.release();
    throw;
  }
}

}  // namespace baleen
