// Someone between the two ends of a call that has a secret.

#include <gmock/gmock.h>

#include "comm/tcp_call.h"

namespace baleen {
namespace {

using Bytes = std::string;

struct End {
  explicit End(Proof::End end, const std::string& secret = "a secret") {
    std::array<int, 2> pair{};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data());
    wire = Descriptor(pair[0]);
    call = std::make_unique<TcpCall>(Descriptor(pair[1]), 1024, secret, end);
  }

  Bytes said() const {
    Bytes bytes(4096, '\0');
    bytes.resize(std::max<ssize_t>(recv(wire.get(), bytes.data(), bytes.size(), 0), 0));
    return bytes;
  }
  bool takes(const Bytes& bytes) const {
    send(wire.get(), bytes.data(), bytes.size(), 0);
    return call->receive().has_value();
  }

  Descriptor wire;
  std::unique_ptr<TcpCall> call;
};

// Has passed on the proofs, and holds a message of the caller's.
struct Between {
  Between() {
    caller.call->send(FrameHead::Kind::kMessage, "room 7");
    for (int round = 0; round < 2; ++round) {
      const Bytes bytes = caller.said();
      EXPECT_EQ(bytes.find("room 7"), Bytes::npos);
      callee.takes(bytes);
      caller.takes(callee.said());
    }
    message = caller.said();
  }

  End caller{Proof::End::kCaller};
  End callee{Proof::End::kCallee};
  Bytes message;
};

TEST(Proof, AMessageIsTakenOnceAndOnlyByTheOtherEnd) {
  const Between call;
  EXPECT_FALSE(Between().callee.takes(call.message));
  EXPECT_FALSE(call.caller.takes(call.message));
  EXPECT_TRUE(call.callee.takes(call.message));
  EXPECT_FALSE(call.callee.takes(call.message));
  EXPECT_EQ(call.callee.call->state(), TcpCall::State::kUnproven);
}

TEST(Proof, NoByteOfAMessageCanBeChanged) {
  for (size_t byte = 0; byte < Between().message.size(); ++byte) {
    Between call;
    call.message[byte] ^= 1;
    EXPECT_FALSE(call.callee.takes(call.message)) << byte;
  }
}

TEST(Proof, AStrangerWhoCallsHearsOnlyAChallenge) {
  const End stranger(Proof::End::kCaller, "a guess");
  const End callee(Proof::End::kCallee);
  callee.call->send(FrameHead::Kind::kGreeting, "room 7");
  stranger.takes(callee.said());
  callee.takes(stranger.said());
  EXPECT_EQ(callee.call->state(), TcpCall::State::kUnproven);
  EXPECT_EQ(callee.said().size(), sizeof(FrameHead) + sizeof(uint64_t) + kNoProof.size());
}

}  // namespace
}  // namespace baleen
