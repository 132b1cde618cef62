#include "bench/experts_bench.h"

#include <numeric>

#include "bench/arrays.h"
#include "bench/random_weight.h"
#include "bench/replays.h"
#include "core/error.h"
#include "core/units.h"
#include "ops/arena.h"

namespace baleen {
namespace {

using Weights = std::vector<std::unique_ptr<PackedMlps>>;

// A step is a run of calls, each with picks of its own, that together read about this much, from copies of
// the weights that together are as large.
constexpr size_t kStepBytes = 1024 * kMiB;
constexpr int kMostCalls = 128;
// A timed run has enough steps to last about this long, so that starting it does not show.
constexpr double kRunSeconds = 0.02;
constexpr int kMostPicks = 1 << 22;
constexpr int kMostWidth = 1 << 16;

int calls_to_read(size_t bytes_each) {
  return static_cast<int>(std::min<size_t>(ceil_div(kStepBytes, bytes_each), kMostCalls));
}

int copies_of(const MlpShape& shape) { return calls_to_read(shape.count * shape.bytes_each()); }

Weights load_weights(Backend& backend, const MlpShape& shape) {
  const std::vector<MlpSource> sources = RandomMlps(shape).sources();
  Weights copies(copies_of(shape));
  for (std::unique_ptr<PackedMlps>& copy : copies) copy = backend.pack_mlps(sources);
  return copies;
}

// Each token's are distinct, and every expert is as likely.
std::vector<ExpertId> random_picks(size_t tokens, int picks_per_token, int experts) {
  std::vector<int> order(experts);
  std::iota(order.begin(), order.end(), 0);
  std::vector<ExpertId> picks(tokens * picks_per_token);
  for (size_t i = 0; i < picks.size(); ++i) {
    const size_t place = i % picks_per_token;
    std::swap(order[place], order[place + mix64(i) % (experts - place)]);
    picks[i] = ExpertId{order[place]};
  }
  return picks;
}

// The memory of one case, and its step.
class Rig {
 public:
  Rig(const Sizing& sizing, const MlpShape& shape, int tokens, int picks_per_token)
      : sizing_(sizing),
        shape_(shape),
        tokens_(tokens),
        slots_(tokens * picks_per_token),
        calls_(calls_to_read(std::min(slots_, shape.count) * shape.bytes_each())),
        args_{.picks_per_row = picks_per_token} {}

  size_t lay_out(std::byte* memory = nullptr) {
    const DeviceTraits& traits = sizing_.traits();
    Arena arena(memory);
    args_.input = arena.operand(traits.activation_dtype, tokens_, shape_.hidden,
                                shape_.dtype == DType::kFp8 && traits.fast_fp8);
    args_.out = arena.matrix(traits.activation_dtype, slots_, shape_.hidden);
    args_.scratch = arena.bytes(sizing_.experts_scratch_bytes(shape_, tokens_, args_.picks_per_row));
    picks_ = arena.take<ExpertId>(static_cast<size_t>(calls_) * slots_);
    return arena.used_bytes();
  }

  ExpertsCase measure(Backend& backend, const Weights& weights, const Ceilings& ceilings, int repeats) {
    const Buffer memory = backend.allocate(lay_out());
    lay_out(memory.get());
    const std::unique_ptr<Stream> stream = backend.make_stream();
    const std::vector<ExpertId> picks =
        random_picks(static_cast<size_t>(calls_) * tokens_, args_.picks_per_row, shape_.count);
    upload(*stream, picks);

    ExpertsCase result = {.format = shape_.dtype,
                          .width = shape_.width,
                          .tokens = tokens_,
                          .seconds = time_call(*stream, weights, repeats),
                          .weight_bytes = mean_experts(picks) * static_cast<double>(shape_.bytes_each()),
                          .flops = 6.0 * slots_ * shape_.hidden * shape_.width};
    const bool codes = shape_.dtype == DType::kInt8 || args_.input.quantized();
    result.read_seconds = result.weight_bytes / ceilings.read_bytes_per_second;
    result.arithmetic_seconds = result.flops / (codes ? ceilings.fp8_flops : ceilings.bf16_flops);
    return result;
  }

