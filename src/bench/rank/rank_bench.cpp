#include "bench/rank/rank_bench.h"

#include "bench/arrays.h"
#include "bench/bound.h"
#include "bench/timing.h"
#include "engine/agreement.h"
#include "engine/step_input.h"
#include "ops/wire.h"
#include "runtime/runner.h"
#include "scheduler/scheduler.h"

namespace baleen {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kWarmingSteps = 2;

int prefill_tokens(const RankBenchOptions& options, const DeviceTraits& device) {
  return options.prefill_tokens.value_or(device.host_memory ? 256 : 4096);
}

// The first requests of a batch decode while the prompts of the others are scheduled.
int longest_answer(const RankBenchOptions& options, int step_rows, int drafts) {
  const int64_t batch = std::ranges::max(options.batches);
  const int64_t head_start =
      ceil_div(batch * options.prompt_tokens, std::max<int64_t>(step_rows - batch * (1 + drafts), 1));
  return static_cast<int>(std::min<int64_t>(
      head_start + (1 + drafts) * (int64_t{options.steps} * options.repeats + kWarmingSteps + 4), 1 << 24));
}

class Bench {
 public:
  Bench(Backend& backend, Mirror& mirror, const Model& model, const Plan& plan,
        const RankBenchOptions& options)
      : mirror_(mirror),
        config_(model.share().config()),
        plan_(plan),
        options_(options),
        ceilings_(backend.measure_ceilings()),
        runner_(backend, model, plan) {
    runner_.exchange()->connect(std::vector(plan.steps.layout().ranks(), runner_.exchange()));
    Arrays arrays(backend, runner_.stream());
    for (size_t i = 0; i < runner_.caches().size(); ++i) {
      const CacheSpec& spec = model.share().model().caches[i];
      const PagedCache& cache = runner_.caches()[i];
      arrays.randomize_cache(cache.data, plan.steps.dtype_of(spec),
                             plan.steps.page_bytes(model.share(), spec) * cache.page_count);
    }
  }
  ~Bench() { mirror_.forget(); }

  RankCase prefill(int tokens) {
    const int requests = ceil_div(tokens, options_.prompt_tokens);
    std::vector<double> times;
    for (int run = 0; run <= options_.repeats; ++run) {
      Scheduler scheduler(plan_);
      for (int i = 0; i < requests; ++i)
        add_request(scheduler, fixed_part(tokens, options_.prompt_tokens, i).count, 1);
      times.push_back(run_steps(scheduler, 1, tokens));
    }
    times.erase(times.begin());

    Cost cost = {.bytes = prefill_cost(config_, 1, mirror_.load().experts).bytes};
    for (int i = 0; i < requests; ++i) {
      const Cost own = prefill_cost(config_, fixed_part(tokens, options_.prompt_tokens, i).count, 0);
      cost.flops += own.flops;
      cost.fp8_flops += own.fp8_flops;
    }
    return finish({true, requests, tokens, median(times)}, cost);
  }

  RankCase decode(int requests) {
    const StepPlan& steps = plan_.steps;
    const int rows = requests * (1 + steps.drafts);
    Scheduler scheduler(plan_);
    for (int i = 0; i < requests; ++i)
      add_request(scheduler, options_.prompt_tokens,
                  longest_answer(options_, steps.limits.rows, steps.drafts));
    double context = 0;
    for (bool prompts = true; prompts;) {
      const Step step = scheduler.schedule();
      require(!step.empty(), "the KV pool is too small to decode {} requests at once", requests);
      prompts = std::ssize(step) < requests || !make_header(step, steps).plain_decode;
      context = 0;
      for (const Work& work : step) context += static_cast<double>(work.last_position()) / requests;
      commit(scheduler, step, made_up_results(step));
    }
    run_steps(scheduler, kWarmingSteps, rows);
    std::vector<double> times(options_.repeats);
    for (double& time : times) time = run_steps(scheduler, options_.steps, rows) / options_.steps;
    context += kWarmingSteps + options_.steps * options_.repeats / 2.0;
    return finish({false, requests, rows, median(times)},
                  decode_cost(config_, steps.cache_dtype, requests, context, mirror_.load().experts));
  }

 private:
  RankCase finish(RankCase result, const Cost& cost) {
    result.bound_seconds =
        std::max(cost.read_seconds(ceilings_), cost.compute_seconds(ceilings_, plan_.steps.activations));
    result.picks = mirror_.load().picks;
    captured_.reset();
    mirror_.forget();
    return result;
  }

  TokenId random_token() { return static_cast<TokenId>(mix64(++drawn_) % config_.vocabulary); }

  void add_request(Scheduler& scheduler, int prompt_tokens, int max_tokens) {
    Request request{.sampling = {.temperature = 0}, .max_tokens = max_tokens};
    for (int i = 0; i < prompt_tokens; ++i) request.prompt.push_back(random_token());
    scheduler.add(std::make_shared<Sequence>(static_cast<RequestId>(drawn_), std::move(request)));
  }

  std::vector<ScoredToken> made_up_results(const Step& step) {
    std::vector<ScoredToken> results;
    for (const Work& work : step) {
      for (int i = 0; i < work.samples(); ++i)
        results.push_back({i == 0 ? random_token() : SampleOutcome::kNotDrawn});
    }
    return results;
  }

