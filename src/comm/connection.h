#pragma once

// One connection between ports. The callee greets; the caller introduces itself, with its terms and the
// address of its freight; the callee does the same. From then on they are equals, and a refusal ends it at
// any time.

#include "comm/door.h"
#include "comm/freight.h"
#include "comm/terms.h"

namespace baleen::ports {

// What a port's connections share.
struct Harbour {
  PortOptions options;
  Port::Handlers handlers;
  Door door{options};
  Depot depot{door.address(), options.memory};
};

// For the port's thread. Nothing here throws: a fault gives it a cause, and the port then ends it.
class Connection {
 public:
  Connection(Harbour& harbour, Peer peer) : harbour_(harbour), peer_(peer) {}

  void dial(const std::function<Destination()>& find);
  // Returns false for a caller that is no port, or has not the key.
  bool answer(Door::Visitor visitor);

  void tell(std::vector<std::byte> message);
  void ship(Load load);
  void hang_up(const std::string& why);

  // Adds what to wait for, and brings `until` forward to the next deadline.
  void watch(std::vector<pollfd>& entries, Instant& until) const;
  // Returns whether anything will wake the thread when loads can move.
  bool arm();
  bool has_loads() const { return open_ && !broken_since_ && freight_->waiting_since(); }
  // Returns whether anything happened.
  bool progress();

  // Set once it is over.
  const std::optional<std::string>& cause() const { return cause_; }
  // Tells the peer, and closes. Returns the loads whose `done` has not been called.
  std::vector<Load> end();

 private:
  struct Introduction {
    uint64_t key = 0;
    Seconds silence_timeout{};
    TermList terms;
    std::vector<std::byte> address;
  };

  template <class Step>
  void attempt(const Step& step);
  void await_greeting();
  void introduce();
  static Introduction read_introduction(const Frame& frame);
  void check_terms(const TermList& theirs) const;
  void open(const Introduction& theirs);
  bool read();
  void take(const Frame& frame);
  void judge() const;

  Harbour& harbour_;
  Peer peer_;
  Instant began_ = now();
  Destination destination_;
  std::list<TcpCall> dials_;  // until one of them is greeted
  std::optional<TcpCall> call_;
  std::optional<Freight> freight_;
  bool open_ = false;

  // Until it is open.
  std::vector<std::vector<std::byte>> messages_;
  std::vector<Load> loads_;

  Seconds beat_{};
  Instant next_beat_;
  std::optional<Instant> broken_since_;  // of the freight
  std::optional<std::string> cause_;
  std::string last_words_;
};

}  // namespace baleen::ports
