// Whatever goes wrong between ranks ends in an error that names the rank, on every node, and never in a
// token.

#include <gmock/gmock.h>

#include <cstdlib>
#include <cstring>
#include <iostream>
#include <latch>
#include <mutex>
#include <set>
#include <thread>

#include "ops/device_link.h"
#include "ops/forwarding_backend.h"
#include "ops/forwarding_stream.h"
#include "ranks/cluster.h"
#include "request/complete.h"
#include "support/backends.h"
#include "support/random.h"
#include "support/ranks.h"
#include "support/records.h"

namespace baleen::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

enum class Damage : uint8_t { kMisroute, kDrop, kDouble, kStale, kFlip };
constexpr int kDamages = 5;

// Leaves the checksum right, so that it is not what gives the change away.
void reseal(std::span<std::byte> record) {
  reinterpret_cast<Seal*>(record.data())->checksum = record_checksum(record);
}

// Damages one row of one box on its way between nodes.
class Saboteur {
 public:
  void arm(Damage damage, uint64_t seed) {
    const std::lock_guard lock(mutex_);
    random_ = Random(seed);
    damage_ = damage;
    boxes_to_spare_ = random_.below(24);
  }
  // The box that was damaged.
  std::optional<BoxName> disarm() {
    const std::lock_guard lock(mutex_);
    damage_.reset();
    return std::exchange(victim_, std::nullopt);
  }

  void inspect(const BoxName& name, Signal& signal, std::span<std::byte> records) {
    const std::lock_guard lock(mutex_);
    if (!damage_ || victim_ || signal.count == 0 || boxes_to_spare_-- > 0) return;
    // Of a share, the other member of the two may read, and so check, only the rows that are its own.
    const Range rows = name.kind == BoxName::Kind::kShare
                           ? Layout{.group_size = 2}.own_rows(name.writer ^ 1, signal.count)
                           : Range{0, signal.count};
    if (rows.count == 0) return;
    const size_t size = signal.record_bytes;
    const auto record = [&](int index) { return records.subspan(index * size, size); };
    const std::span<std::byte> row = record(rows.first + random_.below(rows.count));
    Seal& seal = *reinterpret_cast<Seal*>(row.data());
    switch (*damage_) {
      case Damage::kMisroute:
        misroute(name.kind, seal);
        reseal(row);
        break;
      case Damage::kDrop:
        std::memmove(row.data(), record(--signal.count).data(), size);
        break;
      case Damage::kDouble:
        if ((signal.count + 1) * size > records.size()) return;
        std::memcpy(record(signal.count++).data(), row.data(), size);
        break;
      case Damage::kStale:
        seal.stamp -= make_stamp(1, 0);
        reseal(row);
        break;
      case Damage::kFlip:
        row[random_.below(signal.record_bytes)] ^= std::byte{1} << random_.below(8);
        break;
    }
    victim_ = name;
  }

 private:
  // A token goes to its experts' neighbours, a reply comes from one, and a share from another rank.
  static void misroute(BoxName::Kind kind, Seal& seal) {
    if (kind == BoxName::Kind::kRelay) seal.expert ^= 1;
    if (kind == BoxName::Kind::kShare) seal.origin ^= 1;
    if (kind != BoxName::Kind::kDispatch) return;
    for (int16_t& slot : reinterpret_cast<Route*>(&seal + 1)->slots) slot ^= slot < 0 ? 0 : 1;
  }

  std::mutex mutex_;
  Random random_{0};
  std::optional<Damage> damage_;
  int boxes_to_spare_ = 0;
  std::optional<BoxName> victim_;
};

// Calls a function before each of a rank's uploads, of which every step has one, and each of its captures.
class TrippedStream final : public ForwardingStream {
 public:
  struct Trips {
    std::function<void()> upload = [] {};
    std::function<void()> capture = [] {};
  };

  TrippedStream(std::unique_ptr<Stream> inner, const Trips& trips)
      : ForwardingStream(std::move(inner)), trips_(trips) {}

