#include "cli/meeting.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "checkpoint/tensor_table.h"
#include "engine/build_name.h"

namespace baleen {
namespace {

constexpr size_t kSampledTensors = 512;  // of each role
constexpr size_t kSampleBytes = size_t{32} << 10;
// Heartbeats come from a thread that does no model work, so a long step does not delay them.
constexpr double kMostSilentSeconds = 20;

struct Terms {
  template <class T>
  void add(const char* name, const T& value) {
    all.emplace_back(name, fmt::to_string(value));
  }
  template <class T>
  void add(const char* name, const std::optional<T>& value) {
    all.emplace_back(name, value ? fmt::to_string(*value) : "not given");
  }

  std::vector<std::pair<std::string, std::string>> all;
};

// The standard hash will do, since nodes of different builds refuse each other anyway.
template <class T>
uint64_t digest(const std::vector<T>& values) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
}

uint64_t sample(const WeightSource& source, uint64_t place) {
  const WeightShape& shape = source.shape;
  const int rows = std::clamp(static_cast<int>(kSampleBytes / shape.row_bytes()), 1, shape.rows);
  std::vector<std::byte> bytes(rows * shape.row_bytes());
  const auto first = static_cast<int>(place % (shape.rows - rows + 1));
  source.read_rows(first, rows, bytes.data());
  std::vector<float> scales(shape.scale_cols());
  if (shape.scaled()) source.read_scales(first / shape.block_rows(), 1, 0, shape.scale_cols(), scales.data());
  return mix64(digest(bytes)) + digest(scales);
}

// Tells another checkpoint or fine-tune from this one by a few rows of each tensor. Where there are tens of
// thousands of experts, only some are read.
std::string fingerprint(const WeightStore& weights, const ModelConfig& config) {
  std::map<TensorRole, std::vector<std::string>> roles;
  for (TensorSpec& tensor : tensor_table(config)) {
    if (!tensor.draft) roles[tensor.role].push_back(std::move(tensor.name));
  }
  uint64_t sum = 0;
  for (const auto& [role, names] : roles) {
    // Odd, or it would meet only the first of each gate and up.
    const size_t stride = ceil_div(names.size(), kSampledTensors) | 1;
    for (size_t i = 0; i < names.size(); i += stride)
      sum = mix64(sum ^ sample(weights.open(names[i]), mix64(i)));
  }
  return fmt::format("sampled as {:016x}", sum);
}

// By their names in config.json, where they have one.
void add_config(const ModelConfig& config, Terms& terms) {
  terms.add("model_type", config.model_type);
  terms.add("the weights' type", describe(config.formats));
  terms.add("hidden_act or its limits",
            fmt::format("kind {}, {} and {}", static_cast<int>(config.gating.kind), config.gating.gate_limit,
                        config.gating.up_limit));
  terms.add("tie_word_embeddings", config.tied_embeddings);
  terms.add("vocab_size", config.vocabulary);
  terms.add("hidden_size", config.hidden);
  terms.add("num_hidden_layers", config.layers);
  terms.add("max_position_embeddings", config.max_positions);
  terms.add("rms_norm_eps", config.norm_eps);
  if (const auto* latent = std::get_if<LatentConfig>(&config.attention)) {
    terms.add("attention", fmt::format("{} heads, query rank {}, epsilon {}", latent->heads,
                                       latent->query_rank, latent->norm_eps));
  } else {
    const auto& grouped = std::get<GroupedConfig>(config.attention);
    terms.add("attention",
              fmt::format("{} heads of {}, {} KV heads", grouped.heads, grouped.head_size, grouped.kv_heads));
  }
  terms.add("rope_theta or rope_scaling",
            fmt::format("frequencies {:016x}, magnitude {}", digest(config.rotary.frequencies),
                        config.rotary.magnitude));
  terms.add("the softmax's scale", config.softmax_scale);
  terms.add("dense layers", fmt::format("{} of width {}", config.dense_layers, config.dense_width));
  terms.add("embedding_multiplier", config.embedding_scale);
  terms.add("residual_multiplier", config.residual_scale);
  terms.add("the logits' scale", config.logit_scale);

  const MoeConfig moe = config.moe.value_or(MoeConfig{});
  terms.add("moe_intermediate_size", moe.expert_width);
  terms.add("the shared experts' width", moe.shared_width);
  terms.add("the router's bias", moe.router_bias);
  const RoutingRule& rule = moe.rule;
  terms.add("n_routed_experts", rule.experts);
  terms.add("num_experts_per_tok", rule.picks);
  terms.add("scoring_func", rule.score == RoutingRule::Score::kSoftmax ? "softmax" : "sigmoid");
  terms.add("n_group", rule.groups);
  terms.add("topk_group", rule.kept_groups);
  terms.add("a group's score",
            rule.group_score == RoutingRule::GroupScore::kBest ? "its best" : "its best two");
  terms.add("norm_topk_prob", rule.normalize);
  terms.add("routed_scaling_factor", rule.scale);
}

void add_options(const ModelOptions& options, const StepPlan& steps, Terms& terms) {
  const EngineOptions& engine = options.engine;
  const Layout& layout = steps.layout();
  terms.add("--tensor-parallel-size", layout.group_size);
  terms.add("--data-parallel-size", layout.groups);
  terms.add("--enable-expert-parallel or --ep-size", layout.blocks());
  terms.add("--nnodes", layout.nodes);
  terms.add("--ranks-per-gpu", options.ranks_per_gpu.value_or(1));
  terms.add("--all2all-backend or --deepep-mode",
            engine.exchange_mode ? name_of(*engine.exchange_mode) : "auto");
  terms.add("SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK", engine.low_latency_rows);
  terms.add("--enable-dbo", engine.dual_batch);
  terms.add("--dbo-decode-token-threshold", steps.dual_batch_decode_rows);
  terms.add("--dbo-prefill-token-threshold", steps.dual_batch_prefill_rows);
  terms.add("--activation-dtype", name_of(steps.activations));
  terms.add("--kv-cache-dtype", name_of(steps.cache_dtype));
  terms.add("--max-model-len", steps.max_context);
  terms.add("--max-num-seqs", steps.max_running);
  terms.add("--max-num-batched-tokens", steps.limits.rows);
  terms.add("--block-size", steps.page_size);
  terms.add("--kv-cache-memory-bytes", engine.kv_cache_bytes);
  terms.add("--max-total-tokens", engine.kv_cache_tokens);
  terms.add("--enable-prefix-caching", steps.prefix_caching);
  terms.add("--reuse-generated-kv", steps.reuse_generated_kv);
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

}  // namespace

std::unique_ptr<Network> meet_nodes(const ModelOptions& options, const PreparedModel& model, const Log& log) {
  const DeviceTraits& device = model.backends.front()->traits();
  const StepPlan& steps = model.plan.steps;
  Terms terms;
  terms.add("the command", options.command);
  terms.add("the build", build_name());
  terms.add("--device", device.backend);
  terms.add("the kernels", device.kernels);
  terms.add("the weights", options.dummy_weights
                               ? fmt::format("dummy with --seed {}", options.seed.value_or(0))
                               : fingerprint(*model.weights, model.config));
  add_config(model.config, terms);
  add_options(options, steps, terms);
  add_experts(model.plan, terms);

  const NodeOptions& node = options.node;
  const double silent_seconds = std::min(steps.exchange.timeout_seconds, kMostSilentSeconds);
  auto network = connect_over_ucx({.nodes = steps.layout().nodes,
                                   .node = node.index,
                                   .address = node.address,
                                   .port = node.port,
                                   .meeting_timeout = std::chrono::duration<double>(node.meeting_seconds),
                                   .silence_timeout = std::chrono::duration<double>(silent_seconds),
                                   .terms = std::move(terms.all),
                                   .log = [&](const std::string& line) { log.info("{}", line); }});
  log.info("All {} nodes have met, and agree", steps.layout().nodes);
  return network;
}

}  // namespace baleen
