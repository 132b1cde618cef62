#pragma once

// Operations between ranks. None of them knows a transport: a box is memory that the device can reach, and
// whoever set it up sees to it that a box for another node gets there.
//
//   home              dispatch, signal ............................... await, settle
//   holder            ........ await, survey, collect, experts, reply, signal
//   gateway           ................................................ await, relay, signal
//
// A home writes a token once for each node that holds one of its picks, and the ranks there read what
// concerns them. Replies for a home in another node are gathered and summed by its gateway.
//
// Whatever is read from another rank is bounds-checked before it is used as an index, and its checksum is
// checked by everyone who reads its row. A failed check records a Fault and nothing else: no exception, no
// trap. From then on every operation but `signal` returns at once and writes no box, and `survey` and
// `collect` report no picks.

#include <cstddef>
#include <cstdint>
#include <variant>

#include "ops/wire.h"

namespace baleen {

// Who runs an operation, and when. Records and signals carry make_stamp(*step, index).
struct Turn {
  int rank = 0;
  uint16_t index = 0;
  uint8_t layer = Fault::kNoLayer;
  bool checksums = true;  // false only to measure what they cost: none is then made or compared
  const uint64_t* step = nullptr;
  Fault* fault = nullptr;  // the rank's own; the first to be recorded stays
};

// Publishes boxes once everything before it on the stream is written, with the rank's fault if it has one. In
// that case the counts are left as they were.
struct SignalArgs {
  Turn turn;
  const Box* boxes = nullptr;
  int box_count = 0;
  int record_bytes = 0;
  int32_t* counts = nullptr;  // [box_count], and zero afterwards; or null if every box has `count` records
  int count = 0;
};

// The only operation that waits for other ranks. It occupies next to nothing of the device meanwhile. A fault
// in a signal becomes the rank's own, unchanged. A later stamp is kStale, and a count over the capacity or,
// for a box that is not empty, another record size is kDamaged.
struct AwaitArgs {
  Turn turn;
  const Box* boxes = nullptr;
  int box_count = 0;
  int record_bytes = 0;
  int32_t* counts = nullptr;  // out [box_count], zero for a skipped box; or null
  int64_t timeout_ns = 0;
  const uint32_t* stop = nullptr;  // host memory; the wait ends with kStopped when it is not zero
  Range party;                     // these ranks all make the same series of awaits with this party
};

// A token that has picks on this rank.
struct alignas(16) Visit {
  Route route;
  int32_t source = 0;      // its home
  int32_t record = 0;      // in that rank's box
  int32_t row = 0;         // at its home
  int32_t first_pick = 0;  // its picks here take consecutive places in the list of all visits' picks
  uint32_t picks = 0;      // a bit for each of them
};

struct alignas(8) VisitTotals {
  int32_t visits = 0;
  int32_t picks = 0;
};

// Where a relayed reply was found.
struct alignas(16) Claim {
  uint64_t stamp = 0;
  const std::byte* record = nullptr;
};

// One rank's end of the traffic to and from experts. Everything pointed to starts as zeros, and keeps what
// earlier turns left in it.
struct ExpertPort {
  Layout layout;               // in cells
  DType dtype = DType::kBf16;  // of activations
  int hidden = 0;
  int picks = 0;  // of a row
  int sum_group_size = 0;
  int slots_per_block = 0;
  int rows = 0;  // the most that a home sends

  const Box* outboxes = nullptr;  // [nodes]
  int32_t* sent = nullptr;        // [nodes]: records in each outbox, and later in each relay outbox
  const Box* inboxes = nullptr;   // [ranks]: each home's box for this node
  int32_t* arrived = nullptr;     // [ranks]
  uint64_t* seen = nullptr;       // [ranks, rows]: the stamp under which each row last came
  Visit* visits = nullptr;        // [ranks * rows]
  VisitTotals* totals = nullptr;

  // [ranks]: each home's tray in this node, which is at its gateway. A tray has tray_places() records, and
  // a reply lies at the place of the first pick that it covers.
  std::byte* const* trays = nullptr;
  const Box* relay_outboxes = nullptr;  // [nodes], without this one
  const Box* relay_inboxes = nullptr;   // likewise
  int32_t* relayed = nullptr;           // [nodes]: records in each relay inbox
  Claim* claims = nullptr;              // [tray_places()]

