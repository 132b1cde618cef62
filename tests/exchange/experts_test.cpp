#include <algorithm>
#include <atomic>
#include <set>

#include "exchange/moe_ranks.h"
#include "exchange/sabotage.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

using enum ExchangeMode;

constexpr RoutingRule kV2Lite{.experts = 64, .picks = 6};
constexpr RoutingRule kGranite{.experts = 40, .picks = 8};

class ExpertExchange : public BackendTest {
 protected:
  // Runs each shape in both modes and then as a graph, all on the same ranks. A graph is also replayed with
  // other picks and other padding than it was captured with.
  void check(const MoeSetup& setup, const std::vector<BatchShape>& shapes) {
    SCOPED_TRACE(describe(setup.layout));
    MoeRanks ranks(take_turns_ ? "turns" : GetParam(), setup);
    uint64_t seed = 0;
    for (const BatchShape& shape : shapes) {
      SCOPED_TRACE(fmt::format("shape {}", seed));
      const Batch batch = ranks.make_batch(shape, ++seed);
      const HostMatrix expected = ranks.expect(backend(), batch);
      for (const ExchangeMode mode : {kHighThroughput, kLowLatency})
        ASSERT_TRUE(ranks.all_are_right(ranks.run(batch, mode), batch, expected)) << name_of(mode);
      if (!ranks.cluster.has_graphs()) continue;

      ranks.capture(batch);
      const Batch other = ranks.make_batch({shape.group_rows, 3}, ~seed);
      ASSERT_TRUE(ranks.all_are_right(ranks.replay(other), other, ranks.expect(backend(), other)))
          << "replayed";
      ASSERT_TRUE(ranks.all_are_right(ranks.replay(batch), batch, expected)) << "replayed again";
    }
  }

  // Ragged, with padding and ranks that have nothing.
  void check(const MoeSetup& setup) { check(setup, {{.group_rows = {12, 5, 0, 1, 9}, .padding_period = 7}}); }

  bool take_turns_ = false;
};

TEST_P(ExpertExchange, HasTheBitsOfOneRankInOneNode) {
  check({.layout = {.groups = 1}});
  check({.layout = {.groups = 2}});
  check({.layout = {.groups = 8}, .fp8 = true});
}

TEST_P(ExpertExchange, HasTheBitsOfOneRankAcrossNodes) {
  check({.layout = {.groups = 2, .nodes = 2}, .fp8 = true});
  check({.layout = {.groups = 8, .nodes = 4}});
}

TEST_P(ExpertExchange, HasTheBitsOfOneRankAtSixteenAndThirtyTwoRanks) {
  check({.layout = {.groups = 16}, .lanes = 2});
  check({.layout = {.groups = 32, .nodes = 4}, .fp8 = true});
}

TEST_P(ExpertExchange, RanksMayHoldUnequalNumbersOfExperts) {
  check({.layout = {.groups = 3}, .rule = kV2Lite});
  check({.layout = {.groups = 6, .nodes = 3}, .rule = kGranite});
}

TEST_P(ExpertExchange, PlacementLeavesNoTrace) {
  check({.layout = {.groups = 6, .nodes = 2}, .rule = kV2Lite, .scattered = true});
}

TEST_P(ExpertExchange, MembersOfAGroupAreHomesToItsRows) {
  check({.layout = {.groups = 2, .group_size = 4, .nodes = 4}, .rule = kV2Lite},
        {{.group_rows = {12, 5}}, {.group_rows = {0, 1}}});
}

TEST_P(ExpertExchange, TwoLanesInterleave) {
  check({.layout = {.groups = 3, .group_size = 2, .nodes = 3}, .rule = kV2Lite, .fp8 = true, .lanes = 2},
        {{.group_rows = {11, 12, 1}}, {.group_rows = {1, 0, 0}}});
}

// What a larger step has left in the boxes must not show in a smaller one.
TEST_P(ExpertExchange, StepsMayBeCrowdedEmptyOrAllPadding) {
  check({.layout = {.groups = 4, .nodes = 2}, .rule = kV2Lite, .group_rows = 70, .round_picks = 500},
        {{.group_rows = {70}, .first_experts = 16},
         {.group_rows = {0}},
         {.group_rows = {3}, .padding_period = 1},
         {.group_rows = {0, 0, 2}}});
}

