#pragma once

// What ranks write for each other, the same on every back end and every link. A *box* is an array of records
// with a signal that says when they are there. A *record* is a Seal, in dispatch then a Route, and then one
// row.

#include <bit>
#include <cstddef>
#include <cstdint>

#include "core/layout.h"
#include "core/matrix.h"
#include "ops/moe.h"

namespace baleen {

// A step's number, from 1, and the place of an exchange within it. Stamps ascend in the order of signals.
constexpr uint64_t make_stamp(uint64_t step, uint16_t turn) { return step << 16 | turn; }
constexpr uint64_t step_of(uint64_t stamp) { return stamp >> 16; }

// The first thing that went wrong on a rank, or on one that it waited for. All zeros means none, and it is
// always read and written whole.
struct alignas(8) Fault {
  enum class Kind : uint8_t {
    kNone,
    kDamaged,    // a checksum does not match, or a count or an index is out of range
    kStale,      // a row or a signal belongs to another step or turn
    kMisrouted,  // a row came from the wrong rank, or to one that does not hold its expert
    kMissing,    // a pick or a row did not come
    kDoubled,    // a pick or a row came twice
    kSilent,     // no signal came in time
    kStopped,    // the host ended the wait
  };
  static constexpr uint8_t kNoLayer = 255;

  Kind kind = Kind::kNone;
  uint8_t layer = 0;
  int16_t reporter = 0;  // the rank that noticed
  int16_t culprit = 0;   // the rank that wrote the row, or owed it
  int16_t expert = 0;    // the logical id concerned, or -1
};

// `stamp` is written last, with release order over the whole system. A reader that sees it sees the rest, and
// the records.
struct alignas(64) Signal {
  uint64_t stamp = 0;
  Fault fault;  // of the writer; if there is one, the box holds nothing of use
  int32_t count = 0;
  int32_t record_bytes = 0;
};

struct Box {
  Signal* signal = nullptr;      // null for a place in a list that is to be skipped
  std::byte* records = nullptr;  // aligned to 16 bytes
  int32_t capacity = 0;          // in records
  int32_t writer = 0;            // the rank that fills it
};

struct alignas(16) Seal {
  enum class Form : uint8_t {
    kToken = 1,  // a row on its way to experts
    kPick,       // one expert's output, without its weight
    kGroupSum,   // the rounded partial of CombineArgs, over all of a row's picks in one sum group
    kSliceSum,   // the rounded F32 sum of all of a row's partials, from one slice of the experts
    kShare,      // a row for the other members of a group
  };

  uint64_t checksum = 0;
  uint64_t stamp = 0;
  int32_t row = 0;      // among the home's own rows; in a share, its index
  int16_t origin = 0;   // the rank that sealed it
  int16_t home = 0;     // the rank whose row it is
  int16_t expert = -1;  // in a reply, what the origin holds in the slot that served the first pick covered
  uint16_t covers = 0;  // in a reply, a bit for each of the row's picks that it stands for
  uint8_t slice = 0;    // in a reply
  Form form = Form::kToken;
  uint16_t weights = 0;  // in a reply, digest_weights of what it covers, as the origin read them
};

// A token's picks, in ascending order of expert. Entries past the last are -1, -1 and zero.
struct alignas(16) Route {
  int16_t experts[kMaxPicks];
  int16_t slots[kMaxPicks];  // where the home believes them to be
  float weights[kMaxPicks];
};
static_assert(sizeof(Fault) == 8 && sizeof(Seal) == 32 && sizeof(Route) == 128);

// A record's checksum is the sum, modulo 2^64, of this over all its 32-bit words after the checksum's own
// two. `index` counts from the start of the record. So threads can add it up in any order, and any change to
// one word is certain to show.
constexpr uint64_t checksum_term(uint32_t word, uint32_t index) {
  return uint64_t{word} * static_cast<uint32_t>((2 * index + 1) * 0x9E3779B1U);
}

// Holders and gateways apply routing weights from a read of their own, beside the one that is checksummed.
// So replies show the home which weights were applied. Any one flipped bit changes this.
constexpr uint16_t digest_weights(const float* weights, uint32_t picks) {
  uint32_t digest = 0;
  for (int pick = 0; picks >> pick != 0; ++pick) {
    const auto bits = std::bit_cast<uint32_t>(weights[pick]);
    if ((picks >> pick & 1) != 0) digest ^= ((bits ^ bits >> 16) & 0xFFFF) << pick;
  }
  return static_cast<uint16_t>(digest ^ digest >> 16);
}

// Every part of a record is filled up to 16 bytes with zeros.
constexpr int padded_bytes(DType dtype, int count) {
  return round_up(count * static_cast<int>(size_of(dtype)), 16);
}
constexpr int row_record_bytes(DType dtype, int cols) { return sizeof(Seal) + padded_bytes(dtype, cols); }
// With kFp8 the row is its codes and then its scales.
constexpr int token_record_bytes(DType dtype, int hidden) {
  return sizeof(Route) + row_record_bytes(dtype, hidden) +
         (dtype == DType::kFp8 ? padded_bytes(DType::kF32, ceil_div(hidden, kFp8Block)) : 0);
}

}  // namespace baleen
