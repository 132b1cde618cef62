#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "comm/proof.h"
#include "comm/socket.h"

namespace baleen {

// What begins everything said over TCP. It and a refusal stay the same in every version, so that nodes which
// differ can still tell each other so.
struct FrameHead {
  enum class Kind : uint32_t {
    kRefusal,
    // At a meeting.
    kHello,
    kWaiting,
    kWelcome,
    // Between ports.
    kGreeting,
    kIntroduction,
    kMessage,
    kHeartbeat,
    // Before all others, where there is a secret.
    kChallenge,
    kProof,
  };
  static constexpr std::array<char, 6> kMagic = {'b', 'a', 'l', 'e', 'e', 'n'};
  static constexpr uint16_t kVersion = 1;

  std::array<char, 6> magic = kMagic;
  uint16_t version = kVersion;
  Kind kind = Kind::kRefusal;
  uint32_t bytes = 0;
};

struct Frame {
  FrameHead head;
  std::vector<std::byte> body;
};

// Anyone can call, so what a stranger can make this process hold is bounded.
inline constexpr size_t kMaxHelloBytes = 256 * size_t{1024};
inline constexpr size_t kMaxStrangers = 64;

inline constexpr std::string_view kNoProof = "it does not share this process's BALEEN_CLUSTER_SECRET";

// A TCP connection, as frames. A failure to send shows when it is next read. With a secret, nothing is sent
// or heard until the other end has proved it, which happens while the call is read.
class TcpCall {
 public:
  using Bytes = std::span<const std::byte>;
  enum class State : uint8_t { kOpen, kClosed, kForeign, kUnproven };

  // A frame with a body over `max_bytes` makes it foreign.
  TcpCall(Descriptor socket, size_t max_bytes, const std::string& secret, Proof::End end);

  State state() const { return state_; }
  int error() const { return error_; }  // the system's number for what closed it, or 0
  Instant last_heard() const { return last_heard_; }
  size_t unsent_bytes() const { return output_.size() - sent_; }
  pollfd entry() const;

  void allow(size_t max_bytes) { max_bytes_ = max_bytes; }
  Descriptor release() { return std::move(socket_); }

  // Waits, for a few seconds at most, until the system has taken the frame.
  void send(FrameHead::Kind kind, Bytes body);
  void send(FrameHead::Kind kind, const std::string& text);
  // Never waits: what the system does not take is kept for flush().
  void post(FrameHead::Kind kind, Bytes body = {});
  void flush();

  // The next frame, if all of it has come.
  std::optional<Frame> receive();

 private:
  void write(FrameHead::Kind kind, Bytes body, bool tagged);
  std::optional<Frame> read();
  bool hear_proof(const Frame& frame);
  void disbelieve();
  bool fill(size_t bytes);
  void give_up();

  Descriptor socket_;
  size_t max_bytes_;
  std::optional<Proof> proof_;
  bool proven_ = false;
  std::vector<Frame> held_;  // until then
  State state_ = State::kOpen;
  int error_ = 0;
  Instant last_heard_ = now();
  std::vector<std::byte> input_;
  std::vector<std::byte> output_;
  size_t sent_ = 0;  // of output_
};

// From the system's entropy.
uint64_t random_key();

}  // namespace baleen
