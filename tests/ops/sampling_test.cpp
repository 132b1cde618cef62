#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ops/row_test.h"

namespace baleen::test {
namespace {

using Kind = SampleRow::Kind;

// The state has one seat for each row, in reverse order.
struct Batch {
  HostMatrix logits;
  float logit_scale = 1.0F;
  std::vector<SampleRow> rows;
  std::vector<TokenBias> biases;
  std::vector<uint32_t> masks;
  std::vector<uint32_t> counts;

  // Plain draws at temperature one, with the logprob of the token.
  explicit Batch(HostMatrix values)
      : logits(std::move(values)), rows(logits.rows), counts(logits.values.size()) {
    for (int r = 0; r < logits.rows; ++r) {
      rows[r] = {.kind = Kind::kDraw,
                 .seat = SeatId{logits.rows - 1 - r},
                 .top_logprobs = 0,
                 .key = sampling_key(99, r),
                 .temperature = 1.0F};
    }
  }

  uint32_t* counts_of(int row) { return &counts[static_cast<size_t>(rows[row].seat) * logits.cols]; }

  // Tokens of a row, best first.
  std::vector<TokenId> best(int row, int count) const {
    std::vector<TokenId> tokens;
    std::vector<float> values(logits.row(row), logits.row(row + 1));
    while (static_cast<int>(tokens.size()) < count) {
      tokens.push_back(static_cast<TokenId>(std::max_element(values.begin(), values.end()) - values.begin()));
      values[tokens.back()] = -INFINITY;
    }
    return tokens;
  }
};

HostMatrix random_logits(int rows, int vocabulary) {
  HostMatrix logits(rows, vocabulary);
  Random random(vocabulary);
  for (float& logit : logits.values) logit = 2.5F * random.normal() + 3.0F;
  return logits;
}

// The columns of a result. Whatever an outcome leaves undefined is zero.
enum Column { kToken, kRank, kTopTokens, kLogprob = kTopTokens + kMaxTopLogprobs, kTopLogprobs };

// Also checks the state, which follows from the tokens.
HostMatrix sample(Backend& device, const Batch& batch, int first, int count) {
  constexpr TokenId kStale = -7;
  const int vocabulary = batch.logits.cols;
  std::vector<TokenId> latest(batch.rows.size(), kStale);
  std::vector<uint32_t> counts = batch.counts;
  Workbench bench(device);
  const SampleArgs args{
      .logits = bench.input(batch.logits.slice_rows(first, count), DType::kF32, Workbench::Access::kWritable),
      .logit_scale = batch.logit_scale,
      .rows = bench.array(batch.rows) + first,
      .biases = bench.array(batch.biases),
      .masks = bench.array(batch.masks),
      .penalty_counts = bench.array(counts, Workbench::Access::kWritable),
      .latest_tokens = bench.array(latest, Workbench::Access::kWritable),
      .outcomes = bench.output_array<SampleOutcome>(count),
      .scratch = bench.scratch(device.sample_scratch_bytes(vocabulary, count))};
  bench.stream().sample(args);

  const std::vector<SampleOutcome> outcomes = bench.read(args.outcomes, count);
  HostMatrix result(count, kTopLogprobs + kMaxTopLogprobs);
  for (int r = 0; r < count; ++r) {
    const SampleRow& row = batch.rows[first + r];
    const SampleOutcome& outcome = outcomes[r];
    result.at(r, kToken) = static_cast<float>(outcome.token);
    if (row.kind == Kind::kPadding) {
      EXPECT_TRUE(outcome.token == -1 && std::isnan(outcome.logprob))
          << "padding row " << r << " was written";
      continue;
    }
    const bool real = outcome.token >= 0 && outcome.token < vocabulary;
    if (row.kind == Kind::kDraw) {
      const auto seat = static_cast<size_t>(row.seat);
      latest[seat] = real ? outcome.token : 0;
      if (real && row.penalized()) ++counts[seat * vocabulary + outcome.token];
    }
    if (!real || row.top_logprobs < 0) continue;
    result.at(r, kRank) = static_cast<float>(outcome.rank);
    result.at(r, kLogprob) = outcome.logprob;
    for (int i = 0; i < row.top_logprobs; ++i) {
      result.at(r, kTopTokens + i) = static_cast<float>(outcome.top_tokens[i]);
      result.at(r, kTopLogprobs + i) = outcome.top_logprobs[i];
      if (outcome.top_tokens[i] == outcome.token) {
        EXPECT_EQ(outcome.top_logprobs[i], outcome.logprob) << "row " << r;
      }
    }
  }
  EXPECT_EQ(bench.read(args.latest_tokens, latest.size()), latest);
  EXPECT_TRUE(bench.read(args.penalty_counts, counts.size()) == counts) << "the penalty counts";
  return result;
}

class Sample : public RowTest {
 protected:
  HostMatrix check(const Batch& batch) {
    SCOPED_TRACE(fmt::format("vocabulary {}; column 0 is the token, 1 the rank, {} the logprob",
                             batch.logits.cols, int{kLogprob}));
    // Far less than one in a token or a rank. Logprobs are differences of F32 values of size 16.
    return check_rows(batch.logits.rows, {.absolute = 512 * kF32Rounding}, [&](Backend& device) -> Run {
      return [&](int first, int count) { return sample(device, batch, first, count); };
    });
  }

