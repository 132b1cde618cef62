#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "ops/row_test.h"

namespace baleen::test {
namespace {

using Score = RoutingRule::Score;
using GroupScore = RoutingRule::GroupScore;

// Limits so low that many values meet them.
constexpr Gating kClamped{Gating::Kind::kClamped, 0.8F, 1.1F};
constexpr Gating kGptOss{Gating::Kind::kGptOss, 0.8F, 1.1F};
constexpr Gating kSitu{Gating::Kind::kSitu, 0.7F, 25.0F};

// A row of the gating's results has a mean magnitude of 0.53 of its root mean square, and its largest is
// about 1.2 ln(width) times that root, which sets the step between int8 codes. BF16 rounds both a value and
// the largest, and so moves their ratio by 0.19% on average. A code then changes with a chance of move /
// step, which makes a variance of move * step: an error of 0.6% at width 32, and 0.75% at 416. A third more
// is allowed. Not quantizing at all would make step / sqrt(12), which is 0.95% and 1.6%.
Tolerance int8_mlp_tolerance(int width) {
  const double step = 1.2 * std::log(width) / kInt8Max;
  // In the worst row, the largest is rounded by all that it can be, and several codes of large weights
  // change.
  return {.relative = kBf16Rounding, .of_row = 3 * step, .overall = 4 * std::sqrt(0.53 * 0.0019 * step) / 3};
}

// The reference does not round the product of gate and up. BF16 adds noise of 0.42 * 2^-8 to it, and so to
// the result, which is then rounded itself. Where the product is quantized to FP8, that noise also moves one
// code in 40 by a step of 9%, which makes 1.4%; not quantizing at all would make 2.6%.
Tolerance mlp_tolerance(const MlpShape& shape, bool quantized) {
  if (quantized && shape.dtype == DType::kFp8) return {.of_row = 0.3, .overall = 0.019};
  if (shape.dtype == DType::kInt8) return int8_mlp_tolerance(shape.width);
  return {.relative = kBf16Rounding, .of_row = 5 * kBf16Rounding, .overall = 0.75 * kBf16Rounding};
}

std::string describe(const MlpShape& shape) {
  return fmt::format("{} of {}, hidden {}, width {}", shape.count, name_of(shape.dtype), shape.hidden,
                     shape.width);
}

// Distinct and ascending in each row. Row 3 is padding, and expert 1 is never picked. With `crowd`, every row
// picks the last expert.
std::vector<ExpertId> random_picks(int rows, int picks_per_row, int experts, bool crowd) {
  Random random(8);
  std::vector<ExpertId> picks;
  for (int r = 0; r < rows; ++r) {
    std::vector<int> ids = random.permutation(experts);
    std::erase(ids, 1);
    ids.resize(picks_per_row);
    std::ranges::sort(ids);
    if (crowd) ids.back() = experts - 1;
    for (const int id : ids) picks.push_back(r == 3 ? ExpertId::kNone : ExpertId{id});
  }
  return picks;
}

class Mlp : public RowTest {
 protected:
  void check(DType dtype, bool quantized, const Gating& gating = {}) {
    for (const MlpShape& shape : {MlpShape{dtype, 1, 96, 32}, {dtype, 1, 160, 416}, {dtype, 1, 256, 128}}) {
      SCOPED_TRACE(describe(shape));
      const std::vector<MlpSource> sources = random_mlps(shape, 1);
      HostMatrix input = random_activations(kManyRows, shape.hidden, 2);
      input.fill_row(11, NAN);
      input.fill_row(12, 0.0F);
      input.fill_row(13, 128.0F);  // overflows the exponential of a careless sigmoid
      check_rows(kManyRows, mlp_tolerance(shape, quantized), [&](Backend& device) -> Run {
        return [&, weights = std::shared_ptr(device.pack_mlps(sources))](int first, int count) {
          HostMatrix result = run(device, *weights, input.slice_rows(first, count), gating, quantized);
          // Brings the large row to the size of the others, so that it does not outweigh them.
          for (int c = 0; first <= 13 && 13 < first + count && c < result.cols; ++c) {
            result.at(13 - first, c) *= 0x1p-14F;
          }
          return result;
        };
      });
    }
  }

