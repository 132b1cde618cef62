#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>

#include "transfer/kv_store.h"
#include "transfer/station.h"

namespace baleen::transfer {

// Lends prompts' pages to other servers, for one node. It only answers: KV leaves when it is asked for.
//
// A lease ends when its claimant releases it or is lost, when it is withdrawn, or when its KV has been ready
// and unclaimed for the site's time. Every function may be called from any thread, and returns at once.
class Giver {
 public:
  enum class Ending : uint8_t { kTaken, kExpired, kFailed };
  // Called once for each announcement. Its pages are not read after that.
  using Ended = std::function<void(Ending, const std::string& why)>;

  struct Goods {
    int group = 0;
    PoolPages pages;
    std::vector<std::byte> papers;
  };

  // The site's memory is kSlots slots. The store must outlive this.
  Giver(const Site& site, KvStore& store, Inspector inspector = {});

  const Port& port() const { return station_.port(); }
  // A claimant that calls this node is sent on to the others.
  void start(std::vector<Port::Card> others);

  // A request has arrived, whose KV is then offered when it is ready.
  void announce(RequestId id, HandOffKey key, Ended ended);
  void offer(RequestId id, HandOffKey key, Goods goods);
  void withdraw(RequestId id, HandOffKey key);
  // Ends every lease, and refuses all claims from now on.
  void close(const std::string& why);

 private:
  using Claimer = std::pair<Peer, uint64_t>;

  struct Offered {
    RequestId id;
    uint64_t serial;
    Ended ended;
    std::optional<Goods> goods;
    std::optional<Claimer> claimer;
  };
  using Offers = std::map<HandOffKey, Offered>;

  struct Ask {
    Peer peer;
    uint64_t ticket;
    Lease lease;
    Parcel parcel;
  };

  void hear(Peer peer, Word word, ByteReader& message);
  void lose(Peer peer, const std::string& why);
  void claim(const Claimer& claimer, HandOffKey key);
  void release(const Claimer& claimer, HandOffKey key, bool taken);
  void tell_claimer(Offers::iterator offer);
  Offers::iterator find(RequestId id, HandOffKey key);
  void end(Offers::iterator offer, Ending ending, const std::string& why);
  void serve_next();
  void ship(const Ask& ask, int slot);

  KvStore& store_;
  const Inspector inspector_;
  const Seconds lease_;
  const std::span<std::byte> memory_;
  std::vector<Port::Card> others_;

  uint64_t next_serial_;
  std::optional<std::string> closed_;  // why
  Offers offers_;
  // Whose requests have yet to come, or are on another node.
  std::multimap<HandOffKey, Claimer> early_claims_;
  // Why leases that nobody took have ended lately, so that a late claim need not wait to learn it.
  std::map<HandOffKey, std::pair<uint64_t, std::string>> ended_;
  std::deque<Ask> asks_;
  std::array<std::optional<Peer>, kSlots> slots_;  // whom each is being shipped to

  Station station_;
};

}  // namespace baleen::transfer
