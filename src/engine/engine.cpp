#include "engine/engine.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "engine/build_name.h"
#include "engine/step_input.h"
#include "scheduler/scheduler.h"

namespace baleen {
namespace {

std::unique_ptr<Model> load_model(Backend& backend, const ModelConfig& config, const WeightStore& weights,
                                  const Plan& plan, const WeightLoader::Progress& progress) {
  WeightLoader loader(backend, weights, WeightLoader::Mode::kLoad, progress);
  return make_model(config, loader, plan.steps.fp8_activations, plan.steps.exchange, 0);
}

ServiceInfo describe(const DeviceTraits& device, const ModelConfig& config, const Plan& plan) {
  const DType activations = plan.steps.fp8_activations ? DType::kFp8 : device.activation_dtype;
  return {
      .vocabulary = config.vocabulary,
      .max_model_len = plan.max_model_len,
      .page_size = plan.steps.page_size,
      .page_count = plan.page_count,
      .max_running = plan.steps.max_running,
      .max_waiting = plan.steps.max_waiting,
      .prefix_caching = plan.steps.prefix_caching,
      .numerics =
          fmt::format("baleen-{}/{}/{}/{}/activations-{}/kv-{}{}", build_name(), config.model_type,
                      device.backend, device.kernels, name_of(activations), name_of(device.activation_dtype),
                      plan.steps.reuse_generated_kv ? "/reuse-generated-kv" : ""),
  };
}

// What other threads have asked for since the loop last looked.
struct Inbox {
  std::vector<std::shared_ptr<Sequence>> arrivals;
  std::vector<RequestId> cancellations;
  bool flush = false;
  bool stop = false;

  bool empty() const { return arrivals.empty() && cancellations.empty() && !flush && !stop; }
};

class Rank final : public Engine {
 public:
  Rank(Backend& backend, const ModelConfig& config, const WeightStore& weights, const Plan& plan,
       const WeightLoader::Progress& progress)
      : plan_(plan),
        info_(describe(backend.traits(), config, plan)),
        model_(load_model(backend, config, weights, plan, progress)),
        runner_(backend, *model_, plan),
        scheduler_(plan),
        thread_([this] { run(); }) {}

  ~Rank() override {
    post([](Inbox& inbox) { inbox.stop = true; });
    thread_.join();
  }

  const Plan& plan() const override { return plan_; }
  const ServiceInfo& info() const override { return info_; }
  Ferry::Traffic traffic() const override { return {}; }
  bool wait(std::chrono::duration<double> /*limit*/) override { fail("this engine runs one node"); }
  void ask_to_stop() override { fail("this engine runs one node"); }
  void restrict_steps(StepFreedom /*freedom*/) override { fail("this engine cannot restrict its steps"); }
  void observe_layers(std::function<void(std::span<const RowDigest>)> /*observer*/) override {
    fail("this engine cannot trace its layers");
  }

  ServiceStats stats() const override {
    const std::lock_guard lock(mutex_);
    // A stuck thread cannot report itself, so the watchdog is whoever asks.
    const std::optional<double> limit = plan_.steps.watchdog_seconds;
    if (limit && busy_since_ && !stats_.failure &&
        Update::Clock::now() - *busy_since_ > std::chrono::duration<double>(*limit)) {
      stats_.failure =
          fmt::format("step {} has not finished in {} s (--watchdog-timeout)", stats_.steps, *limit);
    }
    return stats_;
  }

  std::vector<RequestId> submit(std::vector<Submission> submissions) override {
    std::vector<std::shared_ptr<Sequence>> sequences;
    for (auto& [request, listener] : submissions) {
      validate(request, info_);
      sequences.push_back(std::make_shared<Sequence>(RequestId{}, std::move(request), std::move(listener)));
    }
    std::vector<RequestId> ids;
    post([&](Inbox& inbox) {
      if (stats_.failure) throw Unavailable("the engine has stopped: " + *stats_.failure);
      if (stats_.waiting + std::ssize(sequences) > info_.max_waiting) {
        throw QueueFull(
            fmt::format("{} requests are waiting, and {} more would pass the limit of {}; try again later",
                        stats_.waiting, sequences.size(), info_.max_waiting));
      }
      for (auto& sequence : sequences) {
        ids.push_back(sequence->id = RequestId{next_id_++});
        inbox.arrivals.push_back(std::move(sequence));
        ++stats_.waiting;
      }
    });
    return ids;
  }

  void cancel(RequestId id) override {
    post([&](Inbox& inbox) { inbox.cancellations.push_back(id); });
  }

  void flush_prefix_cache() override {
    post([](Inbox& inbox) { inbox.flush = true; });
  }

  void observe_routing(std::function<void(const RoutingReport&)> observer) override {
    const std::lock_guard lock(observer_mutex_);
    observer_ = std::move(observer);
  }

