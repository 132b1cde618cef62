#include "comm/meeting.h"

#include <gmock/gmock.h>

#include <filesystem>

#include "comm/bytes.h"
#include "comm/nodes.h"

namespace baleen {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class Meet : public testing::Test {
 protected:
  // Its log goes to `log_`.
  Rendezvous logged(int nodes, int node) {
    Rendezvous rendezvous = port_.rendezvous(nodes, node);
    rendezvous.log = [this](const std::string& line) { log_.add(line); };
    return rendezvous;
  }

  Joining start_node_0(int nodes) {
    Joining joining = join(logged(nodes, 0));
    log_.await("Waiting at 127.0.0.1:");
    return joining;
  }

  Address address() const { return resolve("127.0.0.1", port_.number()).front(); }

  Descriptor call(Network::Bytes words) {
    Descriptor socket = connect_to(address(), now() + kPatience);
    EXPECT_EQ(send(socket.get(), words.data(), words.size(), MSG_NOSIGNAL), std::ssize(words));
    return socket;
  }

  Descriptor say_hello(int nodes, int node, uint16_t version = FrameHead::kVersion) {
    const auto write_body = [&](ByteWriter writer) {
      return writer.write(nodes, node, Rendezvous().terms, Card());
    };
    const auto bytes = static_cast<uint32_t>(write_body({}).bytes().size());
    const FrameHead head{.version = version, .kind = FrameHead::Kind::kHello, .bytes = bytes};
    return call(write_body(ByteWriter().write(head)).bytes());
  }

  // All that comes until the other end hangs up.
  static std::string answer(const Descriptor& socket) {
    std::string text;
    for (const Instant deadline = now() + kPatience; now() < deadline;) {
      pollfd entry{socket.get(), POLLIN};
      poll_until({&entry, 1}, deadline);
      std::array<char, 256> piece;
      const ssize_t got = recv(socket.get(), piece.data(), piece.size(), 0);
      if (got <= 0) break;
      text.append(piece.data(), got);
    }
    return text;
  }