TEST_P(ExpertExchange, ARoundMayBeShorterThanATokensPicks) {
  check({.layout = {.groups = 2}, .rule = kGranite, .round_picks = 3},
        {{.group_rows = {4}, .first_experts = 24}});
}

TEST_P(ExpertExchange, TakesAsManyPicksAsAllowed) {
  check({.layout = {.groups = 4, .nodes = 2}, .rule = {.experts = 48, .picks = kMaxPicks}, .hidden = 32});
}

TEST_P(ExpertExchange, TakesRowsOfFullWidthOnSeveralThreads) {
  for (const bool fp8 : {false, true}) {
    check({.layout = {.groups = 4, .nodes = 2},
           .rule = {.experts = 12, .picks = 3},
           .hidden = 7168,
           .fp8 = fp8,
           .cpu_threads = 3});
  }
}

TEST_P(ExpertExchange, ExpertsSlicedOverAllRanksFollowTheDefinition) {
  check({.layout = {.groups = 3, .expert_slices = 3}, .rule = kGranite});
  check({.layout = {.groups = 2, .group_size = 2, .expert_slices = 4, .nodes = 2},
         .rule = kGranite,
         .fp8 = true});
}

TEST_P(ExpertExchange, ExpertsSlicedOverBlocksFollowTheDefinition) {
  check({.layout = {.groups = 4, .expert_slices = 2}, .rule = kGranite, .scattered = true});
  // A block may begin in one node and end in the next.
  check({.layout = {.groups = 6, .expert_slices = 2, .nodes = 2}, .rule = kGranite, .scattered = true});
}

// On a GPU, more than eight ranks always do.
using ExpertExchangeInTurns = ExpertExchange;

TEST_P(ExpertExchangeInTurns, HasTheBitsOfOneRank) {
  take_turns_ = true;
  check({.layout = {.groups = 8, .group_size = 2, .nodes = 4}, .rule = kV2Lite, .lanes = 2});
}

using Wire = BackendTest;

TEST_P(Wire, CarriesATokenOnceToANodeAndOneSumBackForEachGroup) {
  const Layout layout{.groups = 8, .nodes = 2};
  // Two ranks share each of the four sum groups, so that only the gateway can sum one.
  MoeRanks ranks(GetParam(),
                 {.layout = layout, .rule = {.experts = 32, .picks = 6, .groups = 4, .kept_groups = 2}});
  const Batch batch = ranks.make_batch({.group_rows = {12, 5}, .padding_period = 4}, 1);
  int tokens = 0;
  int sums = 0;
  for (const std::vector<ExpertId>& picks : batch.picks) {
    for (int home = 0; home < layout.ranks(); ++home) {
      for (int r = batch.rows_of(home).first; r < batch.rows_of(home).end(); ++r) {
        std::set<int> far_groups;
        for (int p = 0; p < 6; ++p) {
          const auto expert = static_cast<int>(picks[r * 6 + p]);
          if (expert >= 0 && expert / 16 != layout.node_of(home)) far_groups.insert(expert / 8);
        }
        tokens += far_groups.empty() ? 0 : 1;
        sums += static_cast<int>(far_groups.size());
      }
    }
  }

  for (const ExchangeMode mode : {kHighThroughput, kLowLatency}) {
    std::atomic<int> dispatched = 0;
    std::atomic<int> relayed = 0;
    ranks.cluster.restart([&](int, const BoxName& name, Signal& signal, std::span<std::byte> records) {
      (name.kind == BoxName::Kind::kDispatch ? dispatched : relayed) += signal.count;
      for (int i = 0; i < signal.count; ++i) {
        const auto bytes = records.subspan(static_cast<size_t>(i) * signal.record_bytes, signal.record_bytes);
        Record record{{bytes.begin(), bytes.end()}};
        EXPECT_EQ(record.seal().checksum, record.checksum());
      }
    });
    for (const Fault& fault : ranks.run(batch, mode).faults) EXPECT_EQ(describe(fault), "none");
    ranks.cluster.restart();
    EXPECT_EQ(dispatched, tokens) << name_of(mode);
    EXPECT_EQ(relayed, sums) << name_of(mode);
  }
}

BALEEN_ON_ALL_BACKENDS(ExpertExchange);
BALEEN_ON_BACKENDS(ExpertExchangeInTurns, std::vector<std::string>{"cpu"});
BALEEN_ON_TUNED_KERNELS(Wire);

}  // namespace
}  // namespace baleen::test