  void upload(void* to, const void* from, size_t bytes) override {
    trips_.upload();
    inner_->upload(to, from, bytes);
  }
  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    return inner_->capture([&] {
      enqueue();
      trips_.capture();
    });
  }

 private:
  const Trips& trips_;
};

class RankFailure : public BackendTest {
 protected:
  Cluster::Extras tripping(int victim) {
    return {
        .wrap_stream = [this, victim](int rank, std::unique_ptr<Stream> stream) -> std::unique_ptr<Stream> {
          if (rank != victim) return stream;
          return std::make_unique<TrippedStream>(std::move(stream), trips_);
        }};
  }

  // Returns the cause, having seen that every request and every node ends with it.
  static std::string common_failure(Cluster& cluster, std::vector<Pending> requests) {
    std::vector<Update> results;
    for (Pending& request : requests) results.push_back(request.result.get());
    const std::string cause = cluster.engine().stats().failure.value_or("no failure");
    for (const Update& result : results) {
      EXPECT_EQ(result.finish, Finish::kError);
      EXPECT_THAT(result.error, HasSubstr(cause));
    }
    EXPECT_THROW(submit(cluster.engine(), {{.prompt = {1}}}), Unavailable);
    return cause;
  }
  static auto fails_with(const std::string& cause) { return ThrowsMessage<Error>(testing::StrEq(cause)); }

  // Start-up is most of a trial, so this has fewer experts and layers.
  TinyModel model_{"v3_wide",
                   R"({"num_attention_heads": 2, "moe_intermediate_size": 32, "intermediate_size": 64,
      "n_routed_experts": 32, "num_hidden_layers": 1, "first_k_dense_replace": 0, "vocab_size": 64})"};
  EngineOptions options_ = small_steps({.groups = 2, .group_size = 2, .nodes = 2});
  TrippedStream::Trips trips_;
  const std::vector<Request> endless_{4, {.prompt = {4, 8}, .max_tokens = 4000}};
};

TEST_P(RankFailure, ADamagedRowIsAnErrorThatNamesItsRankAndNeverAToken) {
  const bool on_cpu = GetParam() == "cpu";
  const int trials = on_cpu ? 1000 : 40;
  // In the second the group spans nodes, so its sums cross the network too.
  const std::array<Layout, 2> layouts = {{{.groups = 4, .nodes = 2}, {.group_size = 2, .nodes = 2}}};
  std::vector<Request> requests;
  for (TokenId i = 0; i < 8; ++i)
    requests.push_back({.prompt = {i, 9, 30, 2}, .sampling = {.seed = 1}, .max_tokens = 28, .logprobs = 0});

  Saboteur saboteur;
  std::set<std::pair<Damage, BoxName::Kind>> tried;
  int64_t replays = 0;
  for (const Layout& layout : layouts) {
    Cluster cluster(GetParam(), layout.ranks(),
                    {.inspector = std::bind_front(&Saboteur::inspect, &saboteur)});
    EngineOptions options = small_steps(layout);
    options.kv_cache_tokens = 256 / layout.groups;
    options.max_num_batched_tokens = 32;
    options.graph_sizes = {8};
    cluster.start(model_, options);
    const std::vector<Update> sound = complete(cluster.engine(), requests);

    for (int trial = 0; trial < trials / std::ssize(layouts); ++trial) {
      SCOPED_TRACE(fmt::format("trial {} on {} groups", trial, layout.groups));
      const auto damage = static_cast<Damage>(trial % kDamages);
      const bool high_throughput = on_cpu && trial % 3 == 0;
      options.dual_batch = trial % 2 == 0;
      options.exchange_mode = high_throughput ? ExchangeMode::kHighThroughput : ExchangeMode::kLowLatency;
      options.graph_sizes.assign(high_throughput ? 0 : 1, 8);
      cluster.start(model_, options);
      saboteur.arm(damage, trial + trials * layout.groups);

      std::vector<Pending> pending = submit(cluster.engine(), requests);
      std::vector<Update> results;
      for (Pending& request : pending) results.push_back(request.result.get());
      const std::optional<BoxName> box = saboteur.disarm();
      ASSERT_TRUE(box);
      tried.emplace(damage, box->kind);
      replays += count_steps(cluster.engine(), &StepKind::graph);
      // Only its home can miss a token that never arrived.
      const bool writer_reports = damage == Damage::kDrop && box->kind == BoxName::Kind::kDispatch;
      const std::string named = writer_reports ? fmt::format("rank {} is missing", box->writer)
                                               : fmt::format("from rank {}", box->writer);
      for (size_t i = 0; i < results.size(); ++i) {
        ASSERT_EQ(results[i].finish, Finish::kError) << "in a box of kind " << static_cast<int>(box->kind);
        ASSERT_THAT(results[i].error, HasSubstr(named));
        ASSERT_TRUE(std::equal(results[i].tokens.begin(), results[i].tokens.end(), sound[i].tokens.begin()));
      }
    }
  }
  EXPECT_GT(replays, trials / 2);
  EXPECT_GE(tried.size(), on_cpu ? 3U * kDamages : 2U * kDamages);
}

