#include <algorithm>
#include <bit>
#include <numeric>

#include "core/error.h"
#include "core/units.h"
#include "ops/wire.h"
#include "plan/layout_rules.h"
#include "plan/plan.h"

namespace baleen {
namespace {

constexpr int kDefaultMaxRunning = 256;
constexpr int kDefaultPageSize = 16;
constexpr double kDefaultWatchdogSeconds = 300;
constexpr int kMaxRunning = 1 << 14;
constexpr int kMaxStepRows = 1 << 17;
// After a preemption, generated tokens are recomputed at least this many at a time, however few requests may
// run.
constexpr int kRecomputeRows = 256;
// Between nodes, a rank's boxes take about three times the room of its replies.
constexpr size_t kDefaultReplyBytes = kGiB;
constexpr size_t kFewestDefaultOwnRows = 128;
constexpr int kHostLogitRows = 64;
constexpr int kDeviceLogitRows = 256;

// A pass shares rows with its group for the embedding, four times in a layer and once for each slice of
// logits, and a stamp numbers the turns of both lanes.
static_assert(2 * (1 + 4 * Fault::kNoLayer + kMaxStepRows / kHostLogitRows) <= UINT16_MAX);

int checked(const char* flag, int value, int limit) {
  require(value >= 1 && value <= limit, "{} must be from 1 to {}, not {}", flag, limit, value);
  return value;
}

DType choose_activations(ActivationMode mode, const WeightFormats& formats, const DeviceTraits& device) {
  const bool fp8 = formats.has(DType::kFp8);
  require(mode != ActivationMode::kFp8 || fp8,
          "--activation-dtype fp8 needs FP8 weights, and this model's are {}; use auto or bf16",
          describe(formats));
  require(mode != ActivationMode::kBf16 || !formats.has(DType::kInt8),
          "int8 weights take int8 activations, unless they are widened");
  if (mode == ActivationMode::kFp8 || (mode == ActivationMode::kAuto && fp8 && device.fast_fp8))
    return DType::kFp8;
  return formats.has(DType::kInt8) ? DType::kInt8 : device.activation_dtype;
}

// By default 1, 2, 4 and then every multiple of 8, which is the step of a tensor-core tile.
std::vector<int> graph_sizes(const EngineOptions& options, int max_running) {
  const int largest = std::min(max_running, checked("--max-cudagraph-capture-size",
                                                    options.max_graph_size.value_or(512), kMaxStepRows));
  std::vector<int> sizes = options.graph_sizes;
  if (sizes.empty()) {
    for (int size = 1; size < largest; size += std::min(size, size < 256 ? 8 : 16)) sizes.push_back(size);
    sizes.push_back(largest);
  }
  const int cap = options.max_graph_size ? largest : max_running;
  for (int& size : sizes) size = std::min(checked("--cudagraph-capture-sizes", size, kMaxStepRows), cap);
  std::ranges::sort(sizes);
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  return sizes;
}

bool dispatches(const Layout& layout, const ModelConfig& config) { return layout.ranks() > 1 && config.moe; }

// A CPU is at full speed well before 512 rows, and a longer step would only stall the requests that are
// decoding. Among many ranks the step shrinks, because each keeps room for the replies to every node. A group
// that spans nodes sends all members' rows over the network twice a layer, and a long step could outlast the
// watchdog.
int default_rows(const Layout& layout, const ModelConfig& config, const DeviceTraits& device) {
  const int rows = device.host_memory ? 512 : layout.group_size > layout.node_size() ? 1024 : 8192;
  if (!dispatches(layout, config)) return rows;
  const size_t replies = layout.expert_slices * (layout.blocks() == 1 ? 1 : config.moe->rule.picks);
  const Layout cut = layout.in_cells();
  const size_t cells = std::max(cut.attention_nodes(), cut.ffn_nodes);
  const size_t row_bytes = cells * replies * row_record_bytes(device.activation_dtype, config.hidden);
  const size_t own_rows = std::max(std::bit_floor(kDefaultReplyBytes / row_bytes), kFewestDefaultOwnRows);
  return static_cast<int>(std::min<size_t>(rows, own_rows * layout.group_size));
}

// Decides the size of a step, and which mode takes steps of which size.
ExchangePlan plan_exchange(const EngineOptions& options, const ModelConfig& config,
                           const DeviceTraits& device, const NodeTraits& node) {
  const Layout layout = checked_layout(options.layout, config);
  ExchangePlan plan{
      .layout = layout,
      .dtype = device.activation_dtype,
      .hidden = config.hidden,
      .vocabulary = config.vocabulary,
      .rule = config.moe ? config.moe->rule : RoutingRule{},
      .group_rows = checked("--max-num-batched-tokens",
                            options.max_num_batched_tokens.value_or(default_rows(layout, config, device)),
                            kMaxStepRows),
  };
  const int own_rows = ceil_div(plan.group_rows, layout.group_size);
  plan.low_latency_rows = own_rows;
  if (!dispatches(layout, config)) return plan;

  plan.lanes = options.dual_batch ? 2 : 1;
  plan.low_latency_rows = options.exchange_mode == ExchangeMode::kHighThroughput
                              ? 0
                              : std::min(own_rows, checked("SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK",
                                                           options.low_latency_rows, kMaxStepRows));
  if (options.exchange_mode == ExchangeMode::kLowLatency) {
    plan.group_rows = std::min(plan.group_rows, plan.low_latency_rows * layout.group_size);
  } else if (plan.low_latency_rows < own_rows) {
    plan.high_throughput_rows = own_rows;
    // A full step brings a rank at most a group's picks on average. With a quarter more, it seldom needs a
    // second round, which would read the weights again.
    const int picks = layout.has_sides() ? plan.even_picks(own_rows) : plan.group_rows * plan.rule.picks;
    plan.round_picks = picks + ceil_div(picks, 4);
    // A link joins one rank of every node, and every node sends and receives in each of its batches.
    plan.device_links = layout.nodes > 1 && !layout.has_sides() && node.own_process && !device.host_memory;
  }
  return plan;
}

// Only low-latency steps can be captured. Options count requests, each of which has `rows_each`.
std::vector<int> captured_sizes(const EngineOptions& options, const ExchangePlan& exchange, int max_running,
                                int rows_each) {
  const int most = std::min(max_running, exchange.low_latency_rows * exchange.layout.group_size / rows_each);
  if (most > 0) {
    std::vector<int> sizes = graph_sizes(options, most);
    for (int& size : sizes) size *= rows_each;
    return sizes;
  }
  require(options.graph_sizes.empty() && !options.max_graph_size,
          "{} asks for graphs, and the high-throughput exchange cannot be captured; leave it out, or use "
          "--deepep-mode auto or low_latency",
          options.graph_sizes.empty() ? "--max-cudagraph-capture-size" : "--cudagraph-capture-sizes");
  return {};
}

int default_page_size(std::span<const CacheSpec> caches) {
  return std::max(kDefaultPageSize, std::ranges::max(caches, {}, &CacheSpec::tokens_per_row).tokens_per_row);
}

// Each has room for the most that can be held at once, so none ever holds a request up. All of a step's rows
// are stored before any is read, drafts run ahead of what is certain, and a run may begin and end anywhere in
// a page.
std::vector<Window> plan_windows(std::span<const CacheSpec> caches, const StepPlan& steps) {
  std::vector<Window> windows;
  for (const CacheSpec& cache : caches) {
    if (cache.window == 0 || std::ranges::count(windows, cache.window, &Window::length) > 0) continue;
    const int page_size =
        std::gcd(steps.page_size, cache.window < 2 * kDefaultPageSize ? 4 : kDefaultPageSize);
    const int64_t each =
        std::min(cache.window, steps.max_context) - 1 + 3 * steps.drafts + 2 * (page_size - 1);
    const int64_t tokens = each * steps.max_running + steps.limits.rows;
    require(tokens <= INT32_MAX / 2, "{} windows of {} tokens are too many; lower --max-num-seqs",
            steps.max_running, cache.window);
    windows.push_back({cache.window, page_size, static_cast<int>(tokens / page_size)});
  }
  return windows;
}

StepPlan for_ffn_side(StepPlan steps) {
  require(steps.layout().has_sides(), "the FFN side cannot be planned for a layout without FFN ranks");
  steps.side = Side::kFfn;
  steps.max_running = steps.logit_rows = steps.max_context = 0;
  steps.limits = {};
  steps.windows = {};
  steps.hand_off = {};
  return steps;
}

}  // namespace

int StepPlan::pool_of(const CacheSpec& cache) const {
  if (cache.window == 0) return 0;
  return 1 + static_cast<int>(std::ranges::find(windows, cache.window, &Window::length) - windows.begin());
}

PagedCache StepPlan::paged(const CacheSpec& cache, int page_count) const {
  const Window pool = cache.window == 0 ? Window{0, page_size, page_count} : windows.at(pool_of(cache) - 1);
  return {nullptr, pool.page_size, pool.page_count, dtype_of(cache) == DType::kFp8, cache.tokens_per_row};
}

StepPlan plan_steps(const EngineOptions& options, const ModelConfig& config, const DeviceTraits& device,
                    const NodeTraits& node) {
  const int context = options.max_model_len.value_or(config.max_positions);
  require(context >= 1 && context <= config.max_positions,
          "--max-model-len must be from 1 to {}, this model's own limit, not {}", config.max_positions,
          context);

  ExchangePlan exchange = plan_exchange(options, config, device, node);
  const ExpertPlan experts = plan_experts(options.experts, config, exchange.layout);
  exchange.redundant_experts = experts.redundant;
  const int rows = exchange.group_rows;
  exchange.logit_rows = std::min(rows, device.host_memory ? kHostLogitRows : kDeviceLogitRows);
  // A step on a CPU can honestly take minutes, so a lone rank there has a limit only if the user gives one.
  const bool watched = options.watchdog_seconds || !device.host_memory || exchange.layout.ranks() > 1;
  exchange.timeout_seconds = options.watchdog_seconds.value_or(kDefaultWatchdogSeconds);
  // Every running request has a row in every step, and one for each draft.
  const int rows_each = 1 + config.drafts;
  require(rows >= rows_each, "{} drafts need steps of {} tokens, and --max-num-batched-tokens allows {}",
          config.drafts, rows_each, rows);
  const int running =
      std::min(rows / rows_each,
               checked("--max-num-seqs", options.max_num_seqs.value_or(kDefaultMaxRunning), kMaxRunning));
  require(config.drafts == 0 || options.experts.recorder != RecorderMode::kPerToken,
          "--expert-distribution-recorder-mode per_token cannot tell drafts from tokens; use another mode, "
          "or no MTP");
  const std::vector<CacheSpec> caches = describe_model(config).caches;
  require(options.prefix_caching || !options.reuse_generated_kv,
          "--reuse-generated-kv needs prefix caching, which --no-enable-prefix-caching turns off");

  StepPlan steps{
      .activations = choose_activations(options.activations, config.formats, device),
      .cache_dtype = options.fp8_cache ? DType::kFp8 : device.activation_dtype,
      .max_running = running,
      .max_waiting = checked("--max-waiting-requests", options.max_waiting_requests, 1 << 20),
      .limits = {.rows = rows,
                 .generated_rows = std::min(rows, std::max(running * rows_each, kRecomputeRows)),
                 .segments = running},
      .logit_rows = exchange.logit_rows,
      .page_size =
          checked("--block-size", options.page_size.value_or(default_page_size(caches)), kMaxPageSize),
      .drafts = config.drafts,
      .max_context = context,
      .graph_sizes = options.graphs && device.graphs ? captured_sizes(options, exchange, running, rows_each)
                                                     : std::vector<int>{},
      .overlap = options.overlap_scheduling,
      .watchdog_seconds = watched ? std::optional(exchange.timeout_seconds) : std::nullopt,
      .prefix_caching = options.prefix_caching,
      .reuse_generated_kv = options.reuse_generated_kv,
      .exchange = exchange,
      .dual_batch_decode_rows = options.dual_batch_decode_rows,
      .dual_batch_prefill_rows = options.dual_batch_prefill_rows,
      .experts = experts,
      .hand_off = options.hand_off,
  };
  steps.windows = plan_windows(caches, steps);
  if (options.side == Side::kFfn) return for_ffn_side(std::move(steps));
  return steps;
}

}  // namespace baleen
