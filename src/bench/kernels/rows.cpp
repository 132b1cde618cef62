// The operations without weights to speak of. Each has copies of its largest input, one under another.

#include <numeric>

#include "bench/kernels/trials.h"
#include "core/error.h"

namespace baleen::kernels {
namespace {

constexpr float kEps = 1e-6F;

struct Rotated {
  Rotated(Arrays& arrays, DType dtype, int each, int cols)
      : bytes(static_cast<double>(size_of(dtype)) * each * cols),
        copies(Trials::copies_of(bytes)),
        rows(each),
        all(arrays.random(dtype, rows * copies, cols, 2)) {}

  Matrix operator[](int copy) const { return all.slice_rows(copy * rows, rows); }
  std::vector<float> last_row(Arrays& arrays, int from_end = 0) const {
    return arrays.read_row(all, all.rows - 1 - from_end);
  }

  double bytes;  // of a copy
  int copies;
  int rows;
  Matrix all;
};

double inverse_rms(std::span<const float> values) {
  return 1 / std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                           static_cast<double>(values.size()) +
                       kEps);
}

double sigmoid(double value) { return 1 / (1 + std::exp(-value)); }

// The value that so many reach.
double threshold(std::vector<double> values, int count) {
  std::ranges::nth_element(values, values.begin() + count - 1, std::greater());
  return values[count - 1];
}

// Every expert's weight, which is zero unless it is picked.
std::vector<double> routing_weights(const RoutingRule& rule, std::span<const float> logits,
                                    std::span<const float> bias) {
  using enum RoutingRule::Score;
  std::vector<double> scores;
  for (const double logit : logits)
    scores.push_back(rule.score == kSigmoid   ? sigmoid(logit)
                     : rule.score == kSoftmax ? std::exp(logit)
                                              : std::sqrt(std::log1p(std::exp(logit))));
  const double all = rule.score == kSoftmax ? std::reduce(scores.begin(), scores.end()) : 1;
  std::vector<double> choices(scores.size());
  for (size_t e = 0; e < scores.size(); ++e) choices[e] = (scores[e] /= all) + bias[e];

  const size_t size = rule.experts / rule.groups;
  std::vector<double> groups;
  for (size_t first = 0; first < choices.size(); first += size) {
    const std::vector<double> own(&choices[first], &choices[first] + size);
    groups.push_back(threshold(own, 1) +
                     (rule.group_score == RoutingRule::GroupScore::kBest ? 0 : threshold(own, 2)));
  }
  const double least_group = threshold(groups, rule.kept_groups);
  for (size_t e = 0; e < choices.size(); ++e)
    choices[e] = groups[e / size] < least_group ? -INFINITY : choices[e];
  const double least = threshold(choices, rule.picks);
  for (size_t e = 0; e < choices.size(); ++e) scores[e] = choices[e] < least ? 0 : scores[e];
  const double picked = rule.normalize ? std::reduce(scores.begin(), scores.end()) : 1;
  for (double& score : scores) score *= rule.scale / picked;
  return scores;
}

}  // namespace

void route(Trials& trials, const LayerShapes& shapes) {
  const RoutingRule& rule = shapes.rule;
  for (const int rows : trials.loads({1, 128, 4096, 16384})) {
    Arrays arrays = trials.arrays();
    const Rotated logits(arrays, DType::kF32, rows, rule.experts);
    const Matrix bias = arrays.random(DType::kF32, 1, rule.experts, shapes.biased_routing ? 0.1F : 0);
    const size_t picks = static_cast<size_t>(rows) * rule.picks;
    RouteArgs args = {.rule = rule,
                      .bias = shapes.biased_routing ? bias.row<float>(0) : nullptr,
                      .positions = arrays.zeros<int32_t>(rows),
                      .picks = arrays.zeros<ExpertId>(picks),
                      .weights = arrays.zeros<float>(picks)};
    trials.measure(
        {.shape = fmt::format("{} of {}", rule.picks, rule.experts),
         .rows = rows,
         .bytes = logits.bytes,
         .tolerance = 1e-5},
        logits.copies,
        [&](int copy) {
          args.logits = logits[copy];
          trials.stream().route(args);
        },
        [&] {
          Mismatch mismatch;
          const std::vector<ExpertId> ids = arrays.read(args.picks, picks);
          const std::vector<float> weights = arrays.read(args.weights, picks);
          for (const int row : samples_of(rows, 8)) {
            const std::vector<double> wanted =
                routing_weights(rule, arrays.read_row(args.logits, row), arrays.read_row(bias, 0));
            for (int i = row * rule.picks; i < (row + 1) * rule.picks; ++i)
              mismatch.add(weights[i], static_cast<size_t>(ids[i]) < wanted.size()
                                           ? wanted[static_cast<size_t>(ids[i])]
                                           : NAN);
          }
          return mismatch.relative();
        });
  }
}

