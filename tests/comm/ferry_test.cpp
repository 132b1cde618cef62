#include "exchange/ferry.h"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <thread>

#include "comm/nodes.h"
#include "ops/host_signal.h"

namespace baleen {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr int kRecordBytes = 48;
constexpr Fault kFault{.kind = Fault::Kind::kDoubled, .layer = 3, .reporter = 1, .culprit = 2};

struct TestBox {
  Signal signal;
  std::string records;

  // The records are noise that depends on `seed`.
  void fill(int count, uint64_t seed) {
    noise(size_t{kRecordBytes} * count, seed).copy(records.data(), records.size());
  }
  void post(uint64_t stamp, int count, uint64_t seed) {
    fill(count, seed);
    publish(signal, {stamp, {}, count, kRecordBytes});
  }
  bool holds(int count, uint64_t seed) const {
    return signal.count == count && signal.record_bytes == kRecordBytes &&
           records.starts_with(noise(size_t{kRecordBytes} * count, seed));
  }
  // Returns the stamp, once that is at least `stamp`.
  uint64_t await(uint64_t stamp) {
    const Instant deadline = now() + kPatience;
    for (;;) {
      const uint64_t seen = read_stamp(signal);
      if (seen >= stamp) return seen;
      require(now() < deadline, "stamp {} did not come", stamp);
      sleep_on(signal, seen, 100ms);
    }
  }
};

// Like NCCL, it pairs the nth send to a node with that node's nth receive from here, and knows nothing else.
class MockLink final : public DeviceLink {
 public:
  struct Wires {
    using Queue =
        std::deque<std::pair<std::span<std::byte>, int*>>;  // with its link's count of the unfinished

    std::mutex mutex;
    std::map<std::pair<int, int>, std::pair<Queue, Queue>> between;  // sends and receives
    std::array<int, 3> unfinished{};
    bool held = false;
    bool broken = false;

    void set(bool Wires::* flag, bool value) {
      const std::lock_guard lock(mutex);
      this->*flag = value;
    }
  };

  MockLink(Wires& wires, int node, Lines& log) : wires_(wires), node_(node), log_(log) {}

  void start(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    const std::lock_guard lock(wires_.mutex);
    int& unfinished = wires_.unfinished[node_];
    for (const Transfer& send : sends)
      wires_.between[{node_, send.node}].first.emplace_back(send.memory, &unfinished);
    for (const Transfer& receive : receives) {
      wires_.between[{receive.node, node_}].second.emplace_back(receive.memory, &unfinished);
    }
    unfinished += static_cast<int>(sends.size() + receives.size());
    log_.add(fmt::format("node {} started", node_));
  }

  bool finished() override {
    const std::lock_guard lock(wires_.mutex);
    require(!wires_.broken, "the cable is out");
    for (auto& [ends, queues] : wires_.between) {
      for (auto& [sends, receives] = queues; !wires_.held && !sends.empty() && !receives.empty();) {
        const auto [from, to] = std::pair(sends.front(), receives.front());
        require(from.first.size() == to.first.size() && !from.first.empty(), "{} bytes met a receive of {}",
                from.first.size(), to.first.size());
        std::ranges::copy(from.first, to.first.begin());
        --*from.second;
        --*to.second;
        sends.pop_front();
        receives.pop_front();
      }
    }
    return wires_.unfinished[node_] == 0;
  }

 private:
  Wires& wires_;
  int node_;
  Lines& log_;
};

// Each node has one rank, and a convoy for each of two lanes.
class Ferries : public testing::Test {
 protected:
  struct Setup {
    int nodes = 2;
    bool linked = false;
    int capacity = 100;
    int inbox_capacity = capacity;
    Ferry::Inspector inspector;
  };

  void open(const Setup& setup) {
    networks_ = make_local_networks(setup.nodes);
    for (int node = 0; node < setup.nodes; ++node) {
      const auto link = setup.linked ? std::make_shared<MockLink>(wires_, node, batches_) : nullptr;
      std::vector<Convoy> convoys(2, {.link = link});
      for (uint8_t lane = 0; lane < 2; ++lane) {
        const auto berth = [&](TestBox& box, int capacity, int writer, int other) {
          box.records.assign(size_t{kRecordBytes} * capacity, '.');
          return Berth{{.lane = lane, .writer = writer},
                       other,
                       &box.signal,
                       std::as_writable_bytes(std::span(box.records))};
        };
        for (int other = 0; other < setup.nodes; ++other) {
          if (other == node) continue;
          convoys[lane].out.push_back(berth(out_[lane][node][other], setup.capacity, node, other));
          convoys[lane].in.push_back(berth(in_[lane][other][node], setup.inbox_capacity, other, other));
        }
      }
      ferries_.push_back(start_ferry(
          *networks_[node], convoys, [this](const std::string& why) { failures_.add(why); },
          setup.inspector));
    }
  }

