#pragma once

// Connections between independent servers, which come and go. Unlike the nodes of a Network, losing one is
// ordinary. Each is a TCP stream for messages and a UCX worker of its own for loads, so it takes milliseconds
// to open and is worth keeping.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "comm/network.h"

namespace baleen {

// One connection. Numbers are never used twice.
enum class Peer : uint64_t {};

// Every function may be called from any thread, handlers included, and returns at once.
class Port {
 public:
  using Bytes = std::span<const std::byte>;
  using Card = std::vector<std::byte>;

  // What travels with a load.
  struct Label {
    uint64_t ticket = 0;
    uint64_t checksum = 0;
  };

  // Called one at a time, on the port's thread and under none of its locks. They must not wait or throw.
  struct Handlers {
    // Messages come whole and in order, with no particular alignment.
    std::function<void(Peer, Bytes message)> hear;
    // Where a load is to go, within the port's memory. It is dropped unless the answer has its size.
    std::function<std::span<std::byte>(Peer, Label, size_t bytes)> place;
    // The contents can be wrong if the sender gave up on the load just then, which the checksum is for.
    std::function<void(Peer, Label)> landed;
    // Once for each connection that fails, is refused, falls silent or is hung up by either side, and last of
    // all: nothing that was placed for it is written after this.
    std::function<void(Peer, const std::string& why)> lost;
  };

  // Calls no handler once it has returned, and touches the memory no more. Peers notice at once. It reports
  // no losses, and drops the `done` of loads that are under way.
  virtual ~Port() = default;

  virtual int number() const = 0;  // the TCP port for calls by host and port, or 0
  virtual Card card() const = 0;

  // Each opens a new connection, in the background. What is sent meanwhile waits for it. The callee learns of
  // it from its first message. The host is a numeric address or "localhost": no name is looked up.
  virtual Peer call(const std::string& host, int port) = 0;
  virtual Peer call(const Card& card) = 0;
  // The peer hears the messages that were sent before, and `why`.
  virtual void hang_up(Peer peer, const std::string& why) = 0;

  // Copies the message, of up to kMaxMessageBytes. What is sent to a lost peer is dropped. Like `ship`, it
  // throws Error only if its bytes are out of bounds.
  virtual void tell(Peer peer, Bytes message) = 0;
  // Sends a part of the port's memory without copying it, in no order with anything else. `done` is called
  // like a handler when the memory is free again, whether the load arrived or not, and in bounded time.
  virtual void ship(Peer peer, Label label, Bytes load, std::function<void()> done) = 0;
};

struct PortOptions {
  // Where it listens. UCX's TCP is kept to the interface that has this address, unless that is a wildcard or
  // the string is empty.
  std::string host = "127.0.0.1";
  // For calls by host and port: 0 takes any free port, and without one only cards reach it.
  std::optional<int> port;
  bool or_any_port = false;  // if that one is in use

  std::span<std::byte> memory;  // registered once, for all loads
  // A connection that has not opened, whose peer has been silent, or whose loads have stood still for this
  // long is lost.
  std::chrono::duration<double> silence_timeout{10};
  // Names and values that must be the same at both ends, whatever their builds. If they are not, the
  // connection is lost before any message is heard, with a cause that says which differ and how.
  std::vector<std::pair<std::string, std::string>> terms;
  std::string secret;  // that both ends must prove, unless it is empty
};

// Throws Error.
std::unique_ptr<Port> open_port(const PortOptions& options, Port::Handlers handlers);

}  // namespace baleen