  // `adjust` changes one row of a batch of plain draws.
  void check_each(const std::function<void(Batch&, int row, Random&)>& adjust) {
    for (const auto& [rows, vocabulary] : {std::pair{140, 21}, {60, 1000}, {6, 20011}}) {
      Batch batch(random_logits(rows, vocabulary));
      Random random(3);
      for (int r = 0; r < rows; ++r) adjust(batch, r, random);
      check(batch);
    }
  }
};

void add_biases(Batch& batch, int r, Random& random) {
  const std::vector<TokenId> best = batch.best(r, 4);
  SampleRow& row = batch.rows[r];
  row.first_bias = static_cast<int32_t>(batch.biases.size());
  batch.biases.push_back({best[0], -INFINITY});
  batch.biases.push_back({best[3], random.uniform(-3.0F, 3.0F)});
  const TokenId last = batch.logits.cols - 1;
  if (r % 3 == 0 && last != best[0] && last != best[3]) batch.biases.push_back({last, 9.0F});
  row.bias_count = static_cast<int32_t>(batch.biases.size()) - row.first_bias;
}

void add_penalties(Batch& batch, int r, Random& random) {
  // Repetition works the other way on negative logits.
  for (int c = 0; r % 2 == 1 && c < batch.logits.cols; ++c) batch.logits.at(r, c) -= 14.0F;
  for (const TokenId token : batch.best(r, 6)) {
    batch.counts_of(r)[token] = (random.below(2) == 0 ? kInPrompt : 0) + random.below(3);
  }
  SampleRow& row = batch.rows[r];
  if (random.below(2) == 0) row.repetition_penalty = random.uniform(0.7F, 1.8F);
  if (random.below(2) == 0) row.frequency_penalty = random.uniform(-1.0F, 2.0F);
  if (random.below(2) == 0) row.presence_penalty = random.uniform(-1.0F, 2.0F);
}

void add_filters(Batch& batch, int r, Random& random) {
  SampleRow& row = batch.rows[r];
  row.temperature = random.uniform(0.5F, 2.0F);
  if (random.below(2) == 0) row.min_p = random.uniform(0.0F, 0.2F);
  if (random.below(2) == 0) row.top_k = 1 + random.below(50);
  if (random.below(2) == 0) row.top_p = random.uniform(0.3F, 1.0F);
}

TEST_P(Sample, Greedy) {
  check_each([](Batch& batch, int r, Random&) {
    batch.rows[r].temperature = 0.0F;
    batch.rows[r].top_logprobs = r % 2 - 1;
    if (r < 2) batch.logits.at(r, r * (batch.logits.cols - 1)) = 15.0F;
  });
}

TEST_P(Sample, Temperature) {
  check_each([](Batch& batch, int r, Random& random) {
    batch.logit_scale = 1.0F / 6;
    batch.rows[r].temperature = r == 0 ? 1e-6F : r == 1 ? 100.0F : random.uniform(0.05F, 0.5F);
  });
}

TEST_P(Sample, MinP) {
  check_each([](Batch& batch, int r, Random& random) {
    batch.rows[r].temperature = 2.0F;
    batch.rows[r].min_p = r == 0 ? 1.0F : random.uniform(0.0F, 0.7F);
  });
}

TEST_P(Sample, TopK) {
  check_each([](Batch& batch, int r, Random& random) {
    const int vocabulary = batch.logits.cols;
    batch.rows[r].temperature = 3.0F;
    batch.rows[r].top_k = r == 0   ? 1
                          : r == 1 ? vocabulary + 5
                                   : 1 + random.below(r % 2 == 0 ? 8 : vocabulary / 4);
  });
}

TEST_P(Sample, TopP) {
  check_each([](Batch& batch, int r, Random& random) {
    batch.rows[r].temperature = random.uniform(0.5F, 3.0F);
    batch.rows[r].top_p = r == 0 ? 1e-6F : random.uniform(0.1F, 0.99F);
  });
}

TEST_P(Sample, FiltersInTurn) { check_each(add_filters); }
TEST_P(Sample, Biases) { check_each(add_biases); }

// They leave half of the tokens, a few, or only the last.
TEST_P(Sample, Masks) {
  check_each([](Batch& batch, int r, Random& random) {
    if (r % 2 == 1) add_filters(batch, r, random);
    if (r % 5 == 0) batch.rows[r].temperature = 0;
    const size_t first = batch.masks.size();
    batch.rows[r].first_mask_word = static_cast<int32_t>(first);
    const int size = batch.logits.cols;
    batch.masks.resize(first + ceil_div(size, 32));
    for (TokenId token = 0; token < size; ++token) {
      if (token == size - 1 || (r % 3 < 2 && random.below(r % 3 == 0 ? 2 : size / 4) == 0))
        batch.masks[first + token / 32] |= 1U << token % 32;
    }
  });
}

TEST_P(Sample, Penalties) {
  check_each([](Batch& batch, int r, Random& random) {
    add_penalties(batch, r, random);
    batch.rows[r].temperature = r % 4 < 2 ? 0.0F : 0.5F;
  });
}

TEST_P(Sample, TiesGoToTheLowerId) {
  check_each([](Batch& batch, int r, Random& random) {
    for (int c = 0; c < batch.logits.cols; ++c) {
      batch.logits.at(r, c) = r == 1 ? -2.0F : static_cast<float>(random.below(3)) - 2.0F;
    }
    SampleRow& row = batch.rows[r];
    row.top_logprobs = kMaxTopLogprobs;
    if (r % 3 == 0) row.temperature = 0.0F;
    if (r % 3 == 1) row.top_k = 1 + random.below(batch.logits.cols / 2);
    if (r % 3 == 2) row.top_p = random.uniform(0.05F, 0.9F);
  });
}

TEST_P(Sample, ScoresAndPaddingChangeNoState) {
  check_each([](Batch& batch, int r, Random& random) {
    add_penalties(batch, r, random);
    SampleRow& row = batch.rows[r];
    row.kind = r % 4 == 3 ? Kind::kPadding : Kind::kScore;
    row.scored_token = r % 2 == 0 ? batch.best(r, 3)[2] : random.below(batch.logits.cols);
    row.top_logprobs = r % (kMaxTopLogprobs + 1);
    if (row.kind == Kind::kPadding) batch.logits.fill_row(r, NAN);
  });
}

TEST_P(Sample, EverythingAtOnceOnAFullVocabulary) {
  Batch batch(random_logits(3, 129280));
  Random random(4);
  for (int r = 0; r < batch.logits.rows; ++r) {
    add_penalties(batch, r, random);
    add_biases(batch, r, random);
    add_filters(batch, r, random);
    batch.rows[r].top_logprobs = kMaxTopLogprobs;
  }
  check(batch);
}

TEST_P(Sample, ALogitThatIsNotFiniteIsReported) {
  Batch batch(random_logits(6, 5003));
  batch.logits.at(0, 5002) = NAN;
  batch.logits.at(1, 0) = INFINITY;
  batch.logits.at(2, 2500) = -INFINITY;
  batch.logits.fill_row(3, NAN);
  batch.logits.at(4, 77) = NAN;
  batch.rows[0].temperature = 0.0F;
  batch.rows[0].top_logprobs = -1;
  batch.rows[3].top_p = 0.5F;
  batch.rows[4].kind = Kind::kScore;
  const HostMatrix result = check(batch);
  for (int r = 0; r < result.rows; ++r)
    EXPECT_EQ(result.at(r, kToken) == SampleOutcome::kNotFinite, r < 5) << r;
}

// Worked by hand, so that it holds the reference to account too.
using SampleDistribution = BackendTest;

TEST_P(SampleDistribution, FollowsTheFilteredProbabilities) {
  constexpr int kDraws = 4000;
  constexpr int kVocabulary = 24;
  constexpr float kTemperature = 0.7F;
  // min_p removes the 1s and top_k the 2. Of the 90 that remain, top_p needs 81, so the 5 goes.
  const std::vector<std::pair<TokenId, double>> masses = {{23, 40}, {4, 25}, {0, 12},
                                                          {9, 8},   {17, 5}, {2, 2}};
  constexpr int kKept = 4;
  constexpr double kKeptMass = 85;
  HostMatrix logits(kDraws, kVocabulary);
  for (int r = 0; r < kDraws; ++r) {
    for (const auto& [token, mass] : masses)
      logits.at(r, token) = kTemperature * static_cast<float>(std::log(mass));
  }
  Batch batch(logits);
  for (SampleRow& row : batch.rows) {
    row.temperature = kTemperature;
    row.min_p = 0.03F;
    row.top_k = 5;
    row.top_p = 0.9F;
  }
  const HostMatrix result = sample(backend(), batch, 0, kDraws);
  const std::vector<float> tokens = result.slice_cols(kToken, 1).values;

  double chi_square = 0;
  double seen_in_all = 0;
  for (int i = 0; i < kKept; ++i) {
    const auto seen = static_cast<double>(std::ranges::count(tokens, static_cast<float>(masses[i].first)));
    const double expected = kDraws * masses[i].second / kKeptMass;
    chi_square += (seen - expected) * (seen - expected) / expected;
    seen_in_all += seen;
  }
  EXPECT_EQ(seen_in_all, kDraws);
  EXPECT_LT(chi_square, 16.3);  // exceeded by chance once in 1,000 seeds, at three degrees of freedom
}

BALEEN_ON_TUNED_KERNELS(Sample);
BALEEN_ON_ALL_BACKENDS(SampleDistribution);

}  // namespace
}  // namespace baleen::test