  static HostMatrix run(Backend& device, const PackedMlps& weights, const HostMatrix& input,
                        const Gating& gating, bool quantized = false) {
    Workbench bench(device);
    const Matrix out = bench.output(input.rows, input.cols, bench.activation());
    bench.stream().mlp({.input = bench.input_operand(input, quantized),
                        .weights = &weights,
                        .out = out,
                        .scratch = bench.scratch(device.mlp_scratch_bytes(weights.shape, input.rows)),
                        .gating = gating});
    return bench.read(out);
  }

  // Its first 32 outputs are the gating of its first 32 inputs with the other 32.
  static MlpSource bare_gating() {
    return {weight_of(DType::kBf16, diagonal(32, 64)), weight_of(DType::kBf16, diagonal(32, 64, 32)),
            weight_of(DType::kBf16, diagonal(64, 32))};
  }
};

TEST_P(Mlp, Bf16) { check(DType::kBf16, false); }
TEST_P(Mlp, F16) { check(DType::kF16, false); }
TEST_P(Mlp, F32) { check(DType::kF32, false); }
TEST_P(Mlp, Fp8WithPlainInput) { check(DType::kFp8, false); }
TEST_P(Mlp, Fp8WithQuantizedInput) { check(DType::kFp8, true); }
TEST_P(Mlp, Int8) { check(DType::kInt8, false); }
TEST_P(Mlp, Int4) { check(DType::kInt4, false); }
TEST_P(Mlp, Mxfp4) { check(DType::kMxfp4, false); }
TEST_P(Mlp, OnlyFp8WeightsUseTheCodes) {
  check(DType::kBf16, true);
  check(DType::kMxfp4, true);
}
TEST_P(Mlp, ClampedSwiglu) { check(DType::kFp8, true, kClamped); }
TEST_P(Mlp, GptOssGating) { check(DType::kBf16, false, kGptOss); }
TEST_P(Mlp, Situ) { check(DType::kBf16, false, kSitu); }
TEST_P(Mlp, Int8WithLimits) { check(DType::kInt8, false, kClamped); }

// From values so small that a careless tanh cancels, to so large that a careless sigmoid overflows.
TEST_P(Mlp, EveryGatingIsRoundedOnce) {
  HostMatrix input = random_matrix(64, 64, 5);
  Random random(6);
  for (float& value : input.values)
    value = std::ldexp(value, random.below(2) * random.below(26) - 18 * random.below(2));
  const MlpSource source = bare_gating();
  for (const Gating& gating : {Gating{}, kClamped, kGptOss, kSitu}) {
    const auto on = [&](Backend& device) {
      return run(device, *device.pack_mlps({&source, 1}), input, gating);
    };
    EXPECT_TRUE(
        close(on(backend()), on(reference()), {.relative = 1.25 * kBf16Rounding, .absolute = 0x1p-60}))
        << "gating " << static_cast<int>(gating.kind);
  }
}

// A NaN input spoils both at once, and would hide a limit that swallows one of them.
TEST_P(Mlp, ANanInTheGateOrInUpAlonePassesTheLimits) {
  HostMatrix damaged = diagonal(32, 64);
  damaged.at(7, 7) = NAN;
  for (const auto part : {&MlpSource::gate, &MlpSource::up}) {
    MlpSource source = bare_gating();
    source.*part = weight_of(DType::kBf16, damaged);
    const std::unique_ptr<PackedMlps> weights = backend().pack_mlps({&source, 1});
    for (const Gating& gating : {Gating{}, kClamped, kGptOss, kSitu}) {
      EXPECT_TRUE(
          same_bits(run(backend(), *weights, random_matrix(2, 64, 5), gating), HostMatrix(2, 64, NAN)))
          << "gating " << static_cast<int>(gating.kind);
    }
  }
}

class Experts : public RowTest {
 protected:
  void check(const MlpShape& shape, int rows, int picks_per_row, bool quantized, bool crowd,
             const Gating& gating = {}) {
    SCOPED_TRACE(fmt::format("{}, {} picks", describe(shape), picks_per_row));
    const std::vector<MlpSource> sources = random_mlps(shape, 3);
    std::vector<ExpertId> picks = random_picks(rows, picks_per_row, shape.count, crowd);
    picks[5 * static_cast<size_t>(picks_per_row)] = ExpertId::kNone;
    HostMatrix input = random_activations(rows, shape.hidden, 4);
    input.fill_row(3, NAN);
    // Outputs for picks of kNone must stay NaN, as they do on the reference.
    check_rows(rows, mlp_tolerance(shape, quantized), [&](Backend& device) -> Run {
      return [&, weights = std::shared_ptr(device.pack_mlps(sources))](int first, int count) {
        Workbench bench(device);
        const Matrix out = bench.output(count * picks_per_row, shape.hidden, bench.activation());
        bench.stream().experts(
            {.input = bench.input_operand(input.slice_rows(first, count), quantized),
             .weights = weights.get(),
             .picks = bench.array(picks) + first * picks_per_row,
             .picks_per_row = picks_per_row,
             .out = out,
             .scratch = bench.scratch(device.experts_scratch_bytes(shape, count, picks_per_row)),
             .gating = gating});
        HostMatrix result = bench.read(out);
        result.rows = count;
        result.cols *= picks_per_row;
        return result;
      };
    });
  }

