#include "engine/engine.h"

#include <future>
#include <thread>
#include <tuple>

#include "engine/build_name.h"
#include "engine/leader.h"

namespace baleen {
namespace {

// Joining a link can take a library much longer than any step.
constexpr double kLeastLinkSeconds = 120;

std::string numerics_of(const DeviceTraits& device, const ModelConfig& config, const StepPlan& steps) {
  std::string identity =
      fmt::format("baleen-{}/{}/{}/{}/activations-{}/kv-{}", build_name(), config.model_type, device.backend,
                  device.kernels, name_of(steps.activations), name_of(steps.cache_dtype));
  const Layout& layout = steps.layout();
  if (layout.group_size > 1) identity += fmt::format("/attention-{}", layout.group_size);
  if (layout.expert_slices > 1 && config.moe) identity += fmt::format("/experts-{}", layout.expert_slices);
  if (steps.reuse_generated_kv) identity += "/reuse-generated-kv";
  return identity;
}

ServiceInfo describe(const DeviceTraits& device, const ModelConfig& config, const Plan& plan) {
  return {.vocabulary = config.vocabulary,
          .max_model_len = plan.max_model_len,
          .page_size = plan.steps.page_size,
          .page_count = plan.page_count,
          .max_running = plan.steps.max_running,
          .max_waiting = plan.steps.max_waiting,
          .prefix_caching = plan.steps.prefix_caching,
          .numerics = numerics_of(device, config, plan.steps),
          .groups = plan.steps.layout().groups,
          .takes_offers = plan.steps.hand_off.gives,
          .takes_claims = plan.steps.hand_off.takes,
          .drafts = plan.steps.drafts};
}

// Starts and ends a node's threads. Everything that happens in between is the crew's.
class NodeEngine final : public Engine {
 public:
  NodeEngine(const Node& node, const Plan& plan) : crew_(node, plan) {
    for (int rank = crew_.ranks.first; rank < crew_.ranks.end(); ++rank) ranks_.emplace_back(crew_, rank);
    crew_.watch.start({.interrupt = [this] { interrupt(); },
                       .failed =
                           [this](const std::string& cause) {
                             close(cause);
                             end_start_up(cause);
                           }});
  }

  ~NodeEngine() override {
    if (crew_.ranks.first == 0 && std::ssize(threads_) == crew_.ranks.count) {
      crew_.switchboard.send_mail(0, {.stop = true});
    } else {
      crew_.watch.abandon();
    }
    for (std::thread& thread : threads_) thread.join();
    crew_.watch.join();
    close(std::nullopt);
    // Every stream is now idle. The ranks' memory goes after what reads and writes it.
    crew_.wharf.reset();
    crew_.steward.reset();
    crew_.ferry.reset();
    crew_.links.clear();
  }

  // Returns the cause if start-up fails.
  std::optional<std::string> start(const ModelConfig& config, const WeightStore& weights,
                                   const WeightLoader::Progress& progress) {
    try {
      agree_on_pool();
      agree_on_experts();
      info_ = describe(crew_.node.backends.front()->traits(), config, crew_.plan);
      crew_.numerics = info_.numerics;
      open_wharf(config, weights);
      if (crew_.plan.steps.exchange.device_links) open_links();
      for (Rank& rank : ranks_)
        threads_.emplace_back([&] { run(rank, [&] { rank.start(config, weights, progress); }); });
    } catch (const std::exception& error) {
      crew_.watch.report(crew_.ranks.first, error);
      for (size_t local = threads_.size(); local < ranks_.size(); ++local)
        crew_.watch.leave(ranks_[local].index());
    }
    return start_up_result_.get();
  }

  bool await_ranks() { return crew_.watch.await_ranks(); }

  const Plan& plan() const override { return crew_.plan; }
  const ServiceInfo& info() const override { return info_; }
  ServiceStats stats() const override { return crew_.front_end.stats(); }
  Ferry::Traffic traffic() const override { return crew_.ferry ? crew_.ferry->traffic() : Ferry::Traffic{}; }

