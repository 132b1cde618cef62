#pragma once

// The loads of one connection between ports. It has a UCX worker to itself, for two reasons. Destroying a
// worker is the one sure way to end all that UCX is doing for a peer. And a worker has a single queue in
// shared memory, which a sender that dies or freezes in the middle of a write blocks for all the others.

#include <list>

#include "comm/port.h"
#include "comm/ucx.h"

namespace baleen::ports {

// UCX and the registered memory, which all of a port's connections share.
class Depot {
 public:
  Depot(const Address& address, std::span<std::byte> memory);
  Depot(const Depot&) = delete;
  Depot& operator=(const Depot&) = delete;
  ~Depot();

  ucp_context_h context() const { return context_.get(); }
  bool holds(Port::Bytes part) const;
  // For an operation on a part of the memory.
  ucp_request_param_t parameters() const;

 private:
  UcxContext context_;
  std::span<std::byte> memory_;
  ucp_mem_h registration_ = nullptr;
};

struct Load {
  Port::Label label;
  Port::Bytes bytes;
  std::function<void()> done;
};

// For one thread. Handlers are called only from progress().
class Freight {
 public:
  Freight(const Depot& depot, Peer peer, const Port::Handlers& handlers);
  Freight(const Freight&) = delete;
  Freight& operator=(const Freight&) = delete;
  ~Freight() { close(); }

  std::vector<std::byte> address() const { return address_of(worker_.get()); }
  // Comes before the rest. Throws Error.
  void connect(Port::Bytes address);

  void ship(Load load);
  // Returns whether anything happened.
  bool progress();
  // Returns whether events() will become readable when there is more to do.
  bool arm() { return ucp_worker_arm(worker_.get()) == UCS_OK; }
  int events() const { return events_; }

  ucs_status_t status() const { return status_; }  // the first failure
  // Since when loads have been under way with none finishing.
  std::optional<Instant> waiting_since() const;

  // After this no memory is written for the peer. Returns the loads whose `done` has not been called.
  std::vector<Load> close();

 private:
  // UCX may be reading the label, so it stays where it is.
  struct Trip {
    Load load;  // an arrival has only the label
    void* request = nullptr;
    ucs_status_t status = UCS_OK;
  };

  ucs_status_t receive(Port::Bytes head, void* data, size_t bytes, bool only_announced);
  Trip& begin(std::list<Trip>& trips, Load load);
  static void follow(Trip& trip, ucs_status_ptr_t outcome);
  // Takes out those that have ended well.
  std::list<Trip> finished(std::list<Trip>& trips);
  void note(ucs_status_t status);

  const Depot& depot_;
  Peer peer_;
  const Port::Handlers& handlers_;
  std::list<Trip> departures_;
  std::list<Trip> arrivals_;
  UcxWorker worker_;
  int events_;
  ucp_ep_h endpoint_ = nullptr;
  ucs_status_t status_ = UCS_OK;
  Instant last_moved_;
};

}  // namespace baleen::ports
