#include "bench/exchange_bench.h"

#include <gmock/gmock.h>

#include "core/error.h"
#include "support/backends.h"
#include "support/ranks.h"

namespace baleen::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kHidden = 2048;

class ExchangeBench : public BackendTest {
 protected:
  static ExchangeBenchResult run(const ExchangeBenchOptions& options) {
    return bench_exchange([](int ranks) { return open_ranks(GetParam(), ranks); }, options);
  }
};

// Every token picks all four experts, so the bytes are known. Without groups each pick is summed alone.
TEST_P(ExchangeBench, CountsTheRoutedRowsAndWhatTheNetworkCarried) {
  const ExchangeBenchResult result = run({.ranks = {4},
                                          .tokens = {3},
                                          .hidden = kHidden,
                                          .experts = 4,
                                          .groups = 1,
                                          .picks = 4,
                                          .expert_width = 0,
                                          .repeats = 1});
  constexpr int64_t kTokens = 4 * 3;
  constexpr int64_t kOut = kHidden + kHidden / kFp8Block * sizeof(float);
  constexpr int64_t kBack = 2 * kHidden;
  ASSERT_EQ(result.cases.size(), 4);
  for (const ExchangeCase& c : result.cases) {
    SCOPED_TRACE(fmt::format("{}, {} nodes", name_of(c.mode), c.nodes));
    EXPECT_EQ(c.dispatch_bytes, kTokens * 4 * kOut);
    EXPECT_EQ(c.combine_bytes, kTokens * 4 * kBack);
    EXPECT_EQ(c.crossing_bytes, (c.nodes - 1) * kTokens * (kOut + 2 * kBack));
    EXPECT_GE(c.wire_bytes, c.crossing_bytes);
    EXPECT_LE(c.wire_bytes, c.crossing_bytes * 6 / 5);
    EXPECT_EQ(c.graphs, result.device.graphs && c.mode == ExchangeMode::kLowLatency);
    EXPECT_GT(c.dispatch_seconds, 0);
    EXPECT_GT(c.copy_seconds, 0);
  }
  EXPECT_TRUE(result.checks.empty());
  EXPECT_THAT(to_json(result), HasSubstr(fmt::format("\"combine_bytes\": {},", kTokens * 4 * kBack)));
}

TEST_P(ExchangeBench, TimesALayerWithAndWithoutChecksums) {
  const ExchangeBenchResult result = run({.modes = {ExchangeMode::kLowLatency},
                                          .ranks = {2},
                                          .nodes = {1},
                                          .tokens = {1},
                                          .hidden = 128,
                                          .expert_width = 32,
                                          .repeats = 1});
  ASSERT_EQ(result.checks.size(), 1);
  EXPECT_GT(result.checks[0].checked_seconds, 0);
  EXPECT_GT(result.checks[0].unchecked_seconds, 0);
  EXPECT_THAT(to_table(result), HasSubstr("without checksums"));
}

BALEEN_ON_TUNED_BACKENDS(ExchangeBench);

TEST(ExchangeBenchOptions, AreRefusedBeforeADeviceIsOpened) {
  const auto expect_refused = [](const ExchangeBenchOptions& options, const char* message) {
    EXPECT_THAT([&] { bench_exchange({}, options); }, ThrowsMessage<Error>(HasSubstr(message)));
  };
  expect_refused({.ranks = {8, 1}}, "2 to 256 ranks, not 1");
  expect_refused({.ranks = {8}, .nodes = {3}}, "8 ranks do not make 3 equal nodes");
  expect_refused({.tokens = {0}}, "tokens, not 0");
  expect_refused({.hidden = 100}, "multiple of 32");
  expect_refused({.experts = 100}, "100 experts do not make 8 equal groups");
  expect_refused({.experts = 16, .picks = 9}, "1 to 8 of these experts, not 9");
  expect_refused({.repeats = 0}, "repeats");
}

}  // namespace
}  // namespace baleen::test