  void watch() {
    for (const auto& ferry : ferries_) watches_.push_back(ferry->keep_watch());
  }

  // Three nodes exchange random counts in both lanes, each at its own pace.
  void exchange_freely(bool linked) {
    open({.nodes = 3, .linked = linked});
    watch();
    const auto count = [](uint64_t stamp, int from, int to) {
      return stamp % 7 == 0 ? 0 : std::max(0, static_cast<int>(mix64(stamp * 9 + from * 3 + to) % 120) - 19);
    };
    const auto run = [&](int node) {
      std::mt19937 random(node);
      for (uint64_t stamp = 2; stamp < 200; ++stamp) {
        for (const int other : {(node + 1) % 3, (node + 2) % 3}) {
          if (stamp < 4) continue;
          TestBox& box = in_[stamp % 2][other][node];
          ASSERT_EQ(box.await(stamp - 2), stamp - 2);
          ASSERT_TRUE(box.holds(count(stamp - 2, other, node), stamp - 2 + 1000 * other)) << stamp;
        }
        // In a step, the answer to a box says that it has been read.
        {
          std::unique_lock lock(mutex_);
          read_[node] = stamp;
          all_read_.notify_all();
          ASSERT_TRUE(all_read_.wait_for(lock, kPatience, [&] { return std::ranges::min(read_) >= stamp; }));
        }
        if (random() % 8 == 0) std::this_thread::sleep_for(200us);
        for (const int other : {(node + 1) % 3, (node + 2) % 3}) {
          out_[stamp % 2][node][other].post(stamp, count(stamp, node, other), stamp + 1000 * node);
        }
      }
    };
    const std::array threads = {std::jthread(run, 0), std::jthread(run, 1), std::jthread(run, 2)};
  }

  void TearDown() override { EXPECT_TRUE(failures_.empty()) << failures_.next(); }

