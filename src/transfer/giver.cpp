#include "transfer/giver.h"

#include <algorithm>
#include <random>

namespace baleen::transfer {

Giver::Giver(const Site& site, KvStore& store, Inspector inspector)
    : store_(store),
      inspector_(std::move(inspector)),
      lease_(site.lease),
      memory_(site.port.memory),
      next_serial_(uint64_t{std::random_device()()} << 32),
      station_(site,
               {.hear = std::bind_front(&Giver::hear, this), .lost = std::bind_front(&Giver::lose, this)}) {}

void Giver::start(std::vector<Port::Card> others) {
  others_ = std::move(others);
  station_.start();
}

void Giver::announce(RequestId id, HandOffKey key, Ended ended) {
  station_.post([this, id, key, ended = std::move(ended)] {
    if (!offers_.try_emplace(key, Offered{id, next_serial_++, ended}).second)
      return ended(Ending::kFailed, fmt::format("another request is using room {}", key.room));
    ended_.erase(key);
    while (auto early = early_claims_.extract(key)) claim(early.mapped(), key);
  });
}

void Giver::offer(RequestId id, HandOffKey key, Goods goods) {
  station_.post([this, id, key, goods = std::move(goods)]() mutable {
    const auto offer = find(id, key);
    if (offer == offers_.end()) return;
    offer->second.goods = std::move(goods);
    if (offer->second.claimer) return tell_claimer(offer);
    const auto expire = [this, id, key] {
      if (const auto late = find(id, key); late != offers_.end() && !late->second.claimer)
        end(late, Ending::kExpired, fmt::format("the KV was not claimed within {:g} s", lease_.count()));
    };
    station_.post(expire, lease_);
  });
}

void Giver::withdraw(RequestId id, HandOffKey key) {
  station_.post([this, id, key] {
    if (const auto offer = find(id, key); offer != offers_.end())
      end(offer, Ending::kFailed, "the request was cancelled, or failed, before its KV was taken");
  });
}

void Giver::close(const std::string& why) {
  station_.post([this, why] {
    closed_ = why;
    while (!offers_.empty()) end(offers_.begin(), Ending::kFailed, why);
    for (const auto& [key, claimer] : std::exchange(early_claims_, {})) claim(claimer, key);
  });
}

Giver::Offers::iterator Giver::find(RequestId id, HandOffKey key) {
  const auto offer = offers_.find(key);
  return offer != offers_.end() && offer->second.id == id ? offer : offers_.end();
}

void Giver::end(Offers::iterator offer, Ending ending, const std::string& why) {
  const auto entry = offers_.extract(offer);
  const Offered& offered = entry.mapped();
  if (offered.claimer) {
    station_.tell(offered.claimer->first, Word::kGone, offered.claimer->second, why);
  } else if (ending != Ending::kTaken) {
    ended_[entry.key()] = {offered.serial, why};
    const auto forget = [this, key = entry.key(), serial = offered.serial] {
      if (const auto old = ended_.find(key); old != ended_.end() && old->second.first == serial)
        ended_.erase(old);
    };
    station_.post(forget, std::max<Seconds>(lease_, std::chrono::minutes(1)));
  }
  offered.ended(ending, why);
}

void Giver::hear(Peer peer, Word word, ByteReader& message) {
  if (word == Word::kHello) return station_.tell(peer, Word::kRoster, others_);
  const auto number = message.read<uint64_t>();
  if (word == Word::kAsk) {
    asks_.push_back({peer, number, message.read<Lease>(), message.read<Parcel>()});
    return station_.post([this] { serve_next(); });
  }
  const auto key = message.read<HandOffKey>();
  if (word == Word::kClaim) return claim({peer, number}, key);
  require(word == Word::kRelease, "a message is of no kind that a prefill server takes");
  release({peer, number}, key, message.read<bool>());
}

void Giver::claim(const Claimer& claimer, HandOffKey key) {
  const auto& [peer, number] = claimer;
  if (closed_) return station_.tell(peer, Word::kGone, number, *closed_);
  if (const auto old = ended_.find(key); old != ended_.end())
    return station_.tell(peer, Word::kGone, number, old->second.second);
  const auto offer = offers_.find(key);
  if (offer == offers_.end()) {
    early_claims_.emplace(key, claimer);
  } else if (offer->second.claimer) {
    station_.tell(peer, Word::kGone, number, fmt::format("room {} has been claimed already", key.room));
  } else {
    offer->second.claimer = claimer;
    tell_claimer(offer);
  }
}

void Giver::tell_claimer(Offers::iterator offer) {
  const Offered& offered = offer->second;
  const auto [peer, number] = *offered.claimer;
  if (!offered.goods) return station_.tell(peer, Word::kKnown, number);
  ByteWriter message;
  const Source source{port().card(), {offer->first, offered.serial}, store_.slices(offered.goods->group)};
  Manifest{source, offered.goods->papers}.write(message.write(Word::kReady, number));
  station_.tell(peer, std::move(message));
}

void Giver::release(const Claimer& claimer, HandOffKey key, bool taken) {
  const auto [first, last] = early_claims_.equal_range(key);
  const auto early = std::find_if(first, last, [&](const auto& each) { return each.second == claimer; });
  if (early != last) early_claims_.erase(early);

  const auto offer = offers_.find(key);
  if (offer == offers_.end() || offer->second.claimer != claimer) return;
  if (!taken || !offer->second.goods)
    return end(offer, Ending::kFailed, "the decode server gave up its claim to the KV");
  offer->second.claimer.reset();
  end(offer, Ending::kTaken, {});
}

void Giver::lose(Peer peer, const std::string& why) {
  std::erase_if(early_claims_, [&](const auto& early) { return early.second.first == peer; });
  std::erase_if(asks_, [&](const Ask& ask) { return ask.peer == peer; });
  for (auto next = offers_.begin(); next != offers_.end();) {
    const auto offer = next++;
    if (offer->second.claimer && offer->second.claimer->first == peer)
      end(offer, Ending::kFailed, "the decode server that claimed the KV was lost: " + why);
  }
}

// One parcel at a time, so that other messages get their turn.
void Giver::serve_next() {
  const auto slot = static_cast<int>(std::ranges::find(slots_, std::optional<Peer>()) - slots_.begin());
  const auto next = std::ranges::find_if(
      asks_, [&](const Ask& ask) { return std::ranges::count(slots_, ask.peer) < kSlotsPerPeer; });
  if (slot == kSlots || next == asks_.end()) return;
  const Ask ask = *next;
  asks_.erase(next);
  ship(ask, slot);
  if (!asks_.empty()) station_.post([this] { serve_next(); });
}

void Giver::ship(const Ask& ask, int slot) {
  const auto refuse = [&](std::string_view why) { station_.tell(ask.peer, Word::kRefused, ask.ticket, why); };
  const auto offer = offers_.find(ask.lease.key);
  if (offer == offers_.end() || offer->second.serial != ask.lease.serial || !offer->second.goods)
    return refuse("its lease has ended");
  const Goods& goods = *offer->second.goods;
  if (!store_.format().holds(ask.parcel, goods.pages)) return refuse("the prompt has no such pages");
  const size_t slot_bytes = memory_.size() / kSlots;
  const size_t bytes = store_.format().bytes_of(ask.parcel, store_.slices(goods.group));
  if (bytes > slot_bytes) return refuse("the parcel is too large");

  const std::span load = memory_.subspan(slot * slot_bytes, bytes);
  store_.pack(goods.group, ask.parcel, goods.pages, load.data());
  slots_[slot] = ask.peer;
  station_.ship(ask.peer, ask.ticket, {load, station_.seal_of(ask.lease, ask.parcel)}, inspector_,
                [this, slot] {
                  slots_[slot].reset();
                  serve_next();
                });
}

}  // namespace baleen::transfer
