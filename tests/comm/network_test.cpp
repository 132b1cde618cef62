#include <gmock/gmock.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "comm/bytes.h"
#include "comm/nodes.h"
#include "core/units.h"

namespace baleen {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::StartsWith;

TEST(Bytes, WhatIsWrittenIsRead) {
  const std::vector<std::pair<std::string, std::vector<int>>> nested = {{"a", {1, 2}}, {"", {}}};
  const std::optional<std::string> some = "some";
  ByteWriter writer;
  writer.write(true, 2.5, "text", nested, some, std::optional<std::string>());

  ByteReader reader(writer.bytes());
  EXPECT_TRUE(reader.read<bool>());
  EXPECT_EQ(reader.read<double>(), 2.5);
  EXPECT_EQ(reader.read<std::string>(), "text");
  EXPECT_TRUE(reader.read<std::remove_const_t<decltype(nested)>>() == nested);
  EXPECT_TRUE(reader.read<std::optional<std::string>>() == some);
  EXPECT_THROW(reader.expect_end(), Error);
  EXPECT_FALSE(reader.read<std::optional<std::string>>());
  EXPECT_TRUE(reader.at_end());
}

TEST(Bytes, AMessageThatIsCutShortOrOverstatesALengthIsAnError) {
  using Texts = std::vector<std::string>;
  ByteWriter writer;
  writer.write(Texts{"one", "two"});
  for (size_t size = 0; size < writer.bytes().size(); ++size) {
    EXPECT_THROW(ByteReader(writer.bytes().first(size)).read<Texts>(), Error) << size;
  }
  // Times eight bytes, this length wraps round to eight.
  ByteWriter liar;
  liar.write((uint64_t{1} << 61) + 1, 1.0);
  EXPECT_THROW(ByteReader(liar.bytes()).read<std::vector<double>>(), Error);
}

// The parameter is "local", or a value of UCX_TLS.
class AnyNetwork : public testing::TestWithParam<const char*> {
 protected:
  void open(int nodes) {
    networks_ = GetParam() == std::string("local") ? make_local_networks(nodes) : connect_all(port_, nodes);
  }

