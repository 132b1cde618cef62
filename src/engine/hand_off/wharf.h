#pragma once

#include <memory>
#include <optional>

#include "engine/gathering.h"
#include "engine/switchboard.h"
#include "transfer/claimant.h"
#include "transfer/fetcher.h"
#include "transfer/giver.h"

namespace baleen {

// One node's end of the hand-offs with other servers: its ports, its staging and the threads that copy. What
// becomes of a request goes to its group's leader as mail. Any thread may call it, and only `open` waits.
class Wharf {
 public:
  // Adds a rank's part of the staging. Throws Error if the layout cannot give its cache.
  static void add_to(Footprint& footprint, const Share& share, const StepPlan& plan);

  // Throws Error if it cannot listen.
  Wharf(const Node& node, const Share& first_share, const StepPlan& plan, Switchboard& switchboard,
        const FailureHandler& failed);

  // Every rank calls this once it has a pool.
  void attach(Backend& backend, const Share& share, std::span<const PagedCache> caches);
  // Empty if the node offers nothing.
  Port::Card card() const { return giver_ ? giver_->port().card() : Port::Card(); }
  int port() const { return giver_ ? giver_->port().number() : 0; }
  // With the cards of the server's other nodes.
  void open(std::vector<Port::Card> others);
  // The engine has failed, so no other server should wait for it.
  void close(const std::string& why);

  // These are for a group whose leader is in this node. See Giver, Claimant and Fetcher.
  void announce(int group, RequestId id, HandOffKey key);
  void offer(RequestId id, HandOffKey key, transfer::Giver::Goods goods) {
    giver_->offer(id, key, std::move(goods));
  }
  void withdraw(RequestId id, HandOffKey key) { giver_->withdraw(id, key); }
  void claim(int group, RequestId id, const KvClaim& claim);
  void release(RequestId id, bool taken) { claimant_->release(id, taken); }
  // Each of the group's nodes fetches for itself. Returns how many those are.
  int fetch(RequestId id, const transfer::Haul& haul);
  void abort(int group, RequestId id);

 private:
  enum class Kind : uint8_t { kFetch, kAbort };

  int send_to_members(int group, const ByteWriter& message);
  void fetch_here(RequestId id, transfer::Haul haul);
  void hear(int from, ByteReader& message);
  void tell(int group, HandOffEvent event);

  const Layout layout_;
  Switchboard& switchboard_;
  Buffer staging_;
  std::optional<transfer::KvStore> given_;
  std::optional<transfer::KvStore> taken_;
  std::optional<transfer::Giver> giver_;
  std::optional<transfer::Claimant> claimant_;
  std::optional<transfer::Fetcher> fetcher_;
  Channel channel_;
};

}  // namespace baleen
