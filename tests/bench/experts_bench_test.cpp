#include "bench/experts_bench.h"

#include <gmock/gmock.h>

#include "core/error.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

using ExpertsBench = BackendTest;

// One token reads two experts, and a hundred read all four.
TEST_P(ExpertsBench, CountsThePickedExpertsAsTheyAreStored) {
  const ExpertsBenchResult result = bench_experts(
      backend(),
      {.hidden = 64, .widths = {96}, .experts = 4, .picks = 2, .rows = {50}, .tokens = {1}, .repeats = 1});
  constexpr int kWeights = 3 * 64 * 96;
  constexpr int kBytes = kWeights / 2 + kWeights / 32;
  ASSERT_EQ(result.cases.size(), 2);
  EXPECT_EQ(result.cases[0].weight_bytes, 2 * kBytes);
  EXPECT_EQ(result.cases[1].weight_bytes, 4 * kBytes);
  EXPECT_EQ(result.cases[1].tokens, 100);
  for (const ExpertsCase& c : result.cases) {
    EXPECT_EQ(c.flops, 2 * kWeights * 2 * c.tokens);
    EXPECT_GT(c.seconds, 0);
    EXPECT_GT(c.share_of_bound(), 0);
  }
  EXPECT_THAT(to_json(result), HasSubstr("\"rows_per_expert\": 50.0,"));
  EXPECT_THAT(to_table(result), HasSubstr("mxfp4      96     100        50.00"));
}

TEST_P(ExpertsBench, RefusesWhatItCannotRun) {
  const auto expect_refused = [&](const ExpertsBenchOptions& options, const char* message) {
    EXPECT_THAT([&] { bench_experts(backend(), options); }, ThrowsMessage<Error>(HasSubstr(message)));
  };
  expect_refused({.widths = {360}}, "multiple of 32");
  expect_refused({.experts = 4}, "cannot pick 6 of 4 experts");
  expect_refused({.rows = {1 << 30}}, "tokens, not 68719476736");
  expect_refused({.repeats = 0}, "at least one repeat");
  expect_refused({.hidden = 1 << 16, .widths = {1 << 16}}, "ask for fewer experts");
}

BALEEN_ON_TUNED_BACKENDS(ExpertsBench);

}  // namespace
}  // namespace baleen::test
