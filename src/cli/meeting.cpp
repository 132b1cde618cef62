#include "cli/meeting.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "cli/terms.h"
#include "comm/terms.h"
#include "engine/build_name.h"

namespace baleen {
namespace {

// Heartbeats come from a thread that does no model work, so a long step does not delay them.
constexpr double kMostSilentSeconds = 20;

void add_options(const ModelOptions& options, const StepPlan& steps, Terms& terms) {
  const EngineOptions& engine = options.engine;
  const Layout& layout = steps.layout();
  terms.add("--tensor-parallel-size", layout.group_size);
  terms.add("--data-parallel-size", layout.groups);
  terms.add("--enable-expert-parallel or --ep-size", layout.blocks());
  terms.add("--nnodes", layout.attention_nodes());
  terms.add("num_ffn_ranks", layout.ffn_ranks);
  terms.add("num_ffn_nodes", layout.ffn_nodes);
  terms.add("--all2all-backend or --deepep-mode",
            engine.exchange_mode ? name_of(*engine.exchange_mode) : "auto");
  terms.add("SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK", engine.low_latency_rows);
  terms.add("--enable-dbo", engine.dual_batch);
  terms.add("--dbo-decode-token-threshold", steps.dual_batch_decode_rows);
  terms.add("--dbo-prefill-token-threshold", steps.dual_batch_prefill_rows);
  terms.add("--speculative-config or --speculative-num-steps", steps.drafts);
  terms.add("--activation-dtype", name_of(steps.activations));
  terms.add("--max-num-batched-tokens", steps.exchange.group_rows);
  terms.add("--async-scheduling", steps.overlap);
  terms.add("--watchdog-timeout", steps.watchdog_seconds);
  terms.add("--enforce-eager or --cudagraph-capture-sizes", fmt::format("{}", steps.graph_sizes));
}

void add_experts(const Plan& plan, Terms& terms) {
  const ExpertPlan& experts = plan.steps.experts;
  terms.add("--ep-num-redundant-experts", experts.redundant);
  terms.add("--init-expert-location or --expert-placement-strategy",
            fmt::format("placement {:016x}", digest(plan.placement.cells)));
  terms.add("--ep-dispatch-algorithm", experts.choice == ReplicaChoice::kStatic ? "static" : "dynamic");
  terms.add("--eplb-algorithm", experts.target.groups > 1 ? "hierarchical" : "one pool");
  terms.add("--enable-expert-distribution-metrics", experts.counted);
  terms.add("--enable-eplb", experts.rebalancing.has_value());
  const RebalanceOptions rebalancing = experts.rebalancing.value_or(RebalanceOptions{});
  terms.add("--eplb-rebalance-num-iterations or step_interval", rebalancing.interval_steps);
  terms.add("window_size in --eplb-config", rebalancing.window_steps.value_or(rebalancing.interval_steps));
  terms.add("--eplb-rebalance-layers-per-chunk", rebalancing.layers_per_chunk);
  terms.add("--eplb-min-rebalancing-utilization-threshold", rebalancing.balanced_enough);
  constexpr const char* kModes[] = {"stat", "stat_approx", "per_pass", "per_token"};
  terms.add("--expert-distribution-recorder-mode",
            experts.recorder ? kModes[static_cast<int>(*experts.recorder)] : "not given");
  terms.add("--expert-distribution-recorder-buffer-size", experts.recorder_steps);
}

// What means nothing to a node that has only experts.
void add_requests(const ModelOptions& model, const StepPlan& steps, Terms& terms) {
  const EngineOptions& engine = model.engine;
  const HandOffOptions& options = steps.hand_off;
  const size_t first = terms.all.size();
  terms.add("--ranks-per-gpu", model.ranks_per_gpu.value_or(1));
  terms.add("--kv-cache-dtype", name_of(steps.cache_dtype));
  terms.add("--max-model-len", steps.max_context);
  terms.add("--max-num-seqs", steps.max_running);
  terms.add("--block-size", steps.page_size);
  terms.add("--kv-cache-memory-bytes", engine.kv_cache_bytes);
  terms.add("--max-total-tokens", engine.kv_cache_tokens);
  terms.add("--enable-prefix-caching", steps.prefix_caching);
  terms.add("--reuse-generated-kv", steps.reuse_generated_kv);
  const char* giving = options.takes ? "both" : "prefill";
  terms.add("--disaggregation-mode or kv_role", options.gives ? giving : options.takes ? "decode" : "null");
  terms.add("--disaggregation-lease-timeout or kv_lease_duration", options.lease_seconds);
  terms.add("--disaggregation-silence-timeout", options.silence_seconds);
  terms.add("kv_load_failure_policy", options.recompute ? "recompute" : "fail");
  if (steps.attends()) return;
  for (auto& [name, value] : std::span(terms.all).subspan(first)) value = kAnyValue;
}

}  // namespace

std::unique_ptr<Network> meet_nodes(const ModelOptions& options, const PreparedModel& model, const Log& log) {
  const DeviceTraits& device = model.backends.front()->traits();
  const StepPlan& steps = model.plan.steps;
  Terms terms;
  terms.add("the command", options.command);
  terms.add("the build", build_name());
  terms.add("--device", device.backend);
  terms.add("the kernels", device.kernels);
  terms.all.insert(terms.all.end(), model.terms.all.begin(), model.terms.all.end());
  add_options(options, steps, terms);
  add_experts(model.plan, terms);
  add_requests(options, steps, terms);

  const NodeOptions& node = options.node;
  const double silent_seconds = std::min(steps.exchange.timeout_seconds, kMostSilentSeconds);
  auto network = connect_over_ucx({.nodes = steps.layout().nodes,
                                   .node = node.index,
                                   .address = node.address,
                                   .port = node.port,
                                   .meeting_timeout = std::chrono::duration<double>(node.meeting_seconds),
                                   .silence_timeout = std::chrono::duration<double>(silent_seconds),
                                   .terms = std::move(terms.all),
                                   .log = [&](const std::string& line) { log.info("{}", line); },
                                   .secret = node.secret});
  log.info("All {} nodes have met, and agree", steps.layout().nodes);
  return network;
}

}  // namespace baleen