void combine(Trials& trials, const LayerShapes& shapes) {
  const RoutingRule& rule = shapes.rule;
  for (const int rows : trials.loads({1, 128, 4096})) {
    Arrays arrays = trials.arrays();
    const Rotated outputs(arrays, trials.activations(), rows * rule.picks, shapes.hidden);
    std::vector<ExpertId> picks(outputs.rows);
    for (int i = 0; i < outputs.rows; ++i) picks[i] = ExpertId{i % rule.picks * (rule.experts / rule.picks)};
    const Matrix weights = arrays.random(DType::kF32, 1, outputs.rows, 1);
    CombineArgs args = {.picks = arrays.copy(picks),
                        .weights = weights.row<float>(0),
                        .picks_per_row = rule.picks,
                        .sum_group_size = rule.sum_group_size(),
                        .shared = arrays.random(trials.activations(), rows, shapes.hidden, 2),
                        .out = arrays.matrix(trials.activations(), rows, shapes.hidden)};
    trials.measure(
        {.shape = fmt::format("{} of {}", rule.picks, shapes.hidden),
         .rows = rows,
         .bytes = outputs.bytes * (rule.picks + 2) / rule.picks},
        outputs.copies,
        [&](int copy) {
          args.expert_outputs = outputs[copy];
          trials.stream().combine(args);
        },
        [&] {
          std::vector<float> wanted = arrays.read_row(args.shared, rows - 1);
          const std::vector<float> factors = arrays.read_row(weights, 0);
          for (int p = 0; p < rule.picks; ++p) {
            const float factor = factors[outputs.rows - 1 - p];
            std::ranges::transform(wanted, outputs.last_row(arrays, p), wanted.begin(),
                                   [&](float sum, float output) { return sum + factor * output; });
          }
          Mismatch mismatch;
          for (size_t c = 0; const float got : arrays.read_row(args.out, rows - 1))
            mismatch.add(got, wanted[c++]);
          return mismatch.relative();
        });
  }
}

void norm(Trials& trials, const LayerShapes& shapes) {
  for (const int rows : trials.loads({1, 128, 4096})) {
    Arrays arrays = trials.arrays();
    const Rotated residual(arrays, DType::kF32, rows, shapes.hidden);
    const Matrix weight = arrays.random(DType::kF32, 1, shapes.hidden, 1);
    NormArgs args = {.addend = arrays.random(trials.activations(), rows, shapes.hidden, 1),
                     .weight = weight.row<float>(0),
                     .eps = kEps,
                     .out = arrays.operand(rows, shapes.hidden, trials.quantizes(shapes.shared.dtype))};
    // The residual is read and written, and the addend and the result are half as wide.
    trials.measure(
        {.shape = fmt::format("{}{}", shapes.hidden, args.out.quantized() ? ", with codes" : ""),
         .rows = rows,
         .bytes = 3 * residual.bytes},
        residual.copies,
        [&](int copy) {
          args.input = residual[copy];
          trials.stream().norm(args);
        },
        [&] {
          const std::vector<float> sums = residual.last_row(arrays);
          const std::vector<float> gains = arrays.read_row(weight, 0);
          const double inverse = inverse_rms(sums);
          Mismatch mismatch;
          for (size_t c = 0; const float got : arrays.read_row(args.out.values, rows - 1)) {
            mismatch.add(got, sums[c] * inverse * gains[c]);
            ++c;
          }
          return mismatch.relative();
        });
  }
}