  void check(DType dtype, bool quantized) {
    check({dtype, 8, 160, 160}, kManyRows, 2, quantized, true);
    check({dtype, 64, 128, 32}, 70, 6, quantized, false);
  }
};

TEST_P(Experts, Bf16) { check(DType::kBf16, false); }
TEST_P(Experts, F16) { check(DType::kF16, false); }
TEST_P(Experts, F32) { check(DType::kF32, false); }
TEST_P(Experts, Fp8WithPlainInput) { check(DType::kFp8, false); }
TEST_P(Experts, Fp8WithQuantizedInput) { check(DType::kFp8, true); }
TEST_P(Experts, Int8) { check(DType::kInt8, false); }
TEST_P(Experts, Int4) { check(DType::kInt4, false); }
TEST_P(Experts, Mxfp4) { check(DType::kMxfp4, false); }
TEST_P(Experts, Mxfp4WithBiases) {
  check({DType::kMxfp4, 8, 160, 160, true}, kManyRows, 2, false, true, kGptOss);
  check({DType::kMxfp4, 32, 96, 32, true}, 70, 4, false, false, kGptOss);
}
TEST_P(Experts, EveryGating) {
  for (const Gating& gating : {kClamped, kGptOss, kSitu})
    check({DType::kMxfp4, 4, 96, 64}, 140, 2, false, true, gating);
}
// An eighth of 3,072, and the two widths that an eighth of 2,880 comes to.
TEST_P(Experts, AnyMultipleOfTheGroup) {
  for (const DType dtype : {DType::kMxfp4, DType::kInt4, DType::kInt8}) {
    for (const int width : {352, 384}) check({dtype, 4, 96, width}, 12, 2, false, false);
  }
  check({DType::kMxfp4, 3, 2880, 32}, 12, 2, false, false);
}
TEST_P(Experts, AsManyAsAllowed) { check({DType::kBf16, kMaxExperts, 32, 32}, 140, kMaxPicks, false, false); }

// What lies past the count, and the source of a pick of kNone, would be far out of bounds if it were used.
TEST_P(Experts, APickListGivesTheBitsOfTheSamePicksInRows) {
  constexpr int kRoom = 400;
  constexpr int kWild = 1 << 28;
  const HostMatrix input = random_activations(40, 160, 4);
  for (const auto& [dtype, count, guess] : {std::tuple{DType::kBf16, kRoom, 1},
                                            {DType::kBf16, 0, 8},
                                            {DType::kFp8, kManyRows, kRoom},
                                            {DType::kFp8, kRoom, 3},
                                            {DType::kFp8, 9, 9},
                                            {DType::kInt8, kManyRows, 3},
                                            {DType::kMxfp4, kManyRows, kRoom},
                                            {DType::kInt4, 9, 9}}) {
    SCOPED_TRACE(fmt::format("{} picks in {}", count, name_of(dtype)));
    const MlpShape shape{dtype, 5, input.cols, 160};
    const bool quantized = dtype == DType::kFp8;
    Random random(count);
    std::vector<ExpertId> picks(kRoom, ExpertId::kNone);
    std::vector<ExpertId> listed(kRoom, ExpertId{kWild});
    std::vector<int32_t> sources(kRoom, kWild);
    HostMatrix rows(kRoom, input.cols);
    for (int i = 0; i < count; ++i) {
      if (i % 7 != 0) {
        picks[i] = ExpertId{random.below(shape.count)};
        sources[i] = random.below(input.rows);
        std::copy_n(input.row(sources[i]), input.cols, rows.row(i));
      }
      listed[i] = picks[i];
    }

    const std::unique_ptr<PackedMlps> weights = backend().pack_mlps(random_mlps(shape, 3));
    Workbench bench(backend());
    const auto run = [&](const Operand& operand, const std::vector<ExpertId>& ids, const PickList& list) {
      const Matrix out = bench.output(kRoom, shape.hidden, bench.activation());
      bench.stream().experts({operand, weights.get(), bench.array(ids), 1, out,
                              bench.scratch(backend().experts_scratch_bytes(shape, kRoom, 1)), list});
      return bench.read(out);
    };
    HostMatrix collected = input;
    collected.append_rows(HostMatrix(kRoom - input.rows, input.cols));
    Operand operand = bench.input_operand(collected, quantized);
    if (quantized) operand.values = {};
    EXPECT_TRUE(
        same_bits(run(operand, listed, {bench.array(sources), bench.array(std::vector{count}), guess}),
                  run(bench.input_operand(rows, quantized), picks, {})));
  }
}

constexpr RoutingRule kV2Lite{.experts = 64, .picks = 6};
constexpr RoutingRule kV2{.experts = 160, .picks = 6, .groups = 8, .kept_groups = 3, .scale = 16.0F};
constexpr RoutingRule kGranite{.experts = 40, .picks = 8, .normalize = true};
constexpr RoutingRule kV3{256, 8, Score::kSigmoid, 8, 4, GroupScore::kSumOfBestTwo, true, 2.5F};
constexpr RoutingRule kUngrouped{384, 8, Score::kSigmoid, 1, 1, GroupScore::kSumOfBestTwo, true, 2.827F};
constexpr RoutingRule kLargest{kMaxExperts,      kMaxPicks, Score::kSigmoid,
                               kMaxExpertGroups, 5,         GroupScore::kSumOfBestTwo};
constexpr RoutingRule kAllOfTheKept{12, 6, Score::kSigmoid, 4, 2, GroupScore::kSumOfBestTwo, true};
constexpr RoutingRule kV4{
    .experts = 384, .picks = 6, .score = Score::kRootSoftplus, .normalize = true, .scale = 2.5F};
constexpr RoutingRule kOneOfThree{.experts = 3, .picks = 1};
constexpr RoutingRule kRules[] = {kV2Lite,  kV2,           kGranite,    kV3, kUngrouped,
                                  kLargest, kAllOfTheKept, kOneOfThree, kV4};

class Route : public RowTest {
 protected:
  // Each row holds the picks and then their weights. Every seventh row is padding.
  static HostMatrix route(Backend& device, const RoutingRule& rule, const HostMatrix& all_logits,
                          const std::vector<float>& bias, int first, int count) {
    HostMatrix logits = all_logits.slice_rows(first, count);
    std::vector<int32_t> positions(count);
    for (int r = 0; r < count; ++r) {
      positions[r] = (first + r) % 7 == 6 ? -1 : first + r;
      if (positions[r] < 0) logits.fill_row(r, NAN);
    }
    Workbench bench(device);
    const size_t total = static_cast<size_t>(count) * rule.picks;
    const RouteArgs args{.rule = rule,
                         .logits = bench.input(logits, DType::kF32),
                         .bias = bias.empty() ? nullptr : bench.array(bias),
                         .positions = bench.array(positions),
                         .picks = bench.output_array<ExpertId>(total),
                         .weights = bench.output_array<float>(total)};
    bench.stream().route(args);
    HostMatrix picks(count, rule.picks);
    std::ranges::transform(bench.read(args.picks, total), picks.values.begin(),
                           [](ExpertId id) { return static_cast<float>(id); });
    HostMatrix weights(count, rule.picks);
    weights.values = bench.read(args.weights, total);
    return side_by_side(picks, weights);
  }

