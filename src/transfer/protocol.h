#pragma once

// What a server that takes KV says to one that gives it. Both are the same build, as their terms ensure.
//
//   claimant -> first node    kHello                            kRoster   cards of the other nodes that give
//   claimant -> every node    kClaim    number, key             kKnown    number: the request is here
//                                                               kReady    number, Manifest
//                                                               kGone     number, why
//   fetcher  -> that node     kAsk      ticket, Lease, Parcel   the load, or kRefused  ticket, why
//   claimant -> every node    kRelease  number, key, taken

#include <vector>

#include "comm/bytes.h"
#include "comm/port.h"
#include "core/layout.h"
#include "request/hand_off.h"

namespace baleen::transfer {

enum class Word : uint8_t { kHello, kRoster, kClaim, kKnown, kReady, kGone, kAsk, kRefused, kRelease };

// Each side stages this many parcels, and lets no peer tie up more than its share by freezing.
inline constexpr int kSlots = 16;
inline constexpr int kSlotsPerPeer = 8;

struct Lease {
  HandOffKey key;
  uint64_t serial = 0;  // tells it from any other that has had the key
};

// Some pages of some caches of one kind. Pages count from the first that is handed over.
struct Parcel {
  int kind = 0;
  Range layers;
  Range pages;
};

// Where a prompt's KV is, and how it is cut.
struct Source {
  Port::Card card;
  Lease lease;
  std::vector<Range> slices;  // of the key heads, in order; a latent cache has one head

  void write(ByteWriter& out) const { out.write(card, lease, slices); }
  void read(ByteReader& in) { in.read_into(card, lease, slices); }
};

struct Manifest {
  Source source;
  std::vector<std::byte> papers;  // whatever else the engine sends along

  void write(ByteWriter& out) const { source.write(out.write(papers)); }
  void read(ByteReader& in) { source.read(in.read_into(papers)); }
};

}  // namespace baleen::transfer