TEST_P(RankFailure, ACaptureThatFailsOnOneRankStopsEveryNodesStartUp) {
  trips_.capture = [captures = 0]() mutable { require(++captures < 2, "no room for the graph"); };
  Cluster cluster(GetParam(), 4, tripping(3));
  EXPECT_THAT(
      cluster.try_start(model_, options_),
      Each(AllOf(StartsWith("rank 3: capturing the graph of 2 rows"), HasSubstr("no room for the graph"))));
}

TEST_P(RankFailure, ARankThatCannotLoadStopsEveryNodesStartUp) {
  trips_.upload = [] { fail("the disk is gone"); };
  Cluster cluster(GetParam(), 4, tripping(1));
  EXPECT_THAT(cluster.try_start(model_, options_), Each("rank 1: the disk is gone"));
}

TEST_P(RankFailure, ARankThatThrowsIsTheCauseAndNotTheWaitsThatItEnds) {
  for (const int victim : {0, 3}) {
    trips_ = {};
    Cluster cluster(GetParam(), model_, options_, tripping(victim));
    trips_.upload = [uploads = 0]() mutable { require(++uploads < 9, "the card fell out"); };
    const std::string cause = fmt::format("rank {}: the card fell out", victim);
    EXPECT_EQ(common_failure(cluster, submit(cluster.engine(), endless_)), cause);
    EXPECT_THAT([&] { cluster.engine(1).wait(20s); }, fails_with(cause));
  }
}

// Rank 2 waits for rank 3, and node 0 waits for rank 2.
TEST_P(RankFailure, TheFrozenRankIsNamedAndNotThoseThatWaitForIt) {
  options_.watchdog_seconds = 2;
  Cluster cluster(GetParam(), model_, options_, tripping(3));
  std::promise<void> thaw;
  trips_.upload = [uploads = 0, thawed = thaw.get_future().share()]() mutable {
    if (++uploads == 9) thawed.wait();
  };
  const std::string cause = "rank 3 has not responded for 2 s (--watchdog-timeout)";
  EXPECT_EQ(common_failure(cluster, submit(cluster.engine(), endless_)), cause);
  EXPECT_THAT([&] { cluster.engine(1).wait(20s); }, fails_with(cause));
  thaw.set_value();
}

TEST_P(RankFailure, ARankThatIsFrozenWhenTheEngineStopsIsNamedOnEveryNode) {
  Cluster cluster(GetParam(), model_, options_, tripping(1));
  std::promise<void> frozen;
  std::promise<void> thaw;
  trips_.upload = [&, uploads = 0, thawed = thaw.get_future().share()]() mutable {
    if (++uploads != 9) return;
    frozen.set_value();
    thawed.wait();
  };
  std::vector<Pending> running = submit(cluster.engine(), endless_);
  frozen.get_future().wait();
  const std::string cause = "rank 1 has not responded in the 0.1 s allowed for stopping";
  EXPECT_THAT([&] { cluster.engine().stop(100ms); }, fails_with(cause));
  EXPECT_THAT([&] { cluster.engine(1).wait(20s); }, fails_with(cause));
  EXPECT_EQ(common_failure(cluster, std::move(running)), cause);
  thaw.set_value();
}