 private:
  struct InFlight {
    Step step;
    LaunchedStep launched;
  };

  template <class Change>
  void post(const Change& change) {
    {
      const std::lock_guard lock(mutex_);
      change(inbox_);
    }
    wake_.notify_one();
  }

  void run() {
    try {
      serve();
      scheduler_.end_all(Finish::kCancelled, {}, news_);
    } catch (const std::exception& error) {
      {
        const std::lock_guard lock(mutex_);
        stats_.failure = error.what();
      }
      read_inbox(false);
      scheduler_.end_all(Finish::kError, fmt::format("the engine has stopped: {}", error.what()), news_);
    }
    announce();
  }

  // The next step is scheduled and launched while the device runs this one. A token that the host has not
  // seen is taken from the device's own record of the seat; if it turns out to end its request, one row has
  // been wasted.
  void serve() {
    std::optional<InFlight> current;
    while (read_inbox(!current && scheduler_.idle())) {
      if (current && (!plan_.steps.overlap || current->launched.done->reached())) {
        collect(*std::exchange(current, std::nullopt));
        continue;
      }
      std::optional<InFlight> next;
      Step step = scheduler_.schedule();
      announce();
      if (!step.empty()) {
        LaunchedStep launched = launch_step(step, runner_, input_);
        next = {std::move(step), std::move(launched)};
        report_routing();
      }
      require(current || next || scheduler_.idle(), "requests are waiting and none can run");
      if (current) collect(*current);
      current = std::move(next);
    }
  }

  // Returns false once the engine is to stop.
  bool read_inbox(bool wait) {
    Inbox inbox;
    {
      std::unique_lock lock(mutex_);
      busy_since_.reset();
      if (wait) wake_.wait(lock, [&] { return !inbox_.empty(); });
      busy_since_ = Update::Clock::now();
      std::swap(inbox, inbox_);
    }
    if (inbox.flush) scheduler_.flush_prefix_cache();
    for (auto& sequence : inbox.arrivals) scheduler_.add(std::move(sequence));
    for (const RequestId id : inbox.cancellations) scheduler_.cancel(id, news_);
    return !inbox.stop;
  }

  void collect(const InFlight& flight) {
    flight.launched.done->wait();
    std::vector<ScoredToken> results = read_outcomes(flight.step, flight.launched.outcomes);
    scheduler_.commit(flight.step, results, news_);
    announce();
  }

  // The statistics go first, so that whoever hears that a request has ended finds its pages free.
  void announce() {
    {
      const std::lock_guard lock(mutex_);
      std::optional<std::string> failure = std::move(stats_.failure);
      stats_ = {scheduler_.stats()};
      stats_.waiting += static_cast<int>(inbox_.arrivals.size());
      stats_.groups = {stats_};
      stats_.failure = std::move(failure);
    }
    for (auto& [sequence, update] : news_) sequence->listener(std::move(update));
    news_.clear();
  }

  void report_routing() {
    const std::lock_guard lock(observer_mutex_);
    if (!observer_) return;
    observer_(
        {input_.rows() - input_.generated_rows, input_.generated_rows, runner_.read_picks(input_.rows())});
  }

  const Plan plan_;
  const ServiceInfo info_;
  const std::unique_ptr<Model> model_;

  // The engine's thread alone uses these.
  Runner runner_;
  Scheduler scheduler_;
  StepInput input_;
  Scheduler::News news_;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  Inbox inbox_;
  mutable ServiceStats stats_;
  std::optional<Update::Clock::time_point> busy_since_;  // the start of the loop's turn, unless it sleeps
  uint64_t next_id_ = 1;

  std::mutex observer_mutex_;
  std::function<void(const RoutingReport&)> observer_;

  std::thread thread_;
};

}  // namespace

Plan make_plan(const Node& node, const ModelConfig& config, const WeightStore& weights,
               const EngineOptions& options) {
  Backend& backend = *node.backends.front();
  StepPlan steps = plan_steps(options, config, backend.traits());
  WeightLoader loader(backend, weights, WeightLoader::Mode::kMeasure);
  Footprint footprint =
      Runner::measure(backend, *make_model(config, loader, steps.fp8_activations, steps.exchange, 0), steps);
  footprint.weights_bytes = loader.bytes();
  return plan_memory(options, backend.traits(), backend.memory(), std::move(steps), footprint);
}

std::unique_ptr<Engine> start_engine(const Node& node, const ModelConfig& config, const WeightStore& weights,
                                     const Plan& plan, const std::function<void(size_t)>& progress) {
  require(plan.steps.layout().ranks() == 1, "this engine runs one rank");
  return std::make_unique<Rank>(*node.backends.front(), config, weights, plan, progress);
}

}  // namespace baleen
