// Cases of the operations that go through each row once.

#include <fmt/format.h>

#include <algorithm>

#include "audit/cases.h"
#include "ops/speculation.h"
#include "ops/upkeep.h"

namespace baleen::audit {
namespace {

struct Size {
  int rows;
  int width;
};

std::vector<int32_t> indices(Desk& desk, int count, int limit) {
  std::vector<int32_t> values(count);
  for (int32_t& value : values) value = desk.below(limit);
  return values;
}

// Ascending within a row, out of 16 for each pick.
const ExpertId* random_picks(Desk& desk, int rows, int each) {
  std::vector<ExpertId> picks;
  for (int i = 0; i < rows * each; ++i) picks.push_back(ExpertId{i % each * 16 + desk.below(16)});
  return desk.array(picks);
}

void embed(Desk& desk, Size size) {
  for (const DType dtype : {DType::kBf16, DType::kF16, DType::kF32}) {
    const auto table = desk.backend().pack_matrix(desk.weight({dtype, 150, size.width}));
    const Matrix out = desk.blank(size.rows, size.width, DType::kF32);
    desk.stream().embed({table.get(), desk.array(indices(desk, size.rows, 150)), nullptr, 2.0F, out});
    desk.keep(out, kExact);
  }
}

void norm(Desk& desk, Size size) {
  const NormArgs args = {desk.random(size.rows, size.width, DType::kF32),
                         desk.random(size.rows, size.width),
                         0.5F,
                         desk.array(desk.numbers(size.width, 0.5F, 1.5F)),
                         1e-6F,
                         desk.blank_operand(size.rows, size.width)};
  desk.stream().norm(args);
  desk.keep(args.input, kF32);
  desk.keep(args.out.values, kOneRounding);
  desk.keep(args.out.scales, kOneRounding);
  desk.keep(args.out.codes, kRequantized);
}

void quantize(Desk& desk, Size size) {
  Operand operand = desk.blank_operand(size.rows, size.width);
  std::vector<float> values = desk.numbers(static_cast<size_t>(size.rows) * size.width, -1, 1);
  for (float& value : values) value /= static_cast<float>(1 << desk.below(20));  // down to subnormal codes
  operand.values = desk.matrix(values, size.rows);
  desk.stream().quantize(operand);
  desk.keep(operand.codes, kExact);
  desk.keep(operand.scales, kExact);
}

void gather(Desk& desk, Size size) {
  const GatherArgs args = {desk.random(50, size.width), desk.array(indices(desk, size.rows, 50)),
                           desk.blank(size.rows, size.width)};
  desk.stream().gather(args);
  desk.keep(args.out, kExact);
}

void add_bias(Desk& desk, Size size) {
  const BiasArgs args = {desk.random(size.rows, size.width), desk.array(desk.numbers(size.width, -1, 1))};
  desk.stream().add_bias(args);
  desk.keep(args.rows, kExact);
}

void route(Desk& desk, Size size) {
  using enum RoutingRule::Score;
  const RoutingRule rules[] = {{64, 6, kSoftmax},
                               {256, 8, kSigmoid, 8, 4, RoutingRule::GroupScore::kSumOfBestTwo, true, 2.5F},
                               {.experts = 384, .picks = 6, .score = kRootSoftplus, .normalize = true},
                               {512, 10, kSoftmax}};
  for (const RoutingRule& rule : rules) {
    const int count = size.rows * rule.picks;
    const Matrix weights = desk.blank(1, count, DType::kF32);
    const RouteArgs args = {
        rule,
        desk.random(size.rows, rule.experts, DType::kF32),
        rule.score == kSoftmax ? nullptr : desk.array(desk.numbers(rule.experts, 0, 0.2F)),
        desk.array(std::vector<int32_t>(size.rows)),
        desk.array(std::vector<ExpertId>(count)),
        weights.row<float>(0)};
    desk.stream().route(args);
    desk.keep_integers(args.picks, count);
    desk.keep(weights, kF32);
  }
}

void combine(Desk& desk, Size size) {
  for (const int picks : {6, 10}) {
    const CombineArgs args = {desk.random(size.rows * picks, size.width),
                              random_picks(desk, size.rows, picks),
                              desk.array(desk.numbers(static_cast<size_t>(size.rows) * picks, 0, 1)),
                              picks,
                              32,
                              desk.random(size.rows, size.width),
                              desk.blank(size.rows, size.width)};
    desk.stream().combine(args);
    desk.keep(args.out, kExact);
  }
}

void mix(Desk& desk, Size size) {
  constexpr int kMixtures = MixArgs::kMixtures;
  const int width = MixArgs::kStreams * size.width;
  const Matrix mixtures = desk.random(size.rows, kMixtures, DType::kF32);
  const MixArgs args = {.streams = desk.random(size.rows, width, DType::kF32),
                        .branch = desk.random(size.rows, size.width),
                        .mixtures = mixtures.row<float>(0),
                        .weights = desk.array(desk.numbers(size_t{kMixtures} * width, -0.03F, 0.03F)),
                        .base = desk.array(desk.numbers(kMixtures, -1, 1)),
                        .scale = desk.array(desk.numbers(3, 0.5F, 1)),
                        .rounds = 5,
                        .eps = 1e-6F,
                        .norm_eps = 1e-6F,
                        .out = desk.blank(size.rows, size.width, DType::kF32),
                        .scratch = desk.bytes(MixArgs::scratch_bytes(size.width, size.rows))};
  desk.stream().mix(args);
  for (const Matrix& result : {args.streams, mixtures, args.out}) desk.keep(result, kF32);
}

// The rows take turns at being greedy, tempered, cut in three ways, and adjusted.
void sample(Desk& desk, Size size) {
  const int vocabulary = 24 * size.width;
  const int count = std::min(size.rows, 18);
  std::vector<SampleRow> rows;
  for (int i = 0; i < count; ++i) {
    rows.push_back({.kind = SampleRow::Kind::kDraw,
                    .seat = SeatId{i},
                    .top_logprobs = 5,
                    .key = desk.bits(),
                    .temperature = i % 6 == 0 ? 0 : 0.4F,
                    .min_p = i % 6 == 2 ? 0.5F : 0,
                    .top_k = i % 6 == 3 ? 40 : 0,
                    .top_p = i % 6 == 4 ? 0.3F : 1,
                    .repetition_penalty = i % 6 == 5 ? 1.5F : 1,
                    .bias_count = i % 6 == 5 ? 1 : 0});
  }
  std::vector<uint32_t> counts(static_cast<size_t>(count) * vocabulary);
  for (uint32_t& each : counts) each = desk.below(2);
  const SampleArgs args = {desk.random(count, vocabulary, DType::kF32),
                           2.0F,
                           desk.array(rows),
                           desk.array(std::vector{TokenBias{desk.below(vocabulary), 7.0F}}),
                           nullptr,
                           desk.array(counts),
                           desk.array(std::vector<TokenId>(count)),
                           desk.array(std::vector<SampleOutcome>(count)),
                           desk.bytes(desk.backend().sample_scratch_bytes(vocabulary, count))};
  desk.stream().sample(args);
  std::vector<double> tokens;
  std::vector<double> logprobs;
  for (const SampleOutcome& outcome : desk.read(args.outcomes, count)) {
    tokens.insert(tokens.end(), {static_cast<double>(outcome.token), static_cast<double>(outcome.rank)});
    tokens.insert(tokens.end(), outcome.top_tokens, outcome.top_tokens + 5);
    logprobs.push_back(outcome.logprob);
    logprobs.insert(logprobs.end(), outcome.top_logprobs, outcome.top_logprobs + 5);
  }
  desk.keep(tokens, kExact);
  desk.keep(logprobs, kF32);
  desk.keep_integers(args.latest_tokens, count);
}

void speculate(Desk& desk, Size size) {
  std::vector<Draws> draws(size.rows);
  for (int i = 0; i < size.rows; ++i) {
    draws[i] = {.sample = {SampleRow::Kind::kDraw, SeatId{i}},
                .position = desk.below(100),
                .late = 1,
                .last_position = 90,
                .drafts = 1,
                .places = {{0, 2 * i, 2 * i}, {0, 2 * i + 1, 2 * i + 1}}};
  }
  const size_t rows = 2 * draws.size();
  const SpeculateArgs::Batch batch = {.positions = desk.array(std::vector<int32_t>(rows)),
                                      .outcomes = desk.array(std::vector<SampleOutcome>(rows))};
  desk.stream().speculate({.count = size.rows,
                           .draws = desk.array(draws),
                           .batches = {batch},
                           .accepted = desk.array(indices(desk, size.rows, 2))});
  desk.keep_integers(batch.positions, rows);
}

void tally(Desk& desk, Size size) {
  constexpr int kExperts = 64;
  uint32_t* counts = desk.array(std::vector<uint32_t>(kExperts));
  desk.stream().tally({.layers = 1,
                       .rows = size.rows,
                       .picks_per_row = 4,
                       .picks = random_picks(desk, size.rows, 4),
                       .by_expert = counts,
                       .experts = kExperts});
  desk.keep_integers(counts, kExperts);
}

void digest(Desk& desk, Size size) {
  const DigestArgs args = {desk.random(size.rows, size.width, DType::kF32).row<uint32_t>(0),
                           static_cast<size_t>(size.rows) * size.width, 3,
                           desk.array(std::vector<uint64_t>(1))};
  desk.stream().digest(args);
  desk.keep_integers(args.sum, 1);
}

void replay(Desk& desk, Size size) {
  const BiasArgs args = {desk.random(size.rows, size.width), desk.array(desk.numbers(size.width, -1, 1))};
  Stream& stream = desk.stream();
  const auto twice = [&] {
    for (int i = 0; i < 2; ++i) stream.add_bias(args);
  };
  const std::unique_ptr<Graph> graph = desk.backend().traits().graphs ? stream.capture(twice) : nullptr;
  for (int i = 0; i < 3; ++i) graph ? stream.replay(*graph) : twice();
  desk.keep(args.rows, kExact);
}

}  // namespace

void add_row_cases(Cases& cases, bool large) {
  const Size size = large ? Size{301, 7168} : Size{13, 416};
  for (const auto& [name, run] : {std::pair{"embed", embed},
                                  {"norm", norm},
                                  {"quantize", quantize},
                                  {"gather", gather},
                                  {"add_bias", add_bias},
                                  {"route", route},
                                  {"combine", combine},
                                  {"mix", mix},
                                  {"sample", sample},
                                  {"speculate", speculate},
                                  {"tally", tally},
                                  {"digest", digest},
                                  {"replay", replay}}) {
    cases.push_back(
        {name, fmt::format("{} rows of {}", size.rows, size.width), [=](Desk& desk) { run(desk, size); }});
  }
}

}  // namespace baleen::audit