TEST_P(RankFailure, ASignalThatNeverComesEndsInATimeOutThoughEveryRankAnswers) {
  options_.watchdog_seconds = 2;
  std::atomic<bool> losing = false;
  Cluster cluster(GetParam(), model_, options_, {.inspector = [&](const BoxName& name, Signal& signal, auto) {
                    if (losing && name.writer == 2) signal.stamp = 0;
                  }});
  losing = true;
  EXPECT_THAT(common_failure(cluster, submit(cluster.engine(), endless_)),
              testing::MatchesRegex("rank . has waited too long for rank . in layer 0 .--watchdog-timeout."));
}

TEST_P(RankFailure, ALostNodeIsNamedByItsRanks) {
  Cluster cluster(GetParam(), model_, options_);
  std::vector<Pending> running = submit(cluster.engine(), endless_);
  cluster.stop_node(1);
  EXPECT_EQ(common_failure(cluster, std::move(running)), "lost ranks 2 to 3: node 1 was shut down");
}

BALEEN_ON_TUNED_BACKENDS(RankFailure);

// In a process of its own, since the engine is never freed.
TEST(StartUpDeathTest, AFailureIsToldThoughAnotherRankIsStuckInItsWeights) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto start = [] {
    std::latch stuck(1);
    const std::array<TrippedStream::Trips, 2> trips = {{{[&] {
                                                          stuck.count_down();
                                                          std::this_thread::sleep_for(24h);
                                                        }},
                                                        {[&] {
                                                          stuck.wait();
                                                          fail("the disk is gone");
                                                        }}}};
    Cluster cluster("cpu", 2, {.wrap_stream = [&](int rank, std::unique_ptr<Stream> stream) {
                      return std::make_unique<TrippedStream>(std::move(stream), trips[rank]);
                    }});
    std::cerr << cluster.try_start(TinyModel("v3_wide", kNarrow), small_steps({.groups = 2}))[0];
    std::abort();
  };
  EXPECT_DEATH(start(), "rank 1: the disk is gone");
}

// Node 1 cannot open its link, and node 0 waits for it as a library would.
class HalfLinkedBackend final : public ForwardingBackend {
 public:
  HalfLinkedBackend() : ForwardingBackend(make_backend("cpu", 1)) {}

  std::shared_ptr<DeviceLink> open_link(const LinkMeeting& meeting) override {
    std::array id = {static_cast<std::byte>(7 + meeting.node)};
    meeting.broadcast(id);
    require(meeting.node == 0, "no route to {}", static_cast<int>(id[0]));
    for (int tries = 0; tries < 20000 && !meeting.interrupted(); ++tries) std::this_thread::sleep_for(1ms);
    EXPECT_TRUE(meeting.interrupted());
    fail("the link gave up");
  }
};

TEST(StartUp, AFailureElsewhereEndsTheWaitForALink) {
  const TinyModel model("v3_wide", kNarrow);
  const auto networks = make_local_networks(2);
  on_ranks(2, [&](int index) {
    HalfLinkedBackend backend;
    const Node node{{&backend}, networks[index].get()};
    Plan plan = make_plan(node, model.config, *model.weights, small_steps({.groups = 2, .nodes = 2}));
    plan.steps.exchange.device_links = true;
    EXPECT_THAT([&] { start_engine(node, model.config, *model.weights, plan); },
                ThrowsMessage<Error>(testing::StrEq("rank 1: no route to 7")));
  });
}

}  // namespace
}  // namespace baleen::test
