#include <algorithm>

#include "exchange/cluster.h"
#include "support/backends.h"
#include "support/compare.h"
#include "support/random.h"

namespace baleen::test {
namespace {

constexpr int kVocabulary = 203;
constexpr int kLogitRows = 3;

// A pass makes each of a group's exchanges once.
struct Member {
  Matrix embeddings;
  Matrix summed;
  Matrix summed_by_owners;
  Matrix logits_part;
  Matrix logits;
  std::unique_ptr<Graph> graph;
};

class GroupExchange : public BackendTest {
 protected:
  // In each step the groups' rows are the next of `rows`, going round.
  void check(const Layout& layout, int hidden, const std::vector<int>& rows) {
    SCOPED_TRACE(describe(layout));
    const int most = std::ranges::max(rows);
    Cluster cluster(GetParam(), {.layout = layout,
                                 .hidden = hidden,
                                 .vocabulary = kVocabulary,
                                 .group_rows = most,
                                 .logit_rows = kLogitRows});
    const DType dtype = cluster.plan().dtype;
    std::vector<Member> members(cluster.size());
    cluster.each([&](ClusterRank& rank) {
      members[rank.index] = {rank.take_matrix(DType::kF32, most, hidden),
                             rank.take_matrix(dtype, most, hidden), rank.take_matrix(dtype, most, hidden),
                             rank.take_matrix(DType::kF32, kLogitRows, columns_of(layout, rank.index).count),
                             rank.take_matrix(DType::kF32, kLogitRows, kVocabulary)};
    });

    for (size_t step = 0; step < rows.size(); ++step) {
      const auto rows_of = [&](int rank) { return rows[(step + layout.group_of(rank)) % rows.size()]; };
      const auto pass = [&](ClusterRank& rank) { enqueue(rank, members[rank.index], rows_of(rank.index)); };
      cluster.each([&](ClusterRank& rank) {
        check_step(rank, members[rank.index], rows_of(rank.index), [&] { pass(rank); });
      });
      ++seed_;
      if (HasFailure()) return;
      if (!(layout.groups > 1 ? cluster.has_own_graphs() : cluster.has_graphs())) continue;
      cluster.each([&](ClusterRank& rank) {
        if (rows_of(rank.index) > 0) members[rank.index].graph = rank.stream.capture([&] { pass(rank); });
      });
      cluster.each([&](ClusterRank& rank) {
        const Member& member = members[rank.index];
        check_step(rank, member, rows_of(rank.index), [&] {
          if (rows_of(rank.index) > 0) rank.stream.replay(*member.graph);
        });
      });
      ++seed_;
    }
  }

 private:
  static Range columns_of(const Layout& layout, int rank) {
    return fixed_part(kVocabulary, layout.vocabulary_part(kVocabulary), layout.member_of(rank));
  }

  static void enqueue(ClusterRank& rank, const Member& member, int rows) {
    Lane lane = rank.exchange.lane(0, ExchangeMode::kLowLatency, rows);
    lane.sum(member.embeddings.slice_rows(0, rows), -1);
    lane.sum(member.summed.slice_rows(0, rows), 0);
    lane.offer(member.summed_by_owners.slice_rows(0, rows), 0);
    lane.sum_own(member.summed_by_owners.slice_rows(0, rows), 0);
    lane.spread_rows(member.summed_by_owners.slice_rows(0, rows), 0);
    const int logit_rows = std::min(rows, kLogitRows);
    lane.spread_logits(member.logits_part.slice_rows(0, logit_rows), member.logits.slice_rows(0, logit_rows));
  }

  // It fills F32, so that the order of a sum shows.
  HostMatrix addend(int rank, int rows, int cols) const {
    HostMatrix values = random_matrix(rows, cols, seed_ * Layout::kMaxRanks + rank);
    for (float& value : values.values) value /= 3;
    return values;
  }

  HostMatrix sum_of(Range ranks, int rows, int cols, DType dtype) const {
    HostMatrix total = addend(ranks.first, rows, cols).rounded_to(dtype);
    for (int rank = ranks.first + 1; rank < ranks.end(); ++rank) {
      std::ranges::transform(total.values, addend(rank, rows, cols).rounded_to(dtype).values,
                             total.values.begin(), std::plus());
    }
    return total.rounded_to(dtype);
  }

  void check_step(ClusterRank& rank, const Member& member, int rows,
                  const std::function<void()>& pass) const {
    SCOPED_TRACE(fmt::format("rank {}, {} rows", rank.index, rows));
    const ExchangePlan& plan = rank.exchange.plan();
    const Range group = plan.layout.group_ranks(plan.layout.group_of(rank.index));
    const Range columns = columns_of(plan.layout, rank.index);
    const HostMatrix logits = addend(group.first, std::min(rows, kLogitRows), kVocabulary);
    const auto sums = {member.embeddings, member.summed, member.summed_by_owners};
    for (const Matrix& sum : sums) rank.write(sum, addend(rank.index, rows, plan.hidden));
    rank.write(member.logits_part, logits.slice_cols(columns.first, columns.count));

    ASSERT_EQ(describe(rank.step(pass)), "none");
    for (const Matrix& sum : sums)
      EXPECT_TRUE(same_bits(rank.read(sum.slice_rows(0, rows)), sum_of(group, rows, plan.hidden, sum.dtype)));
    EXPECT_TRUE(same_bits(rank.read(member.logits.slice_rows(0, logits.rows)), logits));
  }

  uint64_t seed_ = 0;
};

TEST_P(GroupExchange, AddsInRankOrderAndSpreadsRowsAndLogits) {
  check({.groups = 2, .group_size = 3}, 160, {7, 1, 0});
}

// The last member but one has little of the vocabulary, and the last has none.
TEST_P(GroupExchange, AGroupMaySpanNodes) { check({.group_size = 8, .nodes = 4}, 96, {9, 3}); }

TEST_P(GroupExchange, ALargeSumTakesTwoExchangesAndHasTheSameBits) { check({.group_size = 3}, 7168, {37}); }

TEST_P(GroupExchange, AGroupMayHaveSixteenMembers) { check({.group_size = 16}, 96, {19}); }

using GroupKernels = GroupExchange;

// No instruction set's vectors divide this width.
TEST_P(GroupKernels, TakeRowsOfAnyWidth) { check({.group_size = 3}, 43, {4}); }

BALEEN_ON_ALL_BACKENDS(GroupExchange);
BALEEN_ON_TUNED_KERNELS(GroupKernels);

}  // namespace
}  // namespace baleen::test
