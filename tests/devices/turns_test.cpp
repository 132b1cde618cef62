// What ranks that take turns put on their one stream, seen by a device that only keeps a list.

#include "backend/turns/turns.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <thread>

#include "core/error.h"
#include "ops/device_link.h"
#include "ops/exchange.h"
#include "ops/forwarding_backend.h"
#include "ops/forwarding_stream.h"
#include "support/backends.h"
#include "support/ranks.h"

namespace baleen::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

struct Entry {
  int rank = 0;
  int turn = 0;
  bool awaits = false;
  int64_t timeout_ns = 0;
};
using Journal = std::vector<Entry>;

struct ListedGraph : Graph {
  Journal entries;
};

class ListingStream final : public ForwardingStream {
 public:
  ListingStream(std::unique_ptr<Stream> inner, Journal& journal)
      : ForwardingStream(std::move(inner)), run_(journal) {}

  void exchange(const ExchangeOp& op) override {
    if (const auto* await = std::get_if<AwaitArgs>(&op.args)) {
      target_->push_back({await->turn.rank, await->turn.index, true, await->timeout_ns});
    } else {
      const Turn& turn = std::get<SignalArgs>(op.args).turn;
      target_->push_back({turn.rank, turn.index});
    }
  }
  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    auto graph = std::make_unique<ListedGraph>();
    target_ = &graph->entries;
    const std::shared_ptr<void> end(nullptr, [this](void*) { target_ = &run_; });
    enqueue();
    return graph;
  }
  void replay(const Graph& graph) override {
    for (const Entry& entry : static_cast<const ListedGraph&>(graph).entries) run_.push_back(entry);
  }

 private:
  Journal& run_;
  Journal* target_ = &run_;
};

class ListingDevice final : public ForwardingBackend {
 public:
  explicit ListingDevice(Journal& journal)
      : ForwardingBackend(make_backend("reference")), journal_(journal) {}

  const DeviceTraits& traits() const override { return traits_; }
  MemoryUse memory() const override { return {.total_bytes = 1200, .free_bytes = 600}; }
  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<ListingStream>(inner_->make_stream(), journal_);
  }

 private:
  Journal& journal_;
  DeviceTraits traits_{.graphs = true};
};

// Ranks 4 to 15 of 32, in groups of 8, so that one group is here only in part.
class Turns : public testing::Test {
 protected:
  static constexpr Range kHere = {4, 12};
  static constexpr Range kAll = {0, 32};
  static Range group_of(int rank) { return {rank / 8 * 8, 8}; }

  void on_all(const std::function<void(int, Stream&)>& work) {
    on_ranks(kHere.count, [&](int i) { work(kHere.first + i, *backends_[i]->make_stream()); });
  }
  // The message of each rank's Error.
  std::vector<std::string> errors_of(const std::function<void(int, Stream&)>& work) {
    std::vector<std::string> errors(kHere.count);
    on_all([&](int rank, Stream& stream) {
      try {
        work(rank, stream);
      } catch (const Error& error) {
        errors[rank - kHere.first] = error.what();
      }
    });
    return errors;
  }

  static void signal(Stream& stream, int rank, int turn) {
    stream.exchange({SignalArgs{.turn = {.rank = rank, .index = static_cast<uint16_t>(turn)}}});
  }
  void await(Stream& stream, int rank, int turn, Range party, std::chrono::nanoseconds timeout = 60s) {
    stream.exchange({AwaitArgs{.turn = {.rank = rank, .index = static_cast<uint16_t>(turn)},
                               .timeout_ns = timeout.count(),
                               .stop = &stop_,
                               .party = party}});
  }
  void meet(Stream& stream, int rank, int turn) {
    if (turn % kHere.count == rank - kHere.first) std::this_thread::sleep_for(1ms);
    signal(stream, rank, turn);
    await(stream, rank, turn, party_of(rank, turn));
  }
  static Range party_of(int rank, int turn) { return turn % 3 == 1 ? group_of(rank) : kAll; }

  static void expect_signals_before_awaits(std::span<const Entry> entries) {
    std::map<int, std::set<int>> signalled;
    for (const Entry& entry : entries) {
      if (!entry.awaits) signalled[entry.turn].insert(entry.rank);
      for (int rank = kHere.first; entry.awaits && rank < kHere.end(); ++rank) {
        if (!party_of(entry.rank, entry.turn).holds(rank)) continue;
        ASSERT_TRUE(signalled[entry.turn].contains(rank))
            << "rank " << entry.rank << " awaits turn " << entry.turn << " before rank " << rank
            << " signals";
      }
    }
  }

  Journal journal_;
  uint32_t stop_ = 0;
  std::vector<std::unique_ptr<Backend>> backends_ =
      take_turns(std::make_unique<ListingDevice>(journal_), kHere);
};

TEST_F(Turns, AnAwaitComesAfterTheSignalsOfItsParty) {
  on_all([&](int rank, Stream& stream) {
    for (int turn = 0; turn < 30; ++turn) meet(stream, rank, turn);
  });
  EXPECT_EQ(journal_.size(), 2U * 30 * kHere.count);
  expect_signals_before_awaits(journal_);
}

