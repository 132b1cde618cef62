#pragma once

#include <array>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "transfer/kv_store.h"
#include "transfer/station.h"

namespace baleen::transfer {

// What one node is to bring into its pools.
struct Haul {
  Source source;
  int group = 0;
  PoolPages pages;     // all of the prompt's
  int first_page = 0;  // those of the main pool before it are here already

  void write(ByteWriter& out) const { source.write(out.write(group, pages, first_page)); }
  void read(ByteReader& in) { source.read(in.read_into(group, pages, first_page)); }
};

// Brings KV from other servers into one node's pools, hauls in the order of their arrival. The network writes
// only to slots, and this copies a parcel on to its pages once its checksum has passed and if its haul is
// still wanted. So neither a damaged parcel nor a late one ever reaches a page.
//
// Every function may be called from any thread, and returns at once.
class Fetcher {
 public:
  static constexpr int kMemorySlots = kSlots + 1;

  // Called once for each haul, with no error if all of it is in place. Its pages are not written after that.
  using Done = std::function<void(const std::string& error, int64_t bytes)>;

  // The site's memory is kMemorySlots slots. The store must outlive this.
  Fetcher(const Site& site, KvStore& store);

  // It fails if its source owes parcels and sends none for the site's lease.
  void fetch(RequestId id, Haul haul, Done done);
  void abort(RequestId id);

 private:
  struct Job {
    RequestId id;
    Haul haul;
    Done done;
    Peer peer;
    std::vector<Parcel> parcels;
    size_t asked = 0;
    size_t landed = 0;
    int64_t bytes = 0;
  };

  // Taken until its load has landed or been refused, or its peer is lost, whatever becomes of the job.
  struct Slot {
    std::optional<Peer> peer;  // none while free
    uint64_t ticket = 0;
    RequestId id{};
    Parcel parcel;
    Station::Load load;
  };

  struct Connection {
    Port::Card card;
    uint64_t answers = 0;
    bool watched = false;
  };

  Peer connect(const Port::Card& card);
  void ask();
  void watch(Peer peer);
  Station::Load place(Peer peer, uint64_t ticket);
  void land(Peer peer, uint64_t ticket, bool whole);
  void hear(Peer peer, Word word, ByteReader& message);
  void lose(Peer peer, const std::string& why);
  int find_slot(std::optional<Peer> peer, uint64_t ticket) const;
  void fill_slot(int index, const Slot& slot);
  std::byte* memory_of(int index) const { return memory_ + index * slot_bytes_; }
  void finish(RequestId id, const std::string& error);

  KvStore& store_;
  const Seconds patience_;
  std::byte* const memory_;
  const size_t slot_bytes_;

  std::map<Peer, Connection> connections_;
  std::list<Job> jobs_;
  uint64_t tickets_ = 0;
  std::mutex mutex_;  // held to change a slot, and to read one on another thread
  std::array<Slot, kSlots> slots_;

  Station station_;
};

}  // namespace baleen::transfer