 private:
  void upload(Stream& stream, const std::vector<ExpertId>& picks) const {
    constexpr int kDistinctTokens = 61;
    const Matrix& input = args_.input.values;
    const std::vector<std::byte> values = random_values(input.dtype, size_t{kDistinctTokens} * input.cols, 2);
    for (int first = 0; first < tokens_; first += kDistinctTokens) {
      stream.upload(input.row(first), values.data(),
                    std::min(kDistinctTokens, tokens_ - first) * size_of(input.dtype) * input.cols);
    }
    if (args_.input.quantized()) stream.quantize(args_.input);
    stream.upload(picks_, picks.data(), picks.size() * sizeof(ExpertId));
    stream.synchronize();
  }

  // How many of them a call picks.
  double mean_experts(std::span<const ExpertId> picks) const {
    double total = 0;
    for (; !picks.empty(); picks = picks.subspan(slots_)) {
      std::vector<bool> picked(shape_.count);
      for (const ExpertId pick : picks.first(slots_)) picked[static_cast<size_t>(pick)] = true;
      total += static_cast<double>(std::ranges::count(picked, true));
    }
    return total / calls_;
  }

  double time_call(Stream& stream, const Weights& weights, int repeats) const {
    const auto enqueue = [&] {
      ExpertsArgs args = args_;
      for (int call = 0; call < calls_; ++call) {
        args.weights = weights[call % weights.size()].get();
        args.picks = picks_ + static_cast<size_t>(call) * slots_;
        stream.experts(args);
      }
    };
    return time_replays(stream, sizing_.traits().graphs, repeats, kRunSeconds, enqueue) / calls_;
  }

  const Sizing& sizing_;
  MlpShape shape_;
  int tokens_;
  int slots_;
  int calls_;  // in a step
  ExpertsArgs args_;
  ExpertId* picks_ = nullptr;  // [calls, slots]
};

std::vector<MlpShape> shapes_of(const ExpertsBenchOptions& options) {
  require(options.picks >= 1 && options.picks <= std::min(options.experts, kMaxPicks) &&
              options.experts <= kMaxExperts,
          "cannot pick {} of {} experts; the limits are {} and {}", options.picks, options.experts, kMaxPicks,
          kMaxExperts);
  std::vector<MlpShape> shapes;
  for (const DType format : options.formats) {
    for (const int width : options.widths) {
      for (const int size : {options.hidden, width}) {
        require(size > 0 && size <= kMostWidth && size % kNibbleGroup == 0,
                "the hidden size and each width must be a multiple of {}, up to {}, and {} is not",
                kNibbleGroup, kMostWidth, size);
      }
      shapes.push_back({format, options.experts, options.hidden, width});
    }
  }
  return shapes;
}

// In tokens.
std::vector<int> loads_of(const ExpertsBenchOptions& options) {
  std::vector<int64_t> loads(options.tokens.begin(), options.tokens.end());
  for (const int64_t rows : loads.empty() && options.rows.empty() ? std::vector{1, 8, 32} : options.rows)
    loads.push_back(ceil_div(rows * options.experts, options.picks));
  for (const int64_t tokens : loads) {
    require(tokens >= 1 && tokens <= kMostPicks / options.picks, "a case can have 1 to {} tokens, not {}",
            kMostPicks / options.picks, tokens);
  }
  return {loads.begin(), loads.end()};
}

}  // namespace

ExpertsBenchResult bench_experts(Backend& backend, const ExpertsBenchOptions& options) {
  const std::vector<MlpShape> shapes = shapes_of(options);
  const std::vector<int> loads = loads_of(options);
  require(options.repeats >= 1, "a case needs at least one repeat, not {}", options.repeats);
  const size_t free_bytes = backend.memory().free_bytes;
  for (const MlpShape& shape : shapes) {
    const int tokens = std::ranges::max(loads);
    const size_t bytes =
        copies_of(shape) * backend.packed_bytes(shape) + Rig(backend, shape, tokens, options.picks).lay_out();
    require(bytes <= free_bytes,
            "{} {} experts of width {} with {} tokens need {}, and {} is free; ask for fewer experts",
            shape.count, name_of(shape.dtype), shape.width, tokens, format_bytes(bytes),
            format_bytes(free_bytes));
  }

  ExpertsBenchResult result = {backend.traits(), options, backend.measure_ceilings()};
  for (const MlpShape& shape : shapes) {
    const Weights weights = load_weights(backend, shape);
    for (const int tokens : loads) {
      result.cases.push_back(Rig(backend, shape, tokens, options.picks)
                                 .measure(backend, weights, result.ceilings, options.repeats));
    }
  }
  return result;
}

}  // namespace baleen
