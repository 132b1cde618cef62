#include "bench/overlap_bench.h"

#include <algorithm>

#include "bench/decoding.h"
#include "bench/timing.h"
#include "request/complete.h"

namespace baleen {
namespace {

using Clock = Update::Clock;

struct Measurement {
  double seconds = 0;
  double bytes = 0;
  StepCounts steps;
};

double median_interval(std::span<const Clock::time_point> times) {
  std::vector<double> intervals;
  for (size_t i = 1; i < times.size(); ++i) intervals.push_back(seconds_between(times[i - 1], times[i]));
  return median(std::move(intervals));
}

double expert_bytes(const Engine& engine) {
  const Ferry::Traffic traffic = engine.traffic();
  return static_cast<double>(traffic.dispatch_bytes + traffic.relay_bytes);
}

Measurement time_decoding(Engine& engine, Decoding& batch, int steps) {
  batch.await_steps(kSettlingSteps);
  const StepCounts before = engine.stats().step_kinds;
  const double bytes = expert_bytes(engine);
  const size_t first = batch.await_steps(0);
  const size_t last = batch.await_steps(steps);
  Measurement measured{.bytes = expert_bytes(engine) - bytes, .steps = steps_since(before, engine)};
  int64_t launched = 0;
  for (const auto& [kind, count] : measured.steps) launched += count;
  measured.bytes /= static_cast<double>(std::max<int64_t>(launched, 1));
  measured.seconds = median(batch.step_seconds(first, last));
  return measured;
}

class Bench {
 public:
  Bench(Engine& engine, const ModelConfig& config, const std::function<void(const LinkDelay&)>& set_delay,
        const OverlapBenchOptions& options)
      : engine_(engine), config_(config), set_delay_(set_delay), options_(options) {}

  OverlapCase decode() {
    OverlapCase result{.phase = "decode", .tokens = options_.batch};
    for (const bool split : {false, true}) {
      engine_.restrict_steps({.split = split});
      Decoding batch(engine_,
                     requests(options_.batch, options_.prompt_tokens,
                              longest_answer(engine_.plan(), options_.batch, options_.prompt_tokens)));
      time_each_link(split, [&] { return time_decoding(engine_, batch, options_.decode_steps); }, result);
      batch.end();
    }
    return result;
  }

  OverlapCase prefill() {
    OverlapCase result{.phase = "prefill", .tokens = engine_.plan().steps.limits.rows};
    for (const bool split : {false, true}) {
      engine_.restrict_steps({.split = split});
      time_each_link(split, [&] { return time_prefill(); }, result);
    }
    return result;
  }

 private:
  std::vector<Request> requests(int each_group, int prompt_tokens, int max_tokens) {
    std::vector<Request> all(each_group * engine_.info().groups,
                             {.sampling = {.temperature = 0}, .max_tokens = max_tokens});
    for (Request& request : all) {
      for (int i = 0; i < prompt_tokens; ++i)
        request.prompt.push_back(static_cast<TokenId>(mix64(drawn_++) % config_.vocabulary));
    }
    return all;
  }

  // Each prompt fills a step, so one group's answers come a step apart. The last may come sooner, since the
  // host has no next step to launch first.
  Measurement time_prefill() {
    const int steps = options_.prefill_steps + 2;
    const StepCounts before = engine_.stats().step_kinds;
    const double bytes = expert_bytes(engine_);
    std::vector<Clock::time_point> times;
    for (const Update& answer : complete(engine_, requests(steps, engine_.plan().steps.limits.rows, 1))) {
      if (answer.group == 0) times.push_back(answer.time);
    }
    require(std::ssize(times) == steps, "group 0 got {} prompts, and its share is {}", times.size(), steps);
    std::ranges::sort(times);
    times.pop_back();
    return {median_interval(times), (expert_bytes(engine_) - bytes) / steps, steps_since(before, engine_)};
  }