TEST_F(Turns, AGroupDoesNotWaitForAnother) {
  on_all([&](int rank, Stream& stream) {
    if (rank < 8) await(stream, rank, 0, group_of(rank));
  });
  ASSERT_EQ(journal_.size(), 4U);
  for (const Entry& entry : journal_) EXPECT_GT(entry.timeout_ns, 0);
}

TEST_F(Turns, OneGraphRunsBetweenEveryRanksWorkBeforeAndAfter) {
  constexpr int kTurns = 6;
  constexpr int kBefore = 100;
  constexpr int kAfter = 101;
  on_all([&](int rank, Stream& stream) {
    const std::unique_ptr<Graph> graph = stream.capture([&] {
      for (int turn = 0; turn < kTurns; ++turn) meet(stream, rank, turn);
    });
    if (rank == 9) std::this_thread::sleep_for(5ms);
    signal(stream, rank, kBefore);
    stream.replay(*graph);
    signal(stream, rank, kAfter);
  });
  ASSERT_EQ(journal_.size(), (2U * kTurns + 2) * kHere.count);
  for (int i = 0; i < kHere.count; ++i) {
    EXPECT_EQ(journal_[i].turn, kBefore);
    EXPECT_EQ(journal_[journal_.size() - 1 - i].turn, kAfter);
  }
  expect_signals_before_awaits(journal_);
}

TEST_F(Turns, AFailureInACaptureIsEveryonesAndRunsNothing) {
  for (const int culprit : {kHere.first, 11}) {
    backends_ = take_turns(std::make_unique<ListingDevice>(journal_), kHere);
    const std::vector<std::string> errors = errors_of([&](int rank, Stream& stream) {
      stream.capture([&] {
        meet(stream, rank, 0);
        if (rank == culprit) fail("no room for a node");
        std::this_thread::sleep_for(5ms);
        meet(stream, rank, 2);
      });
    });
    EXPECT_THAT(errors, Each(HasSubstr("no room for a node")));
    EXPECT_THAT(errors.back(), HasSubstr(fmt::format("rank {} failed while capturing", culprit)));
    EXPECT_TRUE(journal_.empty());
    on_all([](int, Stream& stream) { stream.synchronize(); });
  }
}

TEST_F(Turns, AfterATimeoutTheDeviceIsLeftToNameTheSilentRank) {
  constexpr int kTurns = 1000;  // too many to wait for each
  on_all([&](int rank, Stream& stream) {
    for (int turn = 0; rank != 7 && turn < kTurns; ++turn) await(stream, rank, turn, kAll, 1s);
  });
  EXPECT_EQ(std::ranges::count(journal_, 0, &Entry::timeout_ns), kTurns * (kHere.count - 1));
}

TEST_F(Turns, AStopEndsTheWaits) {
  const std::vector<std::string> errors = errors_of([&](int rank, Stream& stream) {
    const std::unique_ptr<Graph> graph = stream.capture([&] { await(stream, rank, 0, kAll, 1h); });
    if (rank != 7) return stream.replay(*graph);
    std::this_thread::sleep_for(5ms);
    std::atomic_ref(stop_).store(1);
  });
  for (int i = 0; i < kHere.count; ++i) {
    if (kHere.first + i == 7) continue;
    EXPECT_THAT(errors[i], HasSubstr("was stopped while waiting for"));
  }
  EXPECT_TRUE(journal_.empty());
}

TEST_F(Turns, AReplayThatARankMissesNamesIt) {
  const std::vector<std::string> errors = errors_of([&](int rank, Stream& stream) {
    const std::unique_ptr<Graph> graph = stream.capture([&] { await(stream, rank, 0, kAll, 1s); });
    if (rank != 7) stream.replay(*graph);
  });
  EXPECT_THAT(errors[0], HasSubstr("waited too long for rank 7 "));
  EXPECT_TRUE(journal_.empty());
}

TEST_F(Turns, RanksMustReplayTheSameGraph) {
  const std::vector<std::string> errors = errors_of([&](int rank, Stream& stream) {
    const std::unique_ptr<Graph> first = stream.capture([&] { meet(stream, rank, 0); });
    const std::unique_ptr<Graph> second = stream.capture([&] { meet(stream, rank, 0); });
    stream.replay(rank == 13 ? *second : *first);
  });
  EXPECT_THAT(errors, Each(AllOf(HasSubstr("ranks 4 and 13"), HasSubstr("different graphs"))));
  EXPECT_TRUE(journal_.empty());
}

TEST_F(Turns, MemoryIsSharedOutAndLinksAreRefused) {
  EXPECT_EQ(backends_[3]->memory().total_bytes, 100U);
  EXPECT_EQ(backends_[3]->memory().free_bytes, 50U);
  EXPECT_THAT([&] { backends_[3]->open_link({}); }, ThrowsMessage<Error>(HasSubstr("low_latency")));
}

}  // namespace
}  // namespace baleen::test
