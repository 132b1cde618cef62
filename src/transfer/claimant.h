#pragma once

#include <map>
#include <optional>

#include "transfer/station.h"

namespace baleen::transfer {

// Holds one node's claims to prompts on other servers. A claim is made at every node of its server, as only
// the one that has the request knows of it, and it keeps the lease for as long as the connection lives.
//
// Every function may be called from any thread, and returns at once.
class Claimant {
 public:
  // Each is called once at most, and `ready` never after `failed`.
  struct Listener {
    std::function<void(const Manifest&)> ready;
    std::function<void(const std::string& why)> failed;
  };

  // A claim fails if it is not released within `longest_hold` of being ready.
  explicit Claimant(const Site& site, std::optional<Seconds> longest_hold = {});

  // It fails if the request does not reach that server within the site's lease.
  void claim(RequestId id, KvClaim claim, Listener listener);
  // Ends every claim, failed or not, and with it the lease.
  void release(RequestId id, bool taken);

 private:
  using Address = std::pair<std::string, int>;

  struct Pending {
    Address address;
    HandOffKey key;
    Listener listener;
    std::optional<Peer> holder;  // the node that has the request
    bool failed = false;
  };

  void hear(Peer peer, Word word, ByteReader& message);
  void lose(Peer peer, const std::string& why);
  void meet(const Address& address, Peer peer);
  static void give_up(Pending& pending, const std::string& why);

  const Seconds lease_;
  const std::optional<Seconds> longest_hold_;
  std::map<Peer, Address> peers_;
  std::map<RequestId, Pending> claims_;
  Station station_;
};

}  // namespace baleen::transfer