  // Where every rank has a slice of every expert, all replies are kSliceSum. Otherwise none is.
  constexpr bool sums_slices() const { return layout.blocks() == 1 && layout.expert_slices > 1; }
  constexpr int places_per_slice() const { return sums_slices() ? 1 : picks; }
  constexpr int place(int row, int slice, int pick) const {
    return (row * layout.expert_slices + slice) * places_per_slice() + (sums_slices() ? 0 : pick);
  }
  constexpr int tray_places() const { return place(rows, 0, 0); }
  constexpr int holder(int slot, int slice) const { return layout.holder(slot / slots_per_block, slice); }
  constexpr int reply_bytes() const { return row_record_bytes(dtype, hidden); }
  DType token_dtype(const Operand& tokens) const { return tokens.quantized() ? DType::kFp8 : dtype; }
};

// A home's rows and where they go.
struct Routing {
  int rows = 0;
  const ExpertId* picks = nullptr;  // [rows, port.picks], as `route` leaves them
  const float* weights = nullptr;   // likewise
  SlotTable placement;
};

// Appends each row, in any order, to the outbox of every node that has a holder of one of its picks, and
// counts it in `sent`. Padding goes nowhere. The codes travel if the input has them, and otherwise the
// values.
struct DispatchArgs {
  Turn turn;
  ExpertPort port;
  Routing routing;
  Operand input;
};

// Lists, in any order, the tokens that have picks here, and sets `totals`; visits ascend by `first_pick`. It
// checks every record's stamp, origin and row, that no row comes twice, that the token has a pick in this
// node, and that each pick's slot here holds the expert that the token names.
struct SurveyArgs {
  Turn turn;
  ExpertPort port;
  DType token_dtype = DType::kBf16;  // kFp8 for codes
  const ExpertId* held = nullptr;    // [slots_per_block]: what this rank has loaded, or kNone
  int most_rows = 0;                 // no inbox has more than this
};

// The visits whose `first_pick` lies in a range. A visit's picks are numbered from the start of the range,
// and the last visit's may run up to port.picks - 1 past its end.
struct Round {
  int first_pick = 0;
  int picks = 0;
  int expected_picks = 0;  // a guess, to size launches by
};

// Checks and copies the rows of a round, and writes its PickList: a visit's row lies at the number of its
// first pick. Picks before the first visit's are kNone.
struct CollectArgs {
  Turn turn;
  ExpertPort port;
  Round round;
  Operand out;                // codes and scales alone, or values alone; a row for every pick of the round
  ExpertId* picks = nullptr;  // out: indices among this rank's slots
  int32_t* sources = nullptr;
  int32_t* count = nullptr;
};

// Writes a round's replies into their homes' trays: a kGroupSum for each sum group whose picks are all here,
// and a kPick for each other pick; or one kSliceSum.
struct ReplyArgs {
  Turn turn;
  ExpertPort port;
  Round round;
  const ExpertId* held = nullptr;
  Matrix outputs;  // what `experts` made of the round's PickList
};

// For each token in the inboxes of which this rank is the gateway for another node, checks the replies of
// this node's ranks as `settle` does, and appends them to that node's relay outbox under this rank's own
// seal, counting them in `sent`. The picks of a sum group that are all in this node go as one kGroupSum.
struct RelayArgs {
  Turn turn;
  ExpertPort port;
  DType token_dtype = DType::kBf16;
  int most_rows = 0;
};

// Checks that the replies in this rank's tray and relay inboxes cover each pick of each slice exactly once,
// and come from the holder or its gateway with the right expert; a reply to padding, or a relayed one to a
// row past the last, is a fault too. An old reply in a tray counts as missing, and the gateway is blamed for
// one that another node owes. With one slice `out` has the bits of `combine`. With more, each slice's
// partials are added in F32 and rounded, those are added in F32 in the order of slices, then `shared`, and
// the total is rounded.
struct SettleArgs {
  Turn turn;
  ExpertPort port;
  Routing routing;
  Matrix shared;  // activation [rows, hidden], or absent
  Matrix out;     // likewise; may be `shared` itself
};

// Seals rows into consecutive records.
struct ShareArgs {
  Turn turn;
  Matrix rows;          // activation or F32, of any width
  int record_cols = 0;  // at least rows.cols; the rest is zeros
  std::byte* records = nullptr;
};

// Checks and reads what the members of a group have shared. A box with too few records is kMissing, and one
// with too many kDoubled.
struct MergeArgs {
  enum class Kind : uint8_t {
    kSum,  // out[r] = the members' rows first_row + r, added in F32 in rank order from the first, and rounded
    kRows,     // the members' rows one after another: member m has fixed_part(rows, part, m) of them
    kColumns,  // the members' rows side by side: member m has the columns fixed_part(out.cols, part, m)
  };

  Turn turn;
  Kind kind = Kind::kSum;
  const Box* boxes = nullptr;       // [members]
  const int32_t* counts = nullptr;  // [members], from `await`
  int members = 0;
  int rows = 0;       // in every box; for kRows, in all together
  int first_row = 0;  // kSum
  int part = 0;       // kRows; for kColumns it is also the records' width, and a multiple of 8
  Matrix out;  // in the dtype that was shared; the padding of a row, up to 16 bytes, may be overwritten
};

struct ExchangeOp {
  std::variant<SignalArgs, AwaitArgs, DispatchArgs, SurveyArgs, CollectArgs, ReplyArgs, RelayArgs, SettleArgs,
               ShareArgs, MergeArgs>
      args;
};

}  // namespace baleen