void mix(Trials& trials, const LayerShapes& shapes) {
  if (shapes.compressed_heads == 0) return;
  const int width = MixArgs::kStreams * shapes.hidden;
  for (const int rows : trials.loads({1, 128, 4096})) {
    Arrays arrays = trials.arrays();
    const Rotated streams(arrays, DType::kF32, rows, width);
    const Matrix weights =
        arrays.random(DType::kF32, MixArgs::kMixtures, width, 2 / std::sqrt(static_cast<float>(width)));
    MixArgs args = {
        .branch = arrays.random(trials.activations(), rows, shapes.hidden, 1),
        .mixtures = arrays.copy(std::vector(static_cast<size_t>(rows) * MixArgs::kMixtures, 0.25F)),
        .weights = weights.row<float>(0),
        .base = arrays.zeros<float>(MixArgs::kMixtures),
        .scale = arrays.copy(std::vector(3, 1.0F)),
        .rounds = 20,
        .eps = kEps,
        .norm_eps = kEps,
        .out = arrays.matrix(DType::kF32, rows, shapes.hidden),
        .scratch = arrays.scratch(MixArgs::scratch_bytes(shapes.hidden, rows))};
    trials.measure(
        {.shape = fmt::format("{} of {}", MixArgs::kStreams, shapes.hidden),
         .rows = rows,
         .bytes = 2.25 * streams.bytes,
         .tolerance = 1e-4},
        streams.copies,
        [&](int copy) {
          args.streams = streams[copy];
          trials.stream().mix(args);
        },
        [&] {
          const std::vector<float> all = streams.last_row(arrays);
          std::vector<double> wanted(shapes.hidden);
          for (int s = 0; s < MixArgs::kStreams; ++s) {
            const double share =
                sigmoid(std::inner_product(all.begin(), all.end(), arrays.read_row(weights, s).begin(), 0.0) *
                        inverse_rms(all)) +
                kEps;
            for (size_t c = 0; c < wanted.size(); ++c) wanted[c] += share * all[s * wanted.size() + c];
          }
          Mismatch mismatch;
          for (size_t c = 0; const float got : arrays.read_row(args.out, rows - 1))
            mismatch.add(got, wanted[c++]);
          return mismatch.relative();
        });
  }
}

void sample(Trials& trials, const LayerShapes& shapes) {
  for (const int rows : trials.loads({1, 128})) {
    Arrays arrays = trials.arrays();
    const Rotated logits(arrays, DType::kF32, rows, shapes.vocabulary);
    std::vector<SampleRow> draws(rows, {.kind = SampleRow::Kind::kDraw});
    for (int row = 0; row < rows; ++row) draws[row].seat = SeatId{row};
    SampleArgs args = {
        .rows = arrays.copy(draws),
        .latest_tokens = arrays.zeros<TokenId>(rows),
        .outcomes = arrays.take<SampleOutcome>(rows),
        .scratch = arrays.scratch(trials.backend.sample_scratch_bytes(shapes.vocabulary, rows))};
    const std::vector<float> last = logits.last_row(arrays);
    trials.measure(
        {.shape = fmt::format("greedy, of {}", shapes.vocabulary),
         .rows = rows,
         .bytes = logits.bytes,
         .tolerance = 0},
        logits.copies,
        [&](int copy) {
          args.logits = logits[copy];
          trials.stream().sample(args);
        },
        [&] {
          return arrays.read(args.latest_tokens, rows).back() == std::ranges::max_element(last) - last.begin()
                     ? 0.0
                     : 1.0;
        });
  }
}

}  // namespace baleen::kernels
