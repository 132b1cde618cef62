#include "bench/model_bench.h"

#include <sys/resource.h>

#include <algorithm>
#include <future>
#include <set>

#include "bench/timing.h"
#include "request/complete.h"

namespace baleen {
namespace {

using Clock = Update::Clock;

// Routing is observed in this many decode steps on each side of the timed ones, since observing makes the
// host wait.
constexpr int kObservedSteps = 4;
// Steps for the overlap of host and device to settle after observing, and to drain before it.
constexpr int kSettlingSteps = 2;

// The most tokens that a batch's first request can draw while the others' prompts are computed.
int64_t head_start(const Plan& plan, int batch, int prompt_tokens) {
  return ceil_div(int64_t{batch} * prompt_tokens, plan.steps.limits.rows - batch + 1) + 1;
}

class ExpertCounter {
 public:
  void add(const RoutingReport& report) {
    for (const std::vector<ExpertId>& picks : report.picks) {
      total_ += static_cast<double>(std::set(picks.begin(), picks.end()).size());
      ++layers_;
    }
  }
  double mean() const { return layers_ == 0 ? 0 : total_ / layers_; }

 private:
  double total_ = 0;
  int layers_ = 0;
};

class Bench {
 public:
  Bench(Engine& engine, const ModelConfig& config, int repeats)
      : engine_(engine), config_(config), repeats_(repeats) {}

  BenchCase prefill(int tokens) {
    ExpertCounter experts;
    engine_.observe_routing([&](const RoutingReport& report) { experts.add(report); });
    complete(engine_, {random_request(tokens, 1)});
    engine_.observe_routing({});

    std::vector<double> times;
    for (int i = 0; i < repeats_; ++i) {
      const Request request = random_request(tokens, 1);
      const Clock::time_point start = Clock::now();
      times.push_back(seconds_between(start, complete(engine_, {request})[0].time));
    }
    return {
        "prefill", 1, tokens, median(times), experts.mean(), prefill_cost(config_, tokens, experts.mean())};
  }

  // The repeats are consecutive runs of steps in one batch. The request submitted last is the clock: from its
  // first token to its last, every step holds the whole batch and nothing else.
  BenchCase decode(int batch, int prompt_tokens, int steps) {
    const int first_timed = kObservedSteps + kSettlingSteps;
    const int last_timed = first_timed + steps * repeats_;
    const int length = last_timed + kSettlingSteps + kObservedSteps;
    ExpertCounter experts;
    const auto observer = [&](const RoutingReport& report) {
      if (report.generated_rows == batch && report.prompt_rows == 0) experts.add(report);
    };

    std::vector<Clock::time_point> times;
    std::vector<Submission> submissions;
    std::vector<std::future<Update>> endings;
    for (int i = 0; i < batch; ++i) {
      const bool clock = i == batch - 1;
      const auto ending = std::make_shared<std::promise<Update>>();
      endings.push_back(ending->get_future());
      submissions.push_back(
          {random_request(
               prompt_tokens,
               clock ? length : length + static_cast<int>(head_start(engine_.plan(), batch, prompt_tokens))),
           [&, clock, ending](Update&& update) {
             if (clock) times.push_back(update.time);
             if (clock && std::ssize(times) == kObservedSteps) engine_.observe_routing({});
             if (clock && std::ssize(times) == last_timed + 1) engine_.observe_routing(observer);
             if (update.finish) ending->set_value(std::move(update));
           }});
    }
    const int64_t preemptions = engine_.stats().preemptions;
    engine_.observe_routing(observer);
    const std::vector<RequestId> ids = engine_.submit(std::move(submissions));
    endings.back().wait();
    for (const RequestId id : ids) engine_.cancel(id);
    std::string error;
    for (auto& ending : endings) error = std::max(error, ending.get().error);
    engine_.observe_routing({});
    require(error.empty(), "{}", error);
    require(engine_.stats().preemptions == preemptions,
            "the KV pool is too small to decode {} requests at once", batch);

    std::vector<double> step_times;
    for (int at = first_timed; at < last_timed; at += steps) {
      step_times.push_back(seconds_between(times[at], times[at + steps]) / steps);
    }
    const double context = prompt_tokens + (first_timed + last_timed) / 2.0;
    return {"decode",
            batch,
            batch,
            median(step_times),
            experts.mean(),
            decode_cost(config_, engine_.plan().steps.cache_dtype, batch, context, experts.mean())};
  }