  static void commit(Scheduler& scheduler, const Step& step, std::vector<ScoredToken> results) {
    Scheduler::News news;
    scheduler.commit(step, results, news);
    for (const auto& [sequence, update] : news) require(update.error.empty(), "{}", update.error);
  }

  // Returns the seconds that all of them took.
  double run_steps(Scheduler& scheduler, int count, int rows) {
    const Clock::time_point start = Clock::now();
    std::optional<std::pair<Step, LaunchedStep>> running;
    for (int i = 0; i <= count; ++i) {
      std::optional<std::pair<Step, LaunchedStep>> next;
      if (i < count) {
        Step step = scheduler.schedule();
        LaunchedStep launched = launch(step, rows);
        next.emplace(std::move(step), std::move(launched));
      }
      if (running) {
        running->second.wait();
        commit(scheduler, running->first, read_outcomes(running->first, running->second.outcomes));
      }
      running = std::move(next);
    }
    return seconds_between(start, Clock::now());
  }

  LaunchedStep launch(const Step& step, int rows) {
    const StepHeader header = make_header(step, plan_.steps);
    require(header.rows == rows, "a step has {} rows and not {}: the limits that were given are too low",
            header.rows, rows);
    StepShape shape = agree(plan_.steps, {&header, 1}).shape;
    const StepInput input = make_input(step, shape, plan_.steps);
    if (shape.graph && captured_ != shape) {
      mirror_.begin_step();
      runner_.rehearse(shape);
      runner_.capture(shape);
      captured_ = shape;
    }
    mirror_.begin_step();
    return runner_.launch(shape, input);
  }

  Mirror& mirror_;
  const ModelConfig& config_;
  const Plan& plan_;
  const RankBenchOptions& options_;
  Ceilings ceilings_;
  Runner runner_;
  std::optional<StepShape> captured_;
  uint64_t drawn_ = 0;
};

}  // namespace

Plan plan_rank_bench(Backend& backend, const ModelConfig& config, const WeightStore& weights,
                     EngineOptions engine, const RankBenchOptions& options) {
  require(config.moe && config.layers > config.dense_layers, "bench rank needs a model with routed experts");
  const int batch = std::ranges::max(options.batches);
  const int prefill = prefill_tokens(options, backend.traits());
  const int rows = static_cast<int>(std::min<int64_t>(int64_t{batch} * (1 + config.drafts), 1 << 20));
  engine.prefix_caching = false;
  engine.graph_sizes = options.batches;
  engine.low_latency_rows = std::max(engine.low_latency_rows, rows);
  if (engine.exchange_mode == ExchangeMode::kHighThroughput) engine.graph_sizes = {};
  engine.max_num_seqs =
      engine.max_num_seqs.value_or(std::max(batch, ceil_div(prefill, options.prompt_tokens)));
  engine.max_num_batched_tokens = engine.max_num_batched_tokens.value_or(
      std::max({prefill, 2 * rows, backend.traits().host_memory ? 256 : 4096}));
  const int context =
      options.prompt_tokens + longest_answer(options, *engine.max_num_batched_tokens, config.drafts);
  engine.max_model_len = engine.max_model_len.value_or(context);
  if (!engine.kv_cache_bytes && !engine.kv_cache_tokens)
    engine.kv_cache_tokens =
        std::max(int64_t{batch} * (context + engine.page_size.value_or(kMaxPageSize / 2)),
                 int64_t{prefill} + int64_t{*engine.max_num_seqs} * kMaxPageSize);
  return make_plan(backend, config, weights, engine);
}

RankTimes bench_rank(Backend& backend, Mirror& mirror, const ModelConfig& config, const WeightStore& weights,
                     const Plan& plan, const RankBenchOptions& options) {
  const StepPlan& steps = plan.steps;
  const Share share(std::make_shared<ModelDescription>(describe_model(config, weights)), steps.layout(), 0,
                    steps.experts.redundant);
  const std::unique_ptr<Model> model = load_model(backend, weights, share, steps, plan.placement);
  mirror.set_up(steps.exchange, config.layers + config.drafts, plan.placement[config.dense_layers]);

  const bool codes = steps.fp8_activations() && config.formats[Projections::kRoutedExperts] == DType::kFp8;
  RankTimes times = {
      .device = backend.traits().name,
      .model_type = config.model_type,
      .layers = config.layers,
      .hidden = config.hidden,
      .ranks = steps.layout().ranks(),
      .experts_per_rank = steps.exchange.slots_per_block(),
      .drafts = steps.drafts,
      .prompt_tokens = options.prompt_tokens,
      .token_bytes = token_record_bytes(codes ? DType::kFp8 : steps.exchange.dtype, config.hidden),
      .reply_bytes = row_record_bytes(steps.exchange.dtype, config.hidden)};
  Bench bench(backend, mirror, *model, plan, options);
  for (const int batch : options.batches) times.cases.push_back(bench.decode(batch));
  if (const int tokens = prefill_tokens(options, backend.traits()); tokens > 0)
    times.cases.insert(times.cases.begin(), bench.prefill(tokens));
  return times;
}

}  // namespace baleen
