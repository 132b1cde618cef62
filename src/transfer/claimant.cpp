#include "transfer/claimant.h"

namespace baleen::transfer {

Claimant::Claimant(const Site& site, std::optional<Seconds> longest_hold)
    : lease_(site.lease),
      longest_hold_(longest_hold),
      station_(site, {.hear = std::bind_front(&Claimant::hear, this),
                      .lost = std::bind_front(&Claimant::lose, this)}) {
  station_.start();
}

void Claimant::claim(RequestId id, KvClaim claim, Listener listener) {
  const auto expire = [this, id] {
    if (const auto late = claims_.find(id); late != claims_.end() && !late->second.holder) {
      give_up(late->second, fmt::format("it got no request for room {} within {:g} s", late->second.key.room,
                                        lease_.count()));
    }
  };
  station_.post([this, id, expire, claim = std::move(claim), listener = std::move(listener)] {
    const Address address{claim.host, claim.port};
    claims_[id] = {address, claim.key, listener};
    station_.post(expire, lease_);
    bool connected = false;
    for (const auto& [peer, own] : peers_) {
      if (own != address) continue;
      station_.tell(peer, Word::kClaim, id, claim.key);
      connected = true;
    }
    if (connected) return;
    const Peer first = station_.port().call(claim.host, claim.port);
    station_.tell(first, Word::kHello);
    meet(address, first);
  });
}

void Claimant::meet(const Address& address, Peer peer) {
  peers_[peer] = address;
  for (const auto& [id, pending] : claims_) {
    if (pending.address == address && !pending.holder && !pending.failed)
      station_.tell(peer, Word::kClaim, id, pending.key);
  }
}

void Claimant::release(RequestId id, bool taken) {
  station_.post([this, id, taken] {
    const auto entry = claims_.extract(id);
    if (!entry) return;
    const Pending& pending = entry.mapped();
    for (const auto& [peer, address] : peers_) {
      if (address == pending.address)
        station_.tell(peer, Word::kRelease, id, pending.key, taken && peer == pending.holder);
    }
  });
}

void Claimant::hear(Peer peer, Word word, ByteReader& message) {
  const auto known = peers_.find(peer);
  if (known == peers_.end()) return;
  if (word == Word::kRoster) {
    for (const Port::Card& card : message.read<std::vector<Port::Card>>())
      meet(known->second, station_.port().call(card));
    return;
  }

  const auto found = claims_.find(message.read<RequestId>());
  if (found == claims_.end()) return;
  Pending& pending = found->second;
  if (pending.failed || pending.holder.value_or(peer) != peer) return;
  if (word == Word::kGone) return give_up(pending, message.read<std::string>());
  pending.holder = peer;
  if (word == Word::kKnown) return;
  require(word == Word::kReady, "a message is of no kind that a decode server takes");
  Manifest manifest;
  manifest.read(message);
  pending.listener.ready(manifest);
  const auto expire = [this, id = found->first] {
    if (const auto late = claims_.find(id); late != claims_.end())
      give_up(late->second,
              fmt::format("there was no room for it here within {:g} s", longest_hold_->count()));
  };
  if (longest_hold_) station_.post(expire, *longest_hold_);
}

// A server that has lost a node is going down as a whole.
void Claimant::lose(Peer peer, const std::string& why) {
  const auto entry = peers_.extract(peer);
  if (!entry) return;
  std::erase_if(peers_, [&](const auto& other) {
    if (other.second == entry.mapped()) station_.port().hang_up(other.first, why);
    return other.second == entry.mapped();
  });
  for (auto& [id, pending] : claims_) {
    if (pending.address == entry.mapped()) give_up(pending, why);
  }
}

void Claimant::give_up(Pending& pending, const std::string& why) {
  if (!std::exchange(pending.failed, true)) pending.listener.failed(why);
}

}  // namespace baleen::transfer
