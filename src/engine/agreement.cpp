#include "engine/agreement.h"

#include <algorithm>

namespace baleen {
namespace {

std::optional<ExchangeMode> exchange_for(const ExchangePlan& plan, int rows) {
  if (plan.layout.ranks() == 1 || plan.rule.experts == 0) return std::nullopt;
  return ceil_div(rows, plan.layout.group_size) <= plan.low_latency_rows ? ExchangeMode::kLowLatency
                                                                         : ExchangeMode::kHighThroughput;
}

bool worth_splitting(const StepPlan& plan, int rows, bool plain_decode) {
  return plan.exchange.lanes > 1 && rows >= std::max(kMaxLanes, plain_decode ? plan.dual_batch_decode_rows
                                                                             : plan.dual_batch_prefill_rows);
}

// The host has a part in a high-throughput step, so that cannot be captured.
std::optional<StepShape> graph_for(const StepPlan& plan, int rows, bool may_split) {
  const auto bucket = std::ranges::lower_bound(plan.graph_sizes, rows);
  if (bucket == plan.graph_sizes.end()) return std::nullopt;
  const std::optional<ExchangeMode> exchange = exchange_for(plan.exchange, *bucket);
  if (exchange == ExchangeMode::kHighThroughput) return std::nullopt;
  return StepShape{.rows = *bucket,
                   .exchange = exchange,
                   .split = may_split && worth_splitting(plan, *bucket, true),
                   .graph = true};
}

}  // namespace

Agreement agree(const StepPlan& plan, std::span<const StepHeader> headers) {
  Agreement agreement{.directive = headers.front().directive};
  StepShape eager;
  bool may_split = true;
  bool may_replay = true;
  for (const StepHeader& header : headers) {
    const StepControls& controls = header.controls;
    agreement.stop |= header.stop;
    agreement.report_routing |= controls.report_routing;
    agreement.trace_layers |= controls.trace_layers;
    agreement.counted &= controls.freedom.counts;
    may_split &= controls.freedom.split;
    may_replay &= controls.freedom.graphs && !controls.trace_layers && header.plain_decode;
    eager.rows = std::max(eager.rows, header.rows);
    eager.split |= worth_splitting(plan, header.rows, header.plain_decode);
  }
  if (agreement.stop || eager.rows == 0) return agreement;

  eager.exchange = exchange_for(plan.exchange, eager.rows);
  eager.split &= may_split;
  agreement.shape = may_replay ? graph_for(plan, eager.rows, may_split).value_or(eager) : eager;
  return agreement;
}

std::vector<StepShape> graph_shapes(const StepPlan& plan, bool unsplit) {
  std::vector<StepShape> shapes;
  for (const int rows : plan.graph_sizes) {
    const std::optional<StepShape> shape = graph_for(plan, rows, true);
    if (!shape) continue;
    shapes.push_back(*shape);
    if (unsplit && shape->split) shapes.push_back(*graph_for(plan, rows, false));
  }
  return shapes;
}

}  // namespace baleen