  std::vector<RequestId> submit(std::vector<Submission> submissions) override {
    for (const Submission& submission : submissions) validate(submission.request, info_);
    return crew_.front_end.submit(std::move(submissions));
  }
  void cancel(RequestId id) override { crew_.front_end.cancel(id); }
  void allow(RequestId id, TokenMask mask) override {
    check_mask(mask, info_.vocabulary);
    crew_.front_end.allow(id, std::move(mask));
  }
  void flush_prefix_cache() override { crew_.front_end.flush_prefix_cache(); }
  ExpertService* experts() override { return crew_.steward.get(); }

  bool wait(std::chrono::duration<double> limit) override { return crew_.watch.wait(limit); }
  void stop(std::chrono::duration<double> limit) override {
    if (crew_.ranks.first == 0) crew_.switchboard.send_mail(0, {.stop = true});
    crew_.watch.expect_end(limit);
    crew_.watch.wait(std::chrono::duration<double>::max());
    close(std::nullopt);
  }
  void ask_to_stop() override { crew_.front_end.ask_to_stop(); }

  void restrict_steps(StepFreedom freedom) override { crew_.front_end.restrict_steps(freedom); }
  void observe_routing(std::function<void(const RoutingReport&)> observer) override {
    crew_.front_end.observe_routing(std::move(observer));
  }
  void observe_layers(std::function<void(std::span<const RowDigest>)> observer) override {
    crew_.front_end.observe_layers(std::move(observer));
  }

 private:
  void agree_on_pool() {
    const bool has_pool = crew_.plan.steps.attends();
    for (int* const size : {&crew_.plan.page_count, &crew_.plan.max_model_len}) {
      const std::vector<int> all = crew_.everyone.gather_nodes<int>({size, has_pool ? 1U : 0U});
      if (has_pool) *size = std::ranges::min(all);
    }
  }

  void agree_on_experts() {
    const ExpertPlan& plan = crew_.plan.steps.experts;
    uint64_t digest = 0;
    const auto add = [&](auto... values) { ((digest = mix64(digest + static_cast<uint64_t>(values))), ...); };
    add(plan.counts(), plan.rebalancing.has_value(), plan.recorder.has_value(),
        plan.recorder.value_or(RecorderMode{}), plan.recorder_steps, plan.sample_steps);
    for (const ExpertId expert : crew_.plan.placement.cells) add(expert);
    const std::vector<uint64_t> all = crew_.everyone.gather_nodes<uint64_t>({&digest, 1});
    const auto odd = std::ranges::find_if(all, [&](uint64_t each) { return each != all.front(); });
    require(
        odd == all.end(),
        "nodes 0 and {} differ in where they place experts, or in how they record and rebalance them; give "
        "all the same flags, and files with the same contents",
        odd - all.begin());
  }

  // Before the weights are read, so that a port in use is an early error.
  void open_wharf(const ModelConfig& config, const WeightStore& weights) {
    const StepPlan& steps = crew_.plan.steps;
    if (steps.hand_off.any()) {
      const Share share(std::make_shared<ModelDescription>(describe_model(config, weights)), steps.layout(),
                        crew_.ranks.first);
      crew_.wharf = std::make_unique<Wharf>(crew_.node, share, steps, crew_.switchboard, crew_.on_failure());
      info_.hand_off_port = crew_.wharf->port();
      wharf_ = crew_.wharf.get();
    }
    const Port::Card own = crew_.wharf ? crew_.wharf->card() : Port::Card();
    const std::vector<std::byte> all =
        crew_.everyone.gather_nodes<std::byte>(ByteWriter().write(own).bytes());
    std::vector<Port::Card> others;
    for (ByteReader reader(all); !reader.at_end();) {
      if (auto card = reader.read<Port::Card>(); !card.empty() && card != own)
        others.push_back(std::move(card));
    }
    if (crew_.wharf) crew_.wharf->open(std::move(others));
  }