  // The first measurement without overlap sets the delays for all the rest.
  void time_each_link(bool split, const std::function<Measurement()>& time, OverlapCase& result) {
    const auto with = [&](const LinkDelay& delay) {
      set_delay_(delay);
      Measurement measured = time();
      require(!measured.steps.empty(), "no step was launched while {} was timed", result.phase);
      // A group may not have heard of the change by the first step.
      result.kind = std::ranges::max_element(measured.steps, {}, &StepCounts::value_type::second)->first;
      require(result.kind.split == split, "most {} steps were {}, with overlap {}", result.phase,
              describe(result.kind), split ? "on" : "off");
      return measured;
    };
    const auto side = split ? &OverlapTimes::on : &OverlapTimes::off;
    const Measurement plain = with({});
    result.plain.*side = plain.seconds;
    if (!split) {
      require(plain.bytes > 0, "no token crossed between nodes");
      result.layer_seconds = plain.seconds / config_.layers;
      result.layer_bytes = plain.bytes / (config_.layers - config_.dense_layers);
      result.bandwidth.delay.bytes_per_second = result.layer_bytes / result.layer_seconds;
      result.latency.delay.latency = std::chrono::duration<double>(result.layer_seconds / 2);
    }
    for (DelayedTimes* delayed : {&result.bandwidth, &result.latency})
      delayed->*side = with(delayed->delay).seconds;
    set_delay_({});
  }

  Engine& engine_;
  const ModelConfig& config_;
  const std::function<void(const LinkDelay&)>& set_delay_;
  const OverlapBenchOptions& options_;
  uint64_t drawn_ = 0;
};

}  // namespace

EngineOptions for_overlap_bench(EngineOptions engine, const OverlapBenchOptions& options,
                                const DeviceTraits& device) {
  engine.dual_batch = true;
  engine.prefix_caching = false;
  engine.max_num_seqs = options.batch;
  engine.max_num_batched_tokens = options.prefill_tokens.value_or(device.host_memory ? 512 : 2048);
  engine.max_waiting_requests = 1 << 20;
  return engine;
}

void check_overlap_bench(const Plan& plan, const OverlapBenchOptions& options) {
  const StepPlan& steps = plan.steps;
  const int rows = steps.limits.rows;
  require(steps.exchange.lanes > 1, "the model has no experts, so there is no exchange to overlap");
  require(options.batch >= std::max(2, steps.dual_batch_decode_rows),
          "--batch-size {} would not be split: it must be at least 2 and --dbo-decode-token-threshold, {}",
          options.batch, steps.dual_batch_decode_rows);
  require(options.prefill_steps == 0 || rows >= steps.dual_batch_prefill_rows,
          "a prefill step of {} tokens would not be split: give more --prefill-tokens, or a lower "
          "--dbo-prefill-token-threshold than {}",
          rows, steps.dual_batch_prefill_rows);
  require(rows >= options.batch && rows < plan.max_model_len,
          "--prefill-tokens must be from the batch size, {}, to {}, within the context, not {}",
          options.batch, plan.max_model_len - 1, rows);
  const int64_t head_start =
      ceil_div(int64_t{options.batch} * options.prompt_tokens, rows - options.batch + 1);
  const int64_t needed = head_start + int64_t{3} * (options.decode_steps + 2 * kSettlingSteps);
  require(
      longest_answer(plan, options.batch, options.prompt_tokens) >= needed,
      "the benchmark needs room for {} requests of {} tokens, and has a context of {} and a KV pool of {}",
      options.batch, options.prompt_tokens + needed, plan.max_model_len, plan.cache_tokens());
}

OverlapBenchResult bench_overlap(Engine& engine, const ModelConfig& config,
                                 const std::function<void(const LinkDelay&)>& set_delay,
                                 const OverlapBenchOptions& options) {
  const Plan& plan = engine.plan();
  // This goes first, and so also warms both kinds of step.
  const Trial trial = make_trial(plan.steps, plan.max_model_len, 0);
  engine.restrict_steps({.split = false, .graphs = false});
  const TrialRun plain = run_trial(engine, trial, false);
  engine.restrict_steps({});
  const TrialRun overlapped = run_trial(engine, trial, false);

  Bench bench(engine, config, set_delay, options);
  std::vector<OverlapCase> cases = {bench.decode()};
  if (options.prefill_steps > 0) cases.push_back(bench.prefill());
  return {.numerics = engine.info().numerics,
          .layout = describe_layout(plan.steps),
          .layers = config.layers,
          .moe_layers = config.layers - config.dense_layers,
          .cases = std::move(cases),
          .compared_requests = static_cast<int>(plain.answers.size()),
          .compared_steps = overlapped.steps,
          .differences = compare_answers(overlapped, plain)};
}

}  // namespace baleen