  TestBox out_[2][3][3];  // by lane, sender and receiver
  TestBox in_[2][3][3];
  MockLink::Wires wires_;
  Lines batches_;
  Lines failures_;
  std::mutex mutex_;
  std::condition_variable all_read_;
  std::array<uint64_t, 3> read_{};
  Networks networks_;
  std::vector<std::unique_ptr<Ferry>> ferries_;
  std::vector<std::shared_ptr<void>> watches_;
};

TEST_F(Ferries, CarryBoxesOverTheNetwork) { exchange_freely(false); }
TEST_F(Ferries, CarryBoxesOverALink) { exchange_freely(true); }

TEST_F(Ferries, CarryOnlyTheCountedRecordsOfALargeBox) {
  constexpr int kCount = 40'001;
  constexpr int64_t kBytes = int64_t{kCount} * kRecordBytes;
  open({.capacity = 50'000});
  watch();
  out_[0][0][1].fill(50'000, 1);
  out_[0][0][1].post(1, kCount, 2);
  TestBox& box = in_[0][0][1];
  box.await(1);
  EXPECT_TRUE(box.holds(kCount, 2));
  EXPECT_EQ(box.records.find_first_not_of('.', kBytes), std::string::npos);
  const Ferry::Traffic traffic = ferries_[0]->traffic();
  EXPECT_GT(traffic.dispatch_bytes, kBytes);
  EXPECT_LT(traffic.dispatch_bytes, kBytes + 1000);
  EXPECT_EQ(traffic.relay_bytes + traffic.share_bytes + ferries_[1]->traffic().dispatch_bytes, 0);
}

TEST_F(Ferries, SleepWithoutAWatchAndLookOnceMoreAfterOne) {
  open({});
  out_[0][0][1].post(1, 5, 1);
  std::this_thread::sleep_for(30ms);
  EXPECT_EQ(read_stamp(in_[0][0][1].signal), 0U);
  for (uint64_t stamp = 1; stamp < 100; ++stamp) {
    {
      const std::shared_ptr<void> watch = ferries_[0]->keep_watch();
      if (stamp > 1) out_[0][0][1].post(stamp, 5, stamp);
    }
    ASSERT_EQ(in_[0][0][1].await(stamp), stamp);
  }
}

TEST_F(Ferries, AFaultGoesWithoutRecords) {
  open({});
  out_[0][0][1].post(1, 1'000, 1);
  publish(out_[0][0][1].signal, {2, kFault});
  watch();
  TestBox& box = in_[0][0][1];
  EXPECT_EQ(box.await(1), 2U);
  EXPECT_EQ(read_fault(box.signal).culprit, kFault.culprit);
  EXPECT_EQ(box.records.find_first_not_of('.'), std::string::npos);
}

TEST_F(Ferries, TheInspectorCanChangeABox) {
  open({.inspector = [](const BoxName& name, Signal& signal, std::span<std::byte> records) {
    records[0] = std::byte{'!'};
    signal.count -= name.lane;
  }});
  watch();
  out_[1][0][1].post(1, 5, 1);
  in_[1][0][1].await(1);
  EXPECT_EQ(in_[1][0][1].signal.count, 4);
  EXPECT_EQ(in_[1][0][1].records[0], '!');
}

TEST_F(Ferries, WhatFitsNoBerthIsAFailureAtEitherEnd) {
  open({.nodes = 3, .inbox_capacity = 10});
  watch();
  out_[0][0][1].post(1, 11, 1);
  EXPECT_EQ(
      failures_.next(),
      "node 1 cannot carry rows between nodes: rank 0's dispatch box (lane 0, set 0) counts 11 records of 48 "
      "bytes, and its berth holds 480 bytes");
  EXPECT_EQ(read_stamp(in_[0][0][1].signal), 0U);
  publish(out_[0][0][2].signal, {1, {}, -1, -kRecordBytes});
  EXPECT_THAT(failures_.next(), testing::StartsWith("node 0 cannot"));
  networks_[0]->send(2, Topic::kBoxes, as_bytes("short"));
  EXPECT_THAT(failures_.next(), HasSubstr("a head of 5 bytes"));
}

TEST_F(Ferries, AMessageThatBeliesItsHeadIsAFailure) {
  open({.nodes = 3});
  watch();
  networks_[2]->listen(Topic::kBoxes, [&](int, Network::Bytes head, Network::Bytes body) {
    networks_[0]->send(1, Topic::kBoxes, head, as_bytes(std::string(body.size() + 1, 'x')));
    networks_[1]->send(0, Topic::kBoxes, head, body);
  });
  out_[0][0][2].post(1, 100, 1);
  EXPECT_THAT(failures_.next() + failures_.next(),
              testing::AllOf(HasSubstr("node 0 sent 4801 bytes at 0"), HasSubstr("which has no berth here")));
}

TEST_F(Ferries, BatchesGoInTheOrderOfStampsHoweverTheyAreNoticed) {
  open({.linked = true});
  // Node 0 finds both lanes signalled, the later one first. Node 1 sees one at a time.
  out_[1][0][1].post(1, 3, 1);
  out_[0][0][1].post(2, 4, 2);
  watch();
  out_[1][1][0].post(1, 5, 3);
  out_[0][1][0].post(2, 6, 4);
  in_[0][0][1].await(2);
  in_[0][1][0].await(2);
  EXPECT_TRUE(in_[1][0][1].holds(3, 1) && in_[0][0][1].holds(4, 2));
  EXPECT_TRUE(in_[1][1][0].holds(5, 3) && in_[0][1][0].holds(6, 4));
}

TEST_F(Ferries, AnInboxIsSignalledOnlyWhenItsBatchHasFinishedEvenUnwatched) {
  open({.linked = true});
  wires_.set(&MockLink::Wires::held, true);
  watch();
  out_[0][0][1].post(1, 3, 1);
  out_[0][1][0].post(1, 0, 1);
  watches_.clear();
  batches_.next();
  batches_.next();
  std::this_thread::sleep_for(10ms);
  EXPECT_EQ(read_stamp(in_[0][0][1].signal), 0U);
  wires_.set(&MockLink::Wires::held, false);
  in_[0][0][1].await(1);
  EXPECT_TRUE(in_[0][0][1].holds(3, 1));
}

TEST_F(Ferries, AFaultReachesEveryLaneOfALinkWithoutABatch) {
  open({.linked = true});
  watch();
  out_[0][1][0].post(1, 3, 1);
  publish(out_[1][0][1].signal, {2, kFault});
  for (TestBox* box : {&in_[0][0][1], &in_[1][0][1], &in_[0][1][0], &in_[1][1][0]}) {
    box->await(2);
    EXPECT_EQ(read_fault(box->signal).kind, kFault.kind);
  }
  EXPECT_TRUE(batches_.empty());
}

TEST_F(Ferries, NodesOutOfStepOnALinkFail) {
  open({.linked = true});
  watch();
  out_[0][0][1].post(1, 3, 1);
  out_[0][1][0].post(2, 3, 1);
  for (int node = 0; node < 2; ++node) EXPECT_THAT(failures_.next(), HasSubstr("in a batch of"));
}

TEST_F(Ferries, ABrokenLinkIsReported) {
  open({.linked = true});
  wires_.set(&MockLink::Wires::broken, true);
  watch();
  out_[0][0][1].post(1, 3, 1);
  out_[0][1][0].post(1, 3, 1);
  for (int node = 0; node < 2; ++node) EXPECT_THAT(failures_.next(), HasSubstr("the cable is out"));
}

}  // namespace
}  // namespace baleen