  void close(const std::optional<std::string>& failure) {
    if (Wharf* wharf = wharf_; wharf != nullptr && failure) wharf->close(*failure);
    crew_.front_end.close(failure);
    if (crew_.steward) crew_.steward->close();
  }

  // One after another, in the same order on every node.
  void open_links() {
    const LinkMeeting meeting{.node = crew_.node.network->node(),
                              .nodes = crew_.layout().nodes,
                              .broadcast =
                                  [&](std::span<std::byte> bytes) {
                                    std::copy_n(crew_.everyone.gather_nodes<std::byte>(bytes).begin(),
                                                bytes.size(), bytes.begin());
                                  },
                              .timeout = std::chrono::duration<double>(
                                  std::max(crew_.plan.steps.exchange.timeout_seconds, kLeastLinkSeconds)),
                              .interrupted = [this] { return interrupted_.load(); }};
    for (int local = 0; local < crew_.ranks.count; ++local)
      crew_.links[local] = crew_.node.backends[local]->open_link(meeting);
  }

  void run(Rank& rank, const std::function<void()>& start_rank) {
    const auto attempt = [&](const std::function<void()>& work) {
      try {
        work();
        return true;
      } catch (const std::exception& error) {
        crew_.watch.report(rank.index(), error);
        return false;
      }
    };
    const bool stopped_in_order = attempt([&] {
      start_rank();
      if (rank.index() == crew_.ranks.first) end_start_up(std::nullopt);
      if (crew_.layout().leads(rank.index())) return Leader(crew_, rank).run();
      rank.follow();
    });
    if (!stopped_in_order) attempt([&] { rank.drain(); });
    crew_.watch.leave(rank.index());
  }

  void end_start_up(const std::optional<std::string>& failure) {
    if (!start_up_ended_.exchange(true)) start_up_.set_value(failure);
  }

  void interrupt() {
    interrupted_ = true;
    crew_.everyone.interrupt();
    crew_.leaders.interrupt();
    crew_.switchboard.interrupt();
    for (Rank& rank : ranks_) rank.interrupt();
  }

  Crew crew_;
  ServiceInfo info_;
  std::deque<Rank> ranks_;
  std::vector<std::thread> threads_;

  std::atomic<Wharf*> wharf_ = nullptr;  // the crew's, for the watch's thread
  std::atomic<bool> interrupted_ = false;
  std::atomic<bool> start_up_ended_ = false;
  std::promise<std::optional<std::string>> start_up_;
  std::future<std::optional<std::string>> start_up_result_ = start_up_.get_future();
};

}  // namespace

std::unique_ptr<Engine> start_engine(const Node& node, const ModelConfig& config, const WeightStore& weights,
                                     const Plan& plan, const std::function<void(size_t)>& progress) {
  const Layout& layout = plan.steps.layout();
  const int nodes = node.network == nullptr ? 1 : node.network->nodes();
  const Side side = plan.steps.side;
  require(nodes == layout.nodes && std::ssize(node.backends) == layout.node_size(side),
          "the plan is for {} nodes of {} ranks, and there are {} of {}", layout.nodes,
          layout.node_size(side), nodes, node.backends.size());
  require(layout.side_of_node(node_of(node.network)) == side,
          "the plan is for the {} side, and node {} is on the other", name_of(side), node_of(node.network));

  require(plan.fits(), "{}", plan.shortfall);

  auto engine = std::make_unique<NodeEngine>(node, plan);
  const std::optional<std::string> failure = engine->start(config, weights, progress);
  if (!failure) return engine;
  // Joining a stuck rank would keep the error from ever being told.
  if (!engine->await_ranks()) std::ignore = engine.release();
  throw Error(*failure);
}

}  // namespace baleen