  // `bias_of` is not asked for softmax rules, since no published softmax router has a bias.
  void check(const std::function<float(Random&)>& logit_of, const std::function<float(Random&)>& bias_of) {
    for (const RoutingRule& rule : kRules) {
      SCOPED_TRACE(fmt::format("{} of {} experts in {} groups", rule.picks, rule.experts, rule.groups));
      Random random(rule.experts);
      HostMatrix logits(rule.experts > 256 ? 40 : kManyRows, rule.experts);
      for (float& logit : logits.values) logit = logit_of(random);
      std::vector<float> bias(bias_of && rule.score != Score::kSoftmax ? rule.experts : 0);
      for (float& value : bias) value = bias_of(random);
      // Far less than one in an id. It allows for a sum of exponentials, each good to a few steps.
      check_rows(logits.rows, {.relative = 64 * kF32Rounding}, [&](Backend& device) -> Run {
        return [&](int first, int count) { return route(device, rule, logits, bias, first, count); };
      });
    }
  }
};

float spread_logit(Random& random) { return 1.5F * random.normal(); }

TEST_P(Route, WithoutBias) { check(spread_logit, nullptr); }

TEST_P(Route, BiasChoosesButDoesNotWeigh) {
  check(spread_logit, [](Random& random) { return random.uniform(-0.3F, 0.3F); });
}

// Masking the other groups with zero would then make them the best.
TEST_P(Route, BiasedScoresMayAllBeNegative) {
  check(spread_logit, [](Random& random) { return random.uniform(-2.0F, -1.5F); });
}

TEST_P(Route, ATableGivesThePicksOfTokensThatOnlyTheDeviceMayKnow) {
  Workbench bench(backend());
  std::vector<ExpertId> table;
  for (const int id : {5, 4, 3, 2, 1, 0, 383, 0, 12, 200, 11, 100}) table.push_back(ExpertId{id});
  const RouteArgs args{.rule = kV4,
                       .logits = bench.input(random_matrix(2, kV4.experts, 1), DType::kF32),
                       .positions = bench.array(std::vector{0, 1}),
                       .picks = bench.output_array<ExpertId>(table.size()),
                       .weights = bench.output_array<float>(table.size()),
                       .table = bench.array(table),
                       .tokens = bench.array(std::vector<TokenId>{0, ~2}),
                       .latest_tokens = bench.array(std::vector<TokenId>{0, 0, 1})};
  bench.stream().route(args);
  for (const ptrdiff_t first : {0, 6}) std::sort(table.begin() + first, table.begin() + first + kV4.picks);
  EXPECT_EQ(bench.read(args.picks, table.size()), table);
}

TEST_P(Route, TiesGoToTheLowerIndex) {
  check([](Random& random) { return 0.7F * static_cast<float>(random.below(4)); }, nullptr);
  check([](Random&) { return -1.0F; }, [](Random&) { return 0.25F; });
}

TEST_P(Route, LargeLogitsDoNotOverflow) {
  // Sigmoids are then all exactly one.
  check([](Random& random) { return 200.0F + static_cast<float>(random.below(64)) / 8; }, nullptr);
}

TEST_P(Route, ALogitThatIsNotFiniteGivesRealPicksAndNanWeights) {
  for (const RoutingRule& rule : kRules) {
    SCOPED_TRACE(fmt::format("{} experts", rule.experts));
    HostMatrix logits = random_matrix(6, rule.experts, 5);
    logits.at(0, rule.experts - 1) = NAN;
    logits.at(1, 0) = INFINITY;
    logits.at(2, 1) = -INFINITY;
    logits.fill_row(3, NAN);
    logits.fill_row(4, -INFINITY);
    const HostMatrix result = route(backend(), rule, logits, {}, 0, logits.rows);
    for (int r = 0; r < logits.rows; ++r) {
      for (int p = 0; p < rule.picks; ++p) {
        EXPECT_GT(result.at(r, p), p > 0 ? result.at(r, p - 1) : -1.0F) << "row " << r;
        EXPECT_LT(result.at(r, p), rule.experts) << "row " << r;
        EXPECT_EQ(std::isnan(result.at(r, rule.picks + p)), r < 5) << "row " << r;
      }
    }
  }
}

class Combine : public RowTest {
 protected:
  void check(const RoutingRule& rule, int rows, int hidden, bool with_shared) {
    SCOPED_TRACE(fmt::format("{} experts, hidden {}", rule.experts, hidden));
    const int each = rule.picks;
    std::vector<ExpertId> picks = random_picks(rows, each, rule.experts, false);
    picks[5 * each + each / 2] = ExpertId::kNone;
    const HostMatrix shared = random_matrix(rows, hidden, 6);
    HostMatrix outputs = random_matrix(rows * each, hidden, 7);
    std::vector<float> weights(picks.size());
    Random random(9);
    for (int i = 0; i < rows * each; ++i) {
      weights[i] = picks[i] == ExpertId::kNone ? 0.0F : random.uniform(0.05F, 1.0F);
      if (picks[i] == ExpertId::kNone) outputs.fill_row(i, NAN);
    }

    const Tolerance tolerance{.relative = kBf16Rounding, .of_row = 5 * kBf16Rounding};
    const HostMatrix result = check_rows(rows, tolerance, [&](Backend& device) -> Run {
      return [&](int first, int count) {
        Workbench bench(device);
        const Matrix out = bench.output(count, hidden, bench.activation());
        bench.stream().combine(
            {.expert_outputs =
                 bench.input(outputs.slice_rows(first * each, count * each), bench.activation()),
             .picks = bench.array(picks) + first * each,
             .weights = bench.array(weights) + first * each,
             .picks_per_row = each,
             .sum_group_size = rule.sum_group_size(),
             .shared =
                 with_shared ? bench.input(shared.slice_rows(first, count), bench.activation()) : Matrix{},
             .out = out});
        return bench.read(out);
      };
    });

    // The tree of sums is promised exactly, which the reference cannot show, having nothing to round.
    HostMatrix expected(rows, hidden);
    for (int r = 0; r < rows; ++r) {
      for (int c = 0; c < hidden; ++c) {
        float total = 0.0F;
        float partial = 0.0F;
        int group = -1;
        for (int i = r * each; i < (r + 1) * each; ++i) {
          if (picks[i] == ExpertId::kNone) continue;
          const int next_group = static_cast<int>(picks[i]) / rule.sum_group_size();
          if (next_group != group) total += from_bf16(to_bf16(std::exchange(partial, 0.0F)));
          group = next_group;
          partial = std::fma(weights[i], outputs.at(i, c), partial);
        }
        expected.at(r, c) = total + from_bf16(to_bf16(partial)) + (with_shared ? shared.at(r, c) : 0.0F);
      }
    }
    EXPECT_TRUE(close(result, expected.rounded_to(DType::kBf16), {})) << "against the tree";
  }
};

TEST_P(Combine, SumsByRoutingGroup) { check(kV3, 9, 7168, true); }
TEST_P(Combine, SumsByEighths) { check(kV2Lite, kManyRows, 96, true); }
TEST_P(Combine, WithoutSharedExperts) { check(kGranite, 40, 416, false); }
TEST_P(Combine, AsManyPicksAsAllowed) { check(kLargest, 20, 32, false); }

BALEEN_ON_TUNED_KERNELS(Mlp);
BALEEN_ON_TUNED_KERNELS(Experts);
BALEEN_ON_TUNED_BACKENDS(Route);
BALEEN_ON_TUNED_KERNELS(Combine);

}  // namespace
}  // namespace baleen::test
