// Vocabularies at which a block's slice of a row grows past what tests/ops reaches.

#include <gmock/gmock.h>

#include <vector>

#include "core/error.h"
#include "support/backends.h"
#include "support/random.h"
#include "support/workbench.h"

namespace baleen::test {
namespace {

class CudaSampling : public testing::Test {
 protected:
  void SetUp() override { skip_unless_available("cuda"); }

  static std::vector<SampleOutcome> sample(const std::string& name, const HostMatrix& logits,
                                           const std::vector<SampleRow>& rows) {
    const auto backend = make_backend(name, 0);
    Workbench bench(*backend);
    const SampleArgs args = {
        .logits = bench.input(logits, DType::kF32, Workbench::Access::kWritable),
        .rows = bench.array(rows),
        .latest_tokens = bench.output_array<TokenId>(rows.size()),
        .outcomes = bench.output_array<SampleOutcome>(rows.size()),
        .scratch = bench.scratch(backend->sample_scratch_bytes(logits.cols, logits.rows))};
    bench.stream().sample(args);
    return bench.read(args.outcomes, rows.size());
  }

  static void check(const HostMatrix& logits, std::vector<SampleRow> rows) {
    for (int r = 0; r < logits.rows; ++r) {
      rows[r].kind = SampleRow::Kind::kDraw;
      rows[r].seat = SeatId{r};
      rows[r].key = sampling_key(logits.cols, r);
      rows[r].top_logprobs = 1;
    }
    const std::vector<SampleOutcome> actual = sample("cuda", logits, rows);
    const std::vector<SampleOutcome> expected = sample("cpu", logits, rows);
    for (int r = 0; r < logits.rows; ++r) {
      SCOPED_TRACE(testing::Message() << "vocabulary " << logits.cols << ", row " << r);
      EXPECT_EQ(actual[r].token, expected[r].token);
      EXPECT_EQ(actual[r].rank, expected[r].rank);
      EXPECT_EQ(actual[r].top_tokens[0], expected[r].top_tokens[0]);
      EXPECT_NEAR(actual[r].logprob, expected[r].logprob, 3e-5);  // as in tests/ops
    }
  }
};

TEST_F(CudaSampling, LargeAndOddVocabularies) {
  // With a small top-p, the race is run many times.
  const std::vector<SampleRow> rows = {{},
                                       {.temperature = 1},
                                       {.temperature = 2, .min_p = 0.3F},
                                       {.temperature = 2, .top_k = 30'000},
                                       {.temperature = 5, .top_p = 0.001F},
                                       {.temperature = 1, .top_k = 500, .top_p = 0.5F}};
  for (const int vocabulary : {49'155, 131'073, 201'088, 400'000}) {
    HostMatrix logits = random_matrix(static_cast<int>(rows.size()), vocabulary, 1, 2.0F);
    logits.at(0, vocabulary - 1) = 9;
    check(logits, rows);
  }
}

// Tokens 512 apart fall to one thread, which must not stop at the first that looks like winning.
TEST_F(CudaSampling, CloseRivalsWithinAThread) {
  HostMatrix logits(200, 16'384, -50);
  for (int r = 0; r < logits.rows; ++r) {
    logits.at(r, 3) = 0;
    logits.at(r, 3 + 512) = 0.7F;
  }
  check(logits, std::vector<SampleRow>(logits.rows, {.temperature = 1}));
}

TEST_F(CudaSampling, TooLargeAVocabularyIsRefusedWhilePlanning) {
  EXPECT_THAT([] { make_backend("cuda")->sample_scratch_bytes(400'001, 1); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("up to 400000 tokens, not 400001")));
}

}  // namespace
}  // namespace baleen::test