 private:
  Request random_request(int prompt_tokens, int max_tokens) {
    Request request{.sampling = {.temperature = 0}, .max_tokens = max_tokens};
    for (int i = 0; i < prompt_tokens; ++i)
      request.prompt.push_back(static_cast<TokenId>(mix64(drawn_++) % config_.vocabulary));
    return request;
  }

  Engine& engine_;
  const ModelConfig& config_;
  int repeats_;
  uint64_t drawn_ = 0;
};

void check(const ModelBenchOptions& options, const Plan& plan, int prefill_tokens, int steps) {
  require(!plan.steps.prefix_caching, "the benchmark needs prefix caching off");
  require(options.repeats >= 1 && steps >= 1 && options.prompt_tokens >= 1 && prefill_tokens >= 0,
          "the repeats, decode steps and prompt length must be at least 1");
  const auto need_context = [&](int64_t tokens) {
    require(tokens <= plan.max_model_len, "the benchmark needs a context of {} tokens, and the limit is {}",
            tokens, plan.max_model_len);
  };
  need_context(int64_t{prefill_tokens} + 1);
  for (const int batch : options.batches) {
    require(batch >= 1 && batch <= plan.steps.max_running,
            "a batch of {} is not between 1 and --max-num-seqs, {}", batch, plan.steps.max_running);
    const int64_t longest = int64_t{steps} * options.repeats + 2 * (kObservedSteps + kSettlingSteps) +
                            options.prompt_tokens + head_start(plan, batch, options.prompt_tokens);
    need_context(longest);
    const int64_t pool = batch * round_up<int64_t>(longest, plan.steps.page_size);
    require(pool <= plan.cache_tokens(), "a batch of {} needs a KV pool of {} tokens, and it has {}", batch,
            pool, plan.cache_tokens());
  }
}

size_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<size_t>(usage.ru_maxrss) * 1024;
}

}  // namespace

double ModelBenchResult::bound_seconds(const BenchCase& of) const {
  return std::max(of.cost.read_seconds(ceilings), of.cost.compute_seconds(ceilings, activations));
}

ModelBenchResult bench_model(Backend& backend, const ModelConfig& config, const Plan& plan,
                             const std::function<std::unique_ptr<Engine>()>& load,
                             const ModelBenchOptions& options) {
  const bool host = backend.traits().host_memory;
  const int prefill_tokens = options.prefill_tokens.value_or(host ? 512 : 2048);
  const int steps = options.decode_steps.value_or(host ? 16 : 128);
  check(options, plan, prefill_tokens, steps);

  ModelBenchResult result{.device = backend.traits(),
                          .activations = plan.steps.activations,
                          .layers = config.layers,
                          .experts = config.moe ? config.moe->rule.experts : 0,
                          .ceilings = backend.measure_ceilings(),
                          .planned_bytes = plan.allocated_bytes()};
  {
    const size_t free_before = backend.memory().free_bytes;
    const std::unique_ptr<Engine> engine = load();
    result.numerics = engine->info().numerics;
    Bench bench(*engine, config, options.repeats);
    if (prefill_tokens > 0) result.cases.push_back(bench.prefill(prefill_tokens));
    for (const int batch : options.batches)
      result.cases.push_back(bench.decode(batch, options.prompt_tokens, steps));
    // A device's memory is all taken at start-up and kept, so what is in use now is its peak.
    result.peak_bytes = host ? peak_resident_bytes() : free_before - backend.memory().free_bytes;
  }
  // Keeping the higher of two readings stops a disturbed one from flattering the shares.
  const Ceilings again = backend.measure_ceilings();
  for (const auto member : {&Ceilings::read_bytes_per_second, &Ceilings::bf16_flops, &Ceilings::fp8_flops}) {
    result.ceilings.*member = std::max(result.ceilings.*member, again.*member);
  }
  return result;
}

}  // namespace baleen
