#pragma once

// Where a port is called, and how a caller finds that.

#include <list>

#include "comm/port.h"
#include "comm/tcp_call.h"

namespace baleen::ports {

struct Destination {
  std::vector<Address> addresses;  // of which any may answer
  uint64_t name = 0;               // of the port that is meant, or 0 for whichever is there
  uint64_t key = 0;
};

// Both throw Error, and neither waits.
Destination destination_of(const std::string& host, int port);
Destination destination_of(const Port::Card& card);

// A port's listener, with the callers that have yet to introduce themselves. It speaks first, with the port's
// name, so that a caller says nothing to a stranger.
class Door {
 public:
  struct Visitor {
    TcpCall call;
    Frame introduction;
  };

  // Throws Error.
  explicit Door(const PortOptions& options);

  const Address& address() const { return address_; }
  const Port::Card& card() const { return card_; }
  bool is_public() const { return public_; }
  bool opens_to(uint64_t key) const { return public_ || key == key_; }

  // Adds what to wait for, and brings `until` forward if there is a deadline.
  void watch(std::vector<pollfd>& entries, Instant& until) const;
  std::vector<Visitor> attend();
  // Keeps a call for a moment, until the other end has read all that was posted.
  void see_off(TcpCall call);

 private:
  struct Waiting {
    TcpCall call;
    Instant deadline;
  };

  void take_calls();

  bool public_;
  Seconds patience_;
  std::string secret_;
  uint64_t name_ = random_key();
  uint64_t key_ = random_key();  // only on the card
  Descriptor listener_;
  Address address_;
  Port::Card card_;
  Instant shut_until_;
  std::list<Waiting> strangers_;
  std::list<Waiting> leavers_;
};

}  // namespace baleen::ports
