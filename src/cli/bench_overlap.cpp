#include <future>
#include <mutex>
#include <tuple>

#include "cli/commands.h"

namespace baleen {
namespace {

// Every node of a layout within this process, joined by links whose delay can be changed.
class PretendedNodes {
 public:
  PretendedNodes(Backends backends, const Layout& layout, int ranks_per_device)
      : backends_(std::move(backends)), networks_(make_local_networks(layout.nodes, [this] {
          const std::scoped_lock lock(mutex_);
          return delay_;
        })) {
    for (const auto& network : networks_)
      nodes_.push_back(
          {.network = network.get(), .unsplit_graphs = true, .ranks_per_device = ranks_per_device});
    for (int rank = 0; rank < layout.ranks(); ++rank) {
      nodes_[layout.node_of(rank)].backends.push_back(backends_[rank].get());
    }
  }

  const Node& first() const { return nodes_.front(); }

  Engine& start(const ModelFiles& model, const Plan& plan) {
    std::vector<std::future<std::unique_ptr<Engine>>> starts;
    for (const Node& node : nodes_) {
      starts.push_back(std::async(std::launch::async,
                                  [&] { return start_engine(node, model.config, *model.weights, plan); }));
    }
    for (auto& start : starts) engines_.push_back(start.get());
    return *engines_.front();
  }

  // Node 0 stops the others.
  void stop() {
    engines_.front().reset();
    for (size_t node = 1; node < engines_.size(); ++node) {
      require(engines_[node]->wait(std::chrono::seconds(60)), "node {} has not stopped", node);
    }
  }

  void set_delay(const LinkDelay& delay) {
    const std::scoped_lock lock(mutex_);
    delay_ = delay;
  }

 private:
  std::mutex mutex_;
  LinkDelay delay_;
  Backends backends_;
  std::vector<std::unique_ptr<Network>> networks_;
  std::vector<Node> nodes_;
  std::vector<std::unique_ptr<Engine>> engines_;
};

}  // namespace

void run_bench_overlap(Settings settings, const Log& log) {
  ModelOptions& options = settings.model;
  Layout& layout = options.engine.layout;
  if (options.node.index != 0)
    misuse("bench overlap plays every node in one process, so --node-rank must be 0");
  if (!settings.ranks.nodes && !settings.ranks.local_groups) layout.nodes = 2;
  if (layout.nodes < 2 || layout.ranks() % layout.nodes != 0) {
    misuse(
        "bench overlap needs ranks for two nodes or more, such as -dp 2 -ep, with --ranks-per-gpu 2 on one "
        "GPU");
  }

  auto nodes = std::make_unique<PretendedNodes>(open_backends(options, {0, layout.ranks()}, log), layout,
                                                std::min(options.ranks_per_gpu.value_or(1), layout.ranks()));
  const DeviceTraits device = nodes->first().backends.front()->traits();
  options.engine = for_overlap_bench(options.engine, settings.overlap, device);
  ModelFiles model;
  Plan plan;
  const auto make = [&](const ModelConfig& config, const WeightStore& weights) {
    plan = make_plan(nodes->first(), config, weights, options.engine);
    check_overlap_bench(plan, settings.overlap);
  };
  read_model(options, {.enabled = false}, log, make, model);
  make(model.config, *model.weights);
  log_plan(options, model.config, device, plan, log);

  OverlapBenchResult result;
  try {
    Engine& engine = nodes->start(model, plan);
    log.info("Loaded; comparing bits, and then timing");
    result = bench_overlap(
        engine, model.config, [&](const LinkDelay& delay) { nodes->set_delay(delay); }, settings.overlap);
    result.device = device.name;
    print_report(result, settings);
    nodes->stop();
  } catch (const std::exception&) {
    std::ignore = nodes.release();  // as in with_engine
    throw;
  }
  if (!result.differences.empty()) {
    const AnswerDifference& first = result.differences.front();
    fail("overlap changed the bits: in request {}, {}", first.request, first.what);
  }
}

}  // namespace baleen
