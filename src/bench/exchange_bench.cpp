#include "bench/exchange_bench.h"

#include <algorithm>
#include <cstring>

#include "bench/exchange_rig.h"
#include "bench/timing.h"

namespace baleen {
namespace {

using Pass = ExchangeRig::Pass;

constexpr int kMostTokens = 16384;
constexpr int kMostWidth = 65536;
constexpr double kTimeoutSeconds = 60;

int kept_groups(const ExchangeBenchOptions& options) { return std::max(options.groups / 2, 1); }

void check(const ExchangeBenchOptions& options) {
  require(
      !options.modes.empty() && !options.ranks.empty() && !options.nodes.empty() && !options.tokens.empty(),
      "the benchmark needs at least one mode, width, number of nodes and number of tokens");
  require(options.repeats >= 1, "the repeats must be at least 1, not {}", options.repeats);
  require(options.hidden >= 32 && options.hidden <= kMostWidth && options.hidden % 32 == 0,
          "the hidden size must be a multiple of 32 up to {}, not {}", kMostWidth, options.hidden);
  const int width = options.expert_width.value_or(0);
  require(width >= 0 && width <= kMostWidth && width % 32 == 0,
          "the experts' width must be 0 or a multiple of 32 up to {}, not {}", kMostWidth, width);
  require(options.groups >= 1 && options.groups <= kMaxExpertGroups && options.experts <= kMaxExperts &&
              options.experts >= 2 * options.groups && options.experts % options.groups == 0,
          "{} experts do not make {} equal groups of at least 2; the limits are {} experts and {} groups",
          options.experts, options.groups, kMaxExperts, kMaxExpertGroups);
  const int most_picks = std::min(kMaxPicks, options.experts / options.groups * kept_groups(options));
  require(options.picks >= 1 && options.picks <= most_picks,
          "a token can pick 1 to {} of these experts, not {}", most_picks, options.picks);
  for (const int tokens : options.tokens)
    require(tokens >= 1 && tokens <= kMostTokens, "a rank can have 1 to {} tokens, not {}", kMostTokens,
            tokens);
  const int most_ranks = std::min(Layout::kMaxRanks, options.experts);
  for (const int ranks : options.ranks) {
    require(ranks >= 2 && ranks <= most_ranks, "{} experts can be spread over 2 to {} ranks, not {}",
            options.experts, most_ranks, ranks);
    for (const int nodes : options.nodes)
      require(nodes >= 1 && ranks % nodes == 0, "{} ranks do not make {} equal nodes", ranks, nodes);
  }
  require(width == 0 || options.ranks.back() * ChecksCase::kExpertsPerRank <= kMaxExperts,
          "the checks' cost can be measured on up to {} ranks, not {}; set the experts' width to 0",
          kMaxExperts / ChecksCase::kExpertsPerRank, options.ranks.back());
}

ExchangePlan make_plan(const ExchangeBenchResult& bench, ExchangeMode mode, Layout layout, int tokens) {
  const ExchangeBenchOptions& options = bench.options;
  const bool low_latency = mode == ExchangeMode::kLowLatency;
  return {.layout = layout,
          .dtype = bench.device.activation_dtype,
          .hidden = options.hidden,
          .rule = {.experts = options.experts,
                   .picks = options.picks,
                   .score = RoutingRule::Score::kSigmoid,
                   .groups = options.groups,
                   .kept_groups = kept_groups(options),
                   .group_score = RoutingRule::GroupScore::kSumOfBestTwo,
                   .normalize = true},
          .group_rows = tokens,
          .low_latency_rows = low_latency ? tokens : 0,
          .high_throughput_rows = low_latency ? 0 : tokens,
          .round_picks = 2 * tokens * options.picks,
          .timeout_seconds = kTimeoutSeconds};
}

// Random signs and mantissas under small exponents.
WeightSource random_weight(const WeightShape& shape, uint64_t seed) {
  const uint64_t random_bits = shape.scaled() ? 0xB7B7B7B7B7B7B7B7 : 0x80FF80FF80FF80FF;
  const uint64_t set_bits = shape.scaled() ? 0 : 0x3C003C003C003C00;
  const auto read_rows = [=](int first_row, int rows, void* out) {
    const size_t row_words = shape.row_bytes() / sizeof(uint64_t);
    for (size_t i = 0; i < rows * row_words; ++i) {
      const uint64_t word = (mix64((seed << 32) + first_row * row_words + i) & random_bits) | set_bits;
      std::memcpy(static_cast<std::byte*>(out) + i * sizeof(word), &word, sizeof(word));
    }
  };
  return {shape, read_rows,
          [](int, int rows, int, int cols, float* out) { std::fill_n(out, rows * cols, 0.03F); }};
}

std::unique_ptr<PackedMlps> random_experts(Backend& backend, const ExchangeBenchOptions& options, int width) {
  const DType dtype = options.fp8 ? DType::kFp8 : DType::kBf16;
  std::vector<MlpSource> sources(ChecksCase::kExpertsPerRank);
  uint64_t seed = 0;
  for (MlpSource& source : sources) {
    source = {random_weight({dtype, width, options.hidden}, seed++),
              random_weight({dtype, width, options.hidden}, seed++),
              random_weight({dtype, options.hidden, width}, seed++)};
  }
  return backend.pack_mlps(sources);
}

// Passes take turns, so that whatever disturbs one disturbs all.
ExchangeCase measure_case(const ExchangeBenchResult& bench,
                          std::span<const std::unique_ptr<Backend>> backends, ExchangeCase result) {
  const Layout layout{.groups = result.ranks, .nodes = result.nodes};
  ExchangeRig rig(backends, make_plan(bench, result.mode, layout, result.tokens), result.mode,
                  bench.options.fp8);
  std::vector<double> whole;
  std::vector<double> outward;
  std::vector<double> copy;
  for (int i = 0; i < bench.options.repeats; ++i) {
    whole.push_back(rig.time_layer(Pass::kWhole));
    outward.push_back(rig.time_layer(Pass::kOutward));
    copy.push_back(rig.time_layer(Pass::kCopy));
  }
  result.graphs = rig.graphs();
  result.dispatch_seconds = std::min(median(outward), median(whole));
  result.combine_seconds = median(whole) - result.dispatch_seconds;
  result.copy_seconds = median(copy);
  const ExchangeRig::Rows rows = rig.to_ranks();
  const ExchangeRig::Rows crossing = rig.between_nodes();
  result.dispatch_bytes = rows.outward_bytes;
  result.combine_bytes = rows.homeward_bytes;
  result.crossing_bytes = crossing.outward_bytes + crossing.homeward_bytes;
  result.wire_bytes = rig.measure_wire_bytes();
  return result;
}

// Routing has no groups here, which sends a token to more ranks than V3's does.
ChecksCase measure_checks(const ExchangeBenchResult& bench,
                          std::span<const std::unique_ptr<Backend>> backends,
                          std::span<const std::unique_ptr<PackedMlps>> experts, ExchangeMode mode) {
  const int ranks = static_cast<int>(backends.size());
  const int tokens = ceil_div(ChecksCase::kExpertsPerRank * ChecksCase::kRowsPerExpert, bench.options.picks);
  ExchangePlan plan = make_plan(bench, mode, {.groups = ranks}, tokens);
  plan.rule.experts = ranks * ChecksCase::kExpertsPerRank;
  plan.rule.groups = plan.rule.kept_groups = 1;
  ExchangeRig checked(backends, plan, mode, bench.options.fp8, experts);
  plan.checksums = false;
  ExchangeRig unchecked(backends, plan, mode, bench.options.fp8, experts);
  std::vector<double> with;
  std::vector<double> without;
  for (int i = 0; i < bench.options.repeats; ++i) {
    // Each goes first once, as a device slows down while it warms up.
    with.push_back(checked.time_layer(Pass::kWhole));
    without.push_back(unchecked.time_layer(Pass::kWhole));
    without.push_back(unchecked.time_layer(Pass::kWhole));
    with.push_back(checked.time_layer(Pass::kWhole));
  }
  return {mode, ranks, median(with), median(without)};
}

}  // namespace

ExchangeBenchResult bench_exchange(const OpenRanks& open, const ExchangeBenchOptions& options) {
  check(options);
  ExchangeBenchResult result{.options = options};
  for (const int& ranks : options.ranks) {
    const std::vector<std::unique_ptr<Backend>> backends = open(ranks);
    result.device = backends[0]->traits();
    const int width = options.expert_width.value_or(result.device.host_memory ? 0 : 2048);
    result.options.expert_width = width;
    check(result.options);
    for (const ExchangeMode mode : options.modes) {
      for (const int nodes : options.nodes) {
        for (const int tokens : options.tokens)
          result.cases.push_back(measure_case(result, backends, {mode, ranks, nodes, tokens}));
      }
    }

    if (width == 0 || &ranks != &options.ranks.back()) continue;
    std::vector<std::unique_ptr<PackedMlps>> experts;
    experts.reserve(ranks);
    for (const std::unique_ptr<Backend>& backend : backends)
      experts.push_back(random_experts(*backend, options, width));
    for (const ExchangeMode mode : options.modes)
      result.checks.push_back(measure_checks(result, backends, experts, mode));
  }
  return result;
}

}  // namespace baleen
