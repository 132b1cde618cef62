#pragma once

#include "bench/rank/mirror.h"
#include "bench/rank/rank_times.h"
#include "bench/speed_options.h"
#include "checkpoint/weight_store.h"
#include "plan/plan.h"

namespace baleen {

// For a layout of one node, without tensor parallelism or sliced experts. Limits that `engine` leaves open
// become what the cases need. Throws Error if they do not fit.
Plan plan_rank_bench(Backend& backend, const ModelConfig& config, const WeightStore& weights,
                     EngineOptions engine, const RankBenchOptions& options);

// Times rank 0's steps, as the scheduler makes them and the runtime runs them, with two in flight. Prompts
// before decoding are not computed: the cache holds random values. `backend` is `mirror`, or passes on to it.
RankTimes bench_rank(Backend& backend, Mirror& mirror, const ModelConfig& config, const WeightStore& weights,
                     const Plan& plan, const RankBenchOptions& options);

}  // namespace baleen