  ReservedPort port_;
  Lines log_;
};

TEST_F(Meet, NodesMayComeFirstAndUseAHostName) {
  Rendezvous early = logged(3, 2);
  early.address = "localhost";
  Joining third = join(early);
  log_.await("for node 0 (Connection refused)");
  Joining first = join(port_.rendezvous(3, 0));
  log_.await("for node 1");
  Joining second = join(port_.rendezvous(3, 1));
  EXPECT_EQ(second.get()->node(), 1);
  EXPECT_EQ(third.get()->nodes(), 3);
  EXPECT_TRUE(first.get()->separate_processes());
}

TEST_F(Meet, ARestartedServerGetsItsPortBack) {
  for (int run = 0; run < 2; ++run) {
    Networks networks = connect_all(port_, 2);
    ASSERT_EQ(networks.size(), 2U);
    networks[0].reset();  // the end that closes first is left in TIME_WAIT
  }
}

TEST_F(Meet, NothingListensBeyondTheGivenAddress) {
  const auto expect_loopback_only = [] {
    int listeners = 0;
    for (const auto& file : std::filesystem::directory_iterator("/proc/self/fd")) {
      const int number = std::stoi(file.path().filename());
      int listens = 0;
      socklen_t size = sizeof(listens);
      Address own;
      if (getsockopt(number, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0 || listens == 0) continue;
      getsockname(number, own.get(), &own.size);
      EXPECT_THAT(own.text(), testing::StartsWith("127.0.0.1:"));
      ++listeners;
    }
    EXPECT_GE(listeners, 2);  // the meeting's, and UCX's
  };
  Joining first = start_node_0(2);
  expect_loopback_only();
  EXPECT_EQ(error_of(join(port_.rendezvous(2, 1))), "");
}

TEST_F(Meet, CallersThatAreNoNodesDoNoHarm) {
  Joining first = start_node_0(2);
  std::vector<Descriptor> silent;
  for (int i = 0; i < 100; ++i) silent.push_back(call(as_bytes("bal")));
  EXPECT_EQ(answer(silent.front()), "");  // it has had to make room

  const FrameHead huge{.kind = FrameHead::Kind::kHello, .bytes = 1U << 31};
  const FrameHead empty{.kind = FrameHead::Kind::kHello};
  for (const Network::Bytes words :
       {as_bytes("GET /health HTTP/1.1\r\n\r\n"), bytes_of(huge), bytes_of(empty)}) {
    EXPECT_EQ(answer(call(words)), "");
    EXPECT_THAT(log_.next(), HasSubstr("Ignoring a call from 127.0.0.1:"));
  }
  EXPECT_EQ(error_of(join(port_.rendezvous(2, 1))), "");
  EXPECT_EQ(error_of(std::move(first)), "");
}

TEST_F(Meet, ANodeThatLeavesWhileWaitingMayComeAgain) {
  Joining first = start_node_0(3);
  {
    const Descriptor fleeting = say_hello(3, 1);
    log_.await("for node 2");
  }
  log_.await("for nodes 1 to 2");
  Joining second = join(port_.rendezvous(3, 1));
  EXPECT_EQ(error_of(join(port_.rendezvous(3, 2))), "");
  EXPECT_EQ(error_of(std::move(second)), "");
}

TEST_F(Meet, EveryNodeHearsHowTheTermsDifferEvenOneThatComesLater) {
  const auto with_terms = [&](int node, const decltype(Rendezvous::terms)& terms) {
    Rendezvous rendezvous = port_.rendezvous(3, node);
    rendezvous.terms = terms;
    return join(rendezvous);
  };
  const std::string expected =
      "the nodes differ: dtype is bf16 on node 0 and f32? on node 1; seed is 1 on node 0 and not set on node "
      "1; "
      "overlap is not set on node 0 and on on node 1";
  Joining first = with_terms(0, {{"model", "v3"}, {"dtype", "bf16"}, {"seed", "1"}});
  EXPECT_EQ(error_of(with_terms(1, {{"dtype", "f32\n"}, {"model", "v3"}, {"overlap", "on"}})), expected);
  EXPECT_EQ(error_of(with_terms(2, {{"model", "v3"}, {"dtype", "bf16"}, {"seed", "1"}})), expected);
  EXPECT_EQ(error_of(std::move(first)), expected);
}

TEST_F(Meet, NodeCountsThatDifferAreRefusedWithoutWaitingForTheLarger) {
  for (const auto& [here, there] : {std::pair(4, 2), std::pair(2, 4)}) {
    Rendezvous patient = port_.rendezvous(here, 0);
    patient.meeting_timeout = 24h;
    Joining first = join(patient);
    const std::string expected =
        fmt::format("the nodes differ: --nnodes is {} on node 0 and {} on node 1", here, there);
    EXPECT_EQ(error_of(join(port_.rendezvous(there, 1))), expected);
    EXPECT_EQ(error_of(std::move(first)), expected);
  }
}

TEST_F(Meet, TwoNodesWithOneRankAreRefused) {
  std::array all = {start_node_0(3), join(port_.rendezvous(3, 1)), join(port_.rendezvous(3, 1))};
  for (Joining& one : all) EXPECT_THAT(error_of(std::move(one)), HasSubstr("both have --node-rank 1"));
}

TEST_F(Meet, ARankOutOfRangeOrAnotherVersionIsRefused) {
  EXPECT_EQ(error_of(join(port_.rendezvous(2, 2))), "--node-rank must be 0 to 1 with --nnodes 2, not 2");

  Joining first = start_node_0(2);
  EXPECT_THAT(answer(say_hello(2, 7)), HasSubstr("has --node-rank 7, and node 0 expects 1 to 1"));
  EXPECT_THAT(error_of(std::move(first)), HasSubstr("has --node-rank 7"));

  first = start_node_0(2);
  EXPECT_THAT(answer(say_hello(2, 1, 99)), HasSubstr("version is 1 on node 0 and 99 on the node at"));
  EXPECT_THAT(error_of(std::move(first)), HasSubstr("version is 1 on node 0 and 99"));
}

TEST_F(Meet, ATimeOutNamesTheMissingNodes) {
  Rendezvous hasty = port_.rendezvous(5, 2);
  hasty.meeting_timeout = 100ms;
  EXPECT_THAT(error_of(join(hasty)),
              testing::MatchesRegex(R"(node 0 did not come to .* within 0.1 s \(Connection refused\))"));

  // One node gives up before node 0 does, and one after.
  Joining patient = join(port_.rendezvous(5, 1));
  Rendezvous host = logged(5, 0);
  host.meeting_timeout = 3s;
  Joining first = join(host);
  log_.await("for nodes 2 to 4");
  EXPECT_THAT(error_of(join(hasty)), HasSubstr("nodes 3 to 4 did not come"));
  EXPECT_THAT(error_of(std::move(first)), HasSubstr("nodes 2 to 4 did not come"));
  EXPECT_THAT(error_of(std::move(patient)), HasSubstr("nodes 2 to 4 did not come"));
}

TEST_F(Meet, ANameThatHidesLoopbackIsPointedOut) {
  Rendezvous host = logged(2, 0);
  host.address = "127.1";  // needs no name service
  host.meeting_timeout = 10ms;
  EXPECT_THAT(error_of(join(host)),
              testing::MatchesRegex("node 1 did not come to 127.0.0.1:.*; only this machine can reach .*"));
  EXPECT_THAT(log_.next(), HasSubstr("127.1 resolves to 127.0.0.1:"));
}

TEST_F(Meet, APortThatSomethingElseHasIsNamed) {
  const Descriptor other = listen_at(address());
  EXPECT_THAT(error_of(join(port_.rendezvous(2, 0))), HasSubstr("Address already in use"));

  Joining second = join(port_.rendezvous(2, 1));
  pollfd entry{other.get(), POLLIN};
  poll_until({&entry, 1}, now() + kPatience);
  Address caller;
  const Descriptor socket = accept_from(other, caller);
  const std::string_view reply = "HTTP/1.1 400 Bad Request\r\n\r\n";
  send(socket.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
  EXPECT_THAT(error_of(std::move(second)), HasSubstr("is no node 0"));
}

TEST_F(Meet, TheUsersChoiceOfInterfacesIsChecked) {
  const Variable interfaces("GLOO_SOCKET_IFNAME", "lo,nonesuch0");
  EXPECT_THAT(error_of(join(port_.rendezvous(1, 0))), HasSubstr("GLOO_SOCKET_IFNAME names 'nonesuch0'"));
}

TEST_F(Meet, TheUsersChoiceOfDevicesHolds) {
  const Variable transports("UCX_TLS", "tcp");
  const Variable devices("UCX_NET_DEVICES", "nonesuch0");
  EXPECT_THAT(error_of(join(port_.rendezvous(1, 0))), HasSubstr("nonesuch0"));
}

}  // namespace
}  // namespace baleen