  Variable transports_{"UCX_TLS", GetParam()};
  ReservedPort port_;
  std::array<Lines, 3> heard_;
  Networks networks_;
};

TEST_P(AnyNetwork, MessagesOfEverySizeArriveWholeAndInOrder) {
  constexpr std::array<size_t, 12> kSizes = {0, 3 * kMiB + 1, 1,   100'000, 7, 8192, 9 * kMiB,
                                             0, 40'000,       500, kMiB,    64};
  open(3);
  std::array<Lines, 3>& by_sender = heard_;
  networks_[1]->listen(Topic::kBoxes, [&](int from, Network::Bytes head, Network::Bytes body) {
    by_sender[from].add(std::string(as_text(head)).append("|").append(as_text(body)));
  });
  std::vector<std::jthread> senders;
  for (int from = 0; from < 3; ++from) {
    senders.emplace_back([&, from] {
      for (size_t i = 0; i < kSizes.size(); ++i) {
        networks_[from]->send(1, Topic::kBoxes, as_bytes(noise(i * i * i, i)),
                              as_bytes(noise(kSizes[i], from)));
      }
    });
  }
  for (int from = 0; from < 3; ++from) {
    for (size_t i = 0; i < kSizes.size(); ++i) {
      EXPECT_TRUE(by_sender[from].next() == noise(i * i * i, i) + "|" + noise(kSizes[i], from))
          << from << " " << i;
    }
  }
}

TEST_P(AnyNetwork, AFloodFromAHandlerKeepsItsOrder) {
  constexpr int kCount = 3000;
  open(2);
  networks_[1]->listen(Topic::kSteps, [node = networks_[1].get()](int from, Network::Bytes, Network::Bytes) {
    for (int i = 0; i < kCount; ++i) node->send(from, Topic::kSteps, as_bytes(std::to_string(i)));
  });
  record(*networks_[0], Topic::kSteps, heard_[0]);
  networks_[0]->send(1, Topic::kSteps, {});
  for (int i = 0; i < kCount; ++i) ASSERT_EQ(heard_[0].next(), fmt::format("1:{}:", i));
}

TEST_P(AnyNetwork, WhatComesBeforeItsHandlerIsKeptAndALossComesLast) {
  open(2);
  record(*networks_[0], Topic::kSteps, heard_[0]);
  const std::string large = noise(2 * kMiB, 1);
  networks_[1]->send(0, Topic::kRequests, as_bytes("early"));
  networks_[1]->send(0, Topic::kSteps, as_bytes("heard"));
  EXPECT_EQ(heard_[0].next(), "1:heard:");
  networks_[1]->send(0, Topic::kRequests, as_bytes("last"), as_bytes(large));
  networks_[1].reset();

  record(*networks_[0], Topic::kRequests, heard_[0]);
  record_losses(*networks_[0], heard_[0]);
  EXPECT_EQ(heard_[0].next(), "1:early:");
  EXPECT_TRUE(heard_[0].next() == "1:last:" + large);
  EXPECT_EQ(heard_[0].next(), "lost 1: it has left");

  networks_[0]->send(1, Topic::kSteps, as_bytes("dropped"), as_bytes(large));
  std::this_thread::sleep_for(100ms);  // for a second report, when the connection closes
  networks_[0]->send(0, Topic::kSteps, as_bytes("own"));
  EXPECT_EQ(heard_[0].next(), "0:own:");
}

TEST_P(AnyNetwork, TakingAHandlerAwayWaitsForIt) {
  open(1);
  std::atomic<bool> returned = false;
  networks_[0]->listen(Topic::kSteps, [&](int, Network::Bytes, Network::Bytes) {
    heard_[0].add("running");
    std::this_thread::sleep_for(50ms);
    returned = true;
  });
  networks_[0]->send(0, Topic::kSteps, {});
  heard_[0].await("running");
  networks_[0]->listen(Topic::kSteps, {});
  EXPECT_TRUE(returned);
  EXPECT_THROW(networks_[0]->send(1, Topic::kSteps, {}), Error);
}

INSTANTIATE_TEST_SUITE_P(, AnyNetwork, testing::Values("local", "all", "tcp"),
                         [](const auto& test) { return test.param; });

TEST(DelayedLink, BoxesQueueForItInOrderAndOtherTopicsPass) {
  Lines heard;
  std::atomic<double> latency = 0.03;
  const Networks networks = make_local_networks(3, [&] { return LinkDelay{Seconds(latency), 1e6}; });
  record(*networks[1], Topic::kBoxes, heard);
  record(*networks[1], Topic::kSteps, heard);

  // What goes to another node takes up the link as well.
  const Instant start = now();
  networks[0]->send(2, Topic::kBoxes, as_bytes(noise(20'000, 1)));
  networks[0]->send(1, Topic::kBoxes, as_bytes("first"));
  latency = 0;
  networks[0]->send(1, Topic::kBoxes, as_bytes("second"));
  EXPECT_EQ(heard.next(), "0:first:");
  EXPECT_GE((now() - start).count(), 0.05);
  EXPECT_EQ(heard.next(), "0:second:");

  latency = 3600;
  networks[0]->send(1, Topic::kBoxes, as_bytes("never"));
  networks[0]->send(1, Topic::kSteps, as_bytes("passes"));
  EXPECT_EQ(heard.next(), "0:passes:");
}

TEST(Ucx, ANodeThatPilesUpWhatNobodyReadsIsDropped) {
  const ReservedPort port;
  Lines heard;
  const Networks networks = connect_all(port, 2);
  record_losses(*networks[0], heard);
  record(*networks[0], Topic::kSteps, heard);
  const std::string large(kMaxMessageBytes / 8, 'x');
  std::string last;
  for (int i = 0; i < 20 && !last.starts_with("lost"); ++i) {
    networks[1]->send(0, Topic::kReports, as_bytes(large));
    networks[1]->send(0, Topic::kSteps, {});
    last = heard.next();
  }
  EXPECT_EQ(last, "lost 1: it kept sending while over 512.00 MiB lay unread");
}

class EchoNode {
 public:
  EchoNode(const ReservedPort& port, int nodes, int node) {
    const std::array words = {std::to_string(nodes), std::to_string(node), std::to_string(port.number())};
    pid_ = fork();
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      std::signal(SIGHUP, SIG_DFL);  // the tests may be running under nohup
      execl(ECHO_NODE, ECHO_NODE, words[0].c_str(), words[1].c_str(), words[2].c_str(), nullptr);
      _exit(127);
    }
    require(pid_ > 0, "cannot start a node");
  }
  EchoNode(const EchoNode&) = delete;
  EchoNode& operator=(const EchoNode&) = delete;
  ~EchoNode() {
    if (pid_ > 0) end_by(SIGKILL);
  }

  void signal(int number) const { kill(pid_, number); }
  // Returns its status.
  int end_by(int number) {
    signal(number);
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
  }

 private:
  pid_t pid_;
};

// Nodes 0 and 1 are here, and node 2 is another process. The parameter is a value of UCX_TLS.
class ThirdNode : public testing::TestWithParam<const char*> {
 protected:
  void open(Seconds silence) {
    std::vector<Joining> joining;
    for (int node = 0; node < 2; ++node) {
      Rendezvous rendezvous = port_.rendezvous(3, node);
      rendezvous.silence_timeout = silence;
      joining.push_back(join(rendezvous));
    }
    for (int node = 0; node < 2; ++node) {
      networks_.push_back(joining[node].get());
      record(*networks_[node], Topic::kReports, heard_[node]);
      record_losses(*networks_[node], heard_[node]);
    }
    for (int node = 0; node < 2; ++node) {
      networks_[node]->send(2, Topic::kReports, as_bytes("echo"), as_bytes(large_));
      ASSERT_TRUE(heard_[node].next() == "2:echo:" + large_);
    }
  }

  // Leaves transfers of every kind unfinished.
  void freeze_and_flood() {
    third_.signal(SIGSTOP);
    for (int i = 0; i < 600; ++i) {
      networks_[i % 2]->send(2, Topic::kSteps, as_bytes(large_).first(i < 4 ? large_.size() : 100));
    }
  }

  void expect_both_go_on() {
    networks_[0]->send(1, Topic::kReports, as_bytes("still"), as_bytes(large_));
    EXPECT_TRUE(heard_[1].next() == "0:still:" + large_);
  }

  Variable transports_{"UCX_TLS", GetParam()};
  ReservedPort port_;
  EchoNode third_{port_, 3, 2};
  std::string large_ = noise(kMiB, 1);
  std::array<Lines, 2> heard_;
  Networks networks_;
};

TEST_P(ThirdNode, ItsDeathIsReportedWithoutWaitingForSilence) {
  open(2 * kPatience);
  freeze_and_flood();
  third_.end_by(SIGKILL);
  for (Lines& heard : heard_) EXPECT_THAT(heard.next(), StartsWith("lost 2: its "));
  expect_both_go_on();
}

TEST_P(ThirdNode, FrozenItIsReportedWhileQuietNodesAreNot) {
  open(2s);
  freeze_and_flood();
  for (Lines& heard : heard_) EXPECT_EQ(heard.next(), "lost 2: it has been silent for 2 s");
  std::this_thread::sleep_for(300ms);
  expect_both_go_on();
  EXPECT_TRUE(heard_[0].empty());
}

TEST_P(ThirdNode, AHangUpEndsItAsIfUcxWereNotThere) {
  open(2 * kPatience);
  third_.signal(SIGHUP);
  EXPECT_THAT(heard_[0].next(), HasSubstr("lost 2"));
  EXPECT_EQ(WTERMSIG(third_.end_by(SIGKILL)), SIGHUP);
}

INSTANTIATE_TEST_SUITE_P(, ThirdNode, testing::Values("all", "tcp"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace baleen
