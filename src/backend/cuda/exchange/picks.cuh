#pragma once

// A row's picks decide which replies there must be, who writes each and where it lies. Those who write them
// and those who read them work that out with the same code.

#include "backend/cuda/exchange/records.cuh"

namespace baleen::cuda {

// The picks that one reply stands for.
struct Cover {
  uint32_t picks;
  Seal::Form form;
};

// In shared memory.
struct RowPicks {
  uint32_t real;
  uint32_t mates[kMaxPicks];  // the picks of the same sum group
  int experts[kMaxPicks];
  int holders[kMaxPicks];  // of slice 0
  float weights[kMaxPicks];

  // Called by the block's first warp, with a pick in each lane. The expert is negative where there is none.
  __device__ void set(const ExpertPort& port, int expert, int slot, float weight) {
    const uint32_t same_group = __match_any_sync(kAllLanes, expert >= 0 ? expert / port.sum_group_size : -1);
    const uint32_t present = __ballot_sync(kAllLanes, expert >= 0);
    if (const int pick = threadIdx.x; pick < kMaxPicks) {
      if (pick == 0) real = present;
      mates[pick] = same_group;
      experts[pick] = expert;
      holders[pick] = port.holder(slot, 0);
      weights[pick] = weight;
    }
    __syncwarp();
  }

  __device__ bool has(int pick) const { return pick >= 0 && (real >> pick & 1) != 0; }

  // The reply that includes a pick, once the outputs of the ranks `together` have met.
  __device__ Cover cover(const ExpertPort& port, int pick, int slice, Range together) const {
    if (port.sums_slices()) return {real, Seal::Form::kSliceSum};
    for (uint32_t left = mates[pick]; left != 0; left &= left - 1) {
      if (!together.holds(holders[first_bit(left)] + slice)) return {1U << pick, Seal::Form::kPick};
    }
    return {mates[pick], Seal::Form::kGroupSum};
  }

  __device__ Term term(const uint4* row, int writer, Cover cover) const {
    const int pick = first_bit(cover.picks);
    const int after = __clz(static_cast<int>(cover.picks));
    const int closes =
        (after <= __clz(static_cast<int>(mates[pick]))) + (after == __clz(static_cast<int>(real)));
    return {row, cover.form == Seal::Form::kPick ? weights[pick] : 1.0F, static_cast<int16_t>(writer),
            static_cast<uint8_t>(pick), static_cast<uint8_t>(closes)};
  }
};

__device__ __forceinline__ Seal reply_seal(const Now& now, const RowPicks& picks, int origin, int home,
                                           int row, int expert, int slice, Cover cover) {
  return {.stamp = now.stamp(),
          .row = row,
          .origin = static_cast<int16_t>(origin),
          .home = static_cast<int16_t>(home),
          .expert = static_cast<int16_t>(expert),
          .covers = static_cast<uint16_t>(cover.picks),
          .slice = static_cast<uint8_t>(slice),
          .form = cover.form,
          .weights = digest_weights(picks.weights, cover.picks)};
}

// For a reply that lies where it should not, whose seal is all that says who wrote it.
__device__ __forceinline__ void blame_origin(const Now& now, const ExpertPort& port, Fault::Kind kind,
                                             const Seal& seal, int expert) {
  now.report(kind, within(seal.origin, port.layout.ranks()) ? seal.origin : now.rank(), expert);
}

// By one thread, and only to tell a damaged seal from another row's.
__device__ __forceinline__ bool is_intact(const Now& now, const uint4* record, const Seal& seal, int bytes) {
  uint64_t checksum = 0;
#pragma unroll 4
  for (int chunk = kSealChunks; chunk < bytes / kChunkBytes; ++chunk)
    checksum += checksum_of(load_fresh(record + chunk), chunk);
  return checksum == body_checksum(seal) || !now.checksums();
}

// Called by the block's first warp. Looks at every place of a row, checks that exactly the replies that are
// due lie there, and lists them in the order of the sum; at a gateway, those of its own node. Returns how
// many there are, and calls found(index in the list, seal) for each.
template <class Found>
__device__ __forceinline__ int find_replies(const Now& now, const ExpertPort& port, const RowPicks& picks,
                                            int home, int row, Term* terms, Found found) {
  using enum Fault::Kind;
  const Layout& layout = port.layout;
  const bool at_home = home == now.rank();
  const int places = port.place(1, 0, 0);
  int count = 0;
  for (int first = 0; first < places; first += kWarp) {
    const int index = first + threadIdx.x;
    bool listed = false;
    Term term{};
    Seal seal;
    if (index < places) {
      const int place = port.place(row, 0, 0) + index;
      const uint4* record = record_at(port.trays[home], place, port.reply_bytes());
      seal = load_seal(record);
      const Claim claim = at_home && layout.nodes > 1 ? port.claims[place] : Claim{};

      const int slice = index / port.places_per_slice();
      const int pick = port.sums_slices() ? first_bit(picks.real) : index % port.picks;
      bool due = false;
      bool local = true;
      Seal wanted;
      if (picks.has(pick)) {
        const int holder = picks.holders[pick] + slice;
        const int node = layout.node_of(holder);
        local = node == layout.node_of(now.rank());
        const Cover cover =
            picks.cover(port, pick, slice, local ? Range{holder, 1} : layout.node_ranks(node));
        due = (local || at_home) && first_bit(cover.picks) == pick;
        wanted = reply_seal(now, picks, local ? holder : layout.gateway(now.rank(), node), home, row,
                            picks.experts[pick], slice, cover);
        term = picks.term(nullptr, wanted.origin, cover);
      }

      const bool in_tray = seal.stamp == now.stamp();
      const bool relayed = claim.stamp == now.stamp();
      if (relayed && !in_tray) {
        record = reinterpret_cast<const uint4*>(claim.record);
        seal = load_seal(record);
      }
      if (!in_tray && !relayed) {
        if (due) now.report(kMissing, wanted.origin, wanted.expert);
      } else if (!due || (in_tray && !local)) {
        const bool covered = due ? relayed : picks.has(pick) && (local || at_home);
        blame_origin(now, port, covered ? kDoubled : kMisrouted, seal, wanted.expert);
      } else if (seal.origin != wanted.origin || seal.home != home || seal.row != row ||
                 seal.expert != wanted.expert || seal.slice != slice || seal.covers != wanted.covers ||
                 seal.form != wanted.form) {
        if (!is_intact(now, record, seal, port.reply_bytes()))
          now.report(kDamaged, wanted.origin, wanted.expert);
        blame_origin(now, port, kMisrouted, seal, wanted.expert);
      } else if (seal.weights != wanted.weights) {
        now.report(kDamaged, wanted.origin, wanted.expert);
      } else {
        listed = true;
        term.row = record + kSealChunks;
      }
    }
    const uint32_t lanes = __ballot_sync(kAllLanes, listed);
    if (listed) {
      const int at = count + bits_below(lanes, threadIdx.x);
      terms[at] = term;
      found(at, seal);
    }
    count += __popc(lanes);
  }
  return count;
}

}  // namespace baleen::cuda
