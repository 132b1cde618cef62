#include "bench/rebalance_bench.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bench/decoding.h"
#include "bench/timing.h"
#include "request/experts.h"

namespace baleen {
namespace {

constexpr int kLongestInterval = 1 << 24;
constexpr int kWindowSteps = 1000;

int turn_steps(const Plan& plan, const RebalanceBenchOptions& options) {
  return options.decode_steps.value_or(plan.on_host ? 8 : 100);
}

// The same at every call. They are sampled, because greedy answers from random weights fall into cycles that
// reach few experts.
std::vector<Request> requests(const Engine& engine, const RebalanceBenchOptions& options) {
  std::vector<Request> all(
      static_cast<size_t>(options.batch) * engine.info().groups,
      {.max_tokens = longest_answer(engine.plan(), options.batch, options.prompt_tokens), .logprobs = 0});
  for (uint64_t drawn = 0; Request& request : all) {
    request.sampling.seed = mix64(drawn++);
    for (int i = 0; i < options.prompt_tokens; ++i)
      request.prompt.push_back(static_cast<TokenId>(mix64(drawn++) % engine.info().vocabulary));
  }
  return all;
}

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

std::optional<double> standard_error(std::vector<double> values) {
  if (values.size() < 2) return std::nullopt;
  const double centre = mean(values);
  for (double& value : values) value = (value - centre) * (value - centre);
  return std::sqrt(mean(values) / static_cast<double>(values.size() - 1));
}

// The pairs take turns at which goes first, so that the growing context favours neither.
RecorderCost time_recorder(Engine& engine, const RebalanceBenchOptions& options) {
  const int steps = turn_steps(engine.plan(), options);
  engine.experts()->start_recording();
  Decoding batch(engine, requests(engine, options));
  std::vector<double> off;
  std::vector<double> on;
  std::vector<double> log_ratios;  // noise alone would lift the mean of plain ratios above 1
  for (int pair = 0; pair < options.repeats; ++pair) {
    for (const bool counts : {pair % 2 == 0, pair % 2 != 0}) {
      engine.restrict_steps({.counts = counts});
      const size_t first = batch.await_steps(kSettlingSteps);
      (counts ? on : off).push_back(median(batch.step_seconds(first, batch.await_steps(steps))));
    }
    log_ratios.push_back(std::log(on.back() / off.back()));
  }
  batch.end();
  engine.restrict_steps({});
  engine.experts()->stop_recording();
  const int64_t recorded = engine.experts()->dump_record().steps;
  require(recorded >= int64_t{steps} * options.repeats, "only {} steps were recorded", recorded);
  return {options.repeats,           steps, median(off), median(on), std::expm1(mean(log_ratios)),
          standard_error(log_ratios)};
}

// Each block gets the experts of the block half way round, which with several nodes is in another.
Placement moved_half_way(Placement placement, const ExpertPlan& plan) {
  for (int layer = plan.layers.first; layer < plan.layers.end(); ++layer) {
    const std::span<ExpertId> row = placement[layer];
    std::ranges::rotate(row, row.begin() + plan.target.blocks / 2 * plan.slots_per_block());
  }
  return placement;
}

StepTimes summary(const std::vector<double>& seconds) { return {median(seconds), std::ranges::max(seconds)}; }

// Runs one batch twice: across a move, and then for as long with none.
void time_move(Engine& engine, const RebalanceBenchOptions& options, RebalanceBenchResult& result) {
  ExpertService& experts = *engine.experts();
  const size_t margin = 2 * kSettlingSteps;
  const Placement target = moved_half_way(experts.placement(), engine.plan().steps.experts);

  Decoding across(engine, requests(engine, options));
  const size_t first = across.await_steps(margin);
  const StepCounts kinds_before = engine.stats().step_kinds;
  const Update::Clock::time_point start = Update::Clock::now();
  experts.move(target);
  while (experts.stats().moving) across.await_steps(1);
  MoveCost& cost = result.move;
  cost.seconds = seconds_between(start, Update::Clock::now());
  const size_t last = across.await_steps(kSettlingSteps);
  const StepCounts kinds = steps_since(kinds_before, engine);
  result.kind = std::ranges::max_element(kinds, {}, &StepCounts::value_type::second)->first;
  const size_t total = across.await_steps(margin);
  TrialRun moved{across.end()};
  require(experts.placement() == target, "the experts are not where they were sent");

  Decoding still(engine, requests(engine, options));
  still.await_steps(total - std::min(total, still.await_steps(0)));
  TrialRun unmoved{still.end()};

  cost.experts = experts.stats().moved_experts;
  cost.bytes = experts.stats().moved_bytes;
  cost.steps = static_cast<int>(last - first);
  cost.moving = summary(across.step_seconds(first, last));
  cost.still = summary(still.step_seconds(first, last));
  for (size_t request = 0; request < moved.answers.size(); ++request) {
    std::vector<ScoredToken>& one = moved.answers[request].tokens;
    std::vector<ScoredToken>& other = unmoved.answers[request].tokens;
    one.resize(std::min(one.size(), other.size()));
    other.resize(one.size());
    result.compared_tokens += std::ssize(one);
  }
  result.differences = compare_answers(moved, unmoved);
}

}  // namespace

EngineOptions for_rebalance_bench(EngineOptions engine, const RebalanceBenchOptions& options) {
  ExpertOptions& experts = engine.experts;
  experts.recorder = experts.recorder.value_or(RecorderMode::kStat);
  experts.rebalancing = {
      .interval_steps = kLongestInterval,
      .window_steps = kWindowSteps,
      .layers_per_chunk = experts.rebalancing.value_or(RebalanceOptions{}).layers_per_chunk};
  engine.prefix_caching = false;
  engine.max_num_seqs = options.batch;
  engine.max_waiting_requests = 1 << 20;
  return engine;
}

void check_rebalance_bench(const Plan& plan, const RebalanceBenchOptions& options) {
  const int rows = plan.steps.limits.rows;
  require(rows >= options.batch, "--batch-size {} needs as many --max-num-batched-tokens, and there are {}",
          options.batch, rows);
  const int64_t head_start =
      ceil_div(int64_t{options.batch} * options.prompt_tokens, rows - options.batch + 1);
  const int64_t needed = head_start + int64_t{2} * std::max(options.repeats, 2) *
                                          (turn_steps(plan, options) + 2 * kSettlingSteps);
  require(longest_answer(plan, options.batch, options.prompt_tokens) >= needed,
          "{} requests of at least {} tokens do not fit a context of {} and a KV pool of {}", options.batch,
          options.prompt_tokens + needed, plan.max_model_len, plan.cache_tokens());
}

RebalanceBenchResult bench_rebalance(Engine& engine, const RebalanceBenchOptions& options) {
  const StepPlan& steps = engine.plan().steps;
  RebalanceBenchResult result{.numerics = engine.info().numerics,
                              .layout = describe_layout(steps),
                              .layers = steps.experts.layers.end(),
                              .batch = options.batch};
  if (options.repeats > 0) result.recorder = time_recorder(engine, options);
  time_move(engine, options, result);
  return result;
}

}  // namespace baleen
