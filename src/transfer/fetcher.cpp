#include "transfer/fetcher.h"

#include <algorithm>

namespace baleen::transfer {

Fetcher::Fetcher(const Site& site, KvStore& store)
    : store_(store),
      patience_(site.lease),
      memory_(site.port.memory.data()),
      slot_bytes_(site.port.memory.size() / kMemorySlots),
      station_(site, {.hear = std::bind_front(&Fetcher::hear, this),
                      .lost = std::bind_front(&Fetcher::lose, this),
                      .place = std::bind_front(&Fetcher::place, this),
                      .landed = std::bind_front(&Fetcher::land, this)}) {
  station_.start();
}

void Fetcher::fetch(RequestId id, Haul haul, Done done) {
  station_.post([this, id, haul = std::move(haul), done = std::move(done)] {
    std::vector<Parcel> parcels =
        store_.format().cut(haul.pages, haul.first_page, haul.source.slices, slot_bytes_);
    if (parcels.empty()) return done({}, 0);
    jobs_.push_back({id, haul, done, connect(haul.source.card), std::move(parcels)});
    ask();
  });
}

void Fetcher::abort(RequestId id) {
  station_.post([this, id] { finish(id, "the transfer was called off"); });
}

void Fetcher::finish(RequestId id, const std::string& error) {
  const auto job = std::ranges::find(jobs_, id, &Job::id);
  if (job == jobs_.end()) return;
  job->done(error, job->bytes);
  jobs_.erase(job);
}

Peer Fetcher::connect(const Port::Card& card) {
  for (const auto& [peer, connection] : connections_) {
    if (connection.card == card) return peer;
  }
  return connections_.emplace(station_.port().call(card), Connection{card}).first->first;
}

void Fetcher::ask() {
  for (Job& job : jobs_) {
    while (job.asked < job.parcels.size() &&
           std::ranges::count(slots_, job.peer, &Slot::peer) < kSlotsPerPeer) {
      const int index = find_slot(std::nullopt, 0);
      if (index == kSlots) return;
      const Parcel& parcel = job.parcels[job.asked++];
      const Source& source = job.haul.source;
      const Station::Load load{{memory_of(index), store_.format().bytes_of(parcel, source.slices)},
                               station_.seal_of(source.lease, parcel)};
      fill_slot(index, {job.peer, ++tickets_, job.id, parcel, load});
      station_.tell(job.peer, Word::kAsk, tickets_, source.lease, parcel);
      watch(job.peer);
    }
  }
}

// The port notices a server that has frozen. This notices one that only its copies hold up.
void Fetcher::watch(Peer peer) {
  Connection& connection = connections_.at(peer);
  if (connection.watched || std::ranges::count(slots_, peer, &Slot::peer) == 0) return;
  connection.watched = true;
  const auto look = [this, peer, answers = connection.answers] {
    const auto found = connections_.find(peer);
    if (found == connections_.end()) return;
    if (found->second.answers == answers)
      return station_.port().hang_up(peer, fmt::format("no KV has come for {:g} s", patience_.count()));
    found->second.watched = false;
    watch(peer);
  };
  station_.post(look, patience_);
}

int Fetcher::find_slot(std::optional<Peer> peer, uint64_t ticket) const {
  const auto matches = [&](const Slot& slot) { return slot.ticket == ticket && slot.peer == peer; };
  return static_cast<int>(std::ranges::find_if(slots_, matches) - slots_.begin());
}

void Fetcher::fill_slot(int index, const Slot& slot) {
  const std::lock_guard lock(mutex_);
  slots_[index] = slot;
}

Station::Load Fetcher::place(Peer peer, uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  const int index = find_slot(peer, ticket);
  return index == kSlots ? Station::Load() : slots_[index].load;
}

void Fetcher::land(Peer peer, uint64_t ticket, bool whole) {
  const int index = find_slot(peer, ticket);
  if (index == kSlots) return;
  ++connections_.at(peer).answers;
  const Slot slot = slots_[index];
  if (const auto job = std::ranges::find(jobs_, slot.id, &Job::id); job != jobs_.end()) {
    const Haul& haul = job->haul;
    if (!whole) {
      finish(slot.id, fmt::format("a parcel of layer {} was damaged on its way", slot.parcel.layers.first));
    } else {
      store_.unpack(haul.group, slot.parcel, haul.pages, haul.source.slices, memory_of(index),
                    memory_of(kSlots));
      job->bytes += std::ssize(slot.load.bytes);
      if (++job->landed == job->parcels.size()) finish(slot.id, {});
    }
  }
  fill_slot(index, {});
  ask();
}

void Fetcher::hear(Peer peer, Word word, ByteReader& message) {
  require(word == Word::kRefused, "a message is of no kind that a decode server takes");
  const int index = find_slot(peer, message.read<uint64_t>());
  if (index == kSlots) return;
  ++connections_.at(peer).answers;
  finish(slots_[index].id, message.read<std::string>());
  fill_slot(index, {});
  ask();
}

void Fetcher::lose(Peer peer, const std::string& why) {
  connections_.erase(peer);
  for (int index = 0; index < kSlots; ++index) {
    if (slots_[index].peer == peer) fill_slot(index, {});
  }
  jobs_.remove_if([&](const Job& job) {
    if (job.peer == peer) job.done(why, job.bytes);
    return job.peer == peer;
  });
  ask();
}

}  // namespace baleen::transfer
