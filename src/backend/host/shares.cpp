// Rows that the members of a group share.

#include <array>

#include "backend/host/operations.h"

namespace baleen::host {
namespace {

using enum Fault::Kind;
using Kind = MergeArgs::Kind;

// The values of a member's row, or null if it fails a check.
const std::byte* read_share(const Clerk& clerk, const MergeArgs& args, int member, int row) {
  const Box& box = args.boxes[member];
  const int bytes = row_record_bytes(args.out.dtype, args.kind == Kind::kColumns ? args.part : args.out.cols);
  const std::byte* record = record_at(box.records, row, bytes);
  const Seal& seal = seal_of(record);
  if (seal.stamp != clerk.stamp) {
    clerk.blame(kStale, box.writer);
  } else if (seal.origin != box.writer || seal.row != row || seal.form != Seal::Form::kShare) {
    clerk.blame(kMisrouted, box.writer);
  } else if (clerk.intact(record, bytes, box.writer)) {
    return record + sizeof(Seal);
  }
  return nullptr;
}

void merge_row(const Clerk& clerk, const MergeArgs& args, int row) {
  const auto place = [&](const std::byte* values, Range cols) {
    const size_t element = size_of(args.out.dtype);
    if (values != nullptr)
      std::memcpy(args.out.row<std::byte>(row) + cols.first * element, values, cols.count * element);
  };
  switch (args.kind) {
    case Kind::kRows:
      return place(read_share(clerk, args, row / args.part, row % args.part), {0, args.out.cols});
    case Kind::kColumns:
      for (int member = 0; member < args.members; ++member)
        place(read_share(clerk, args, member, row), fixed_part(args.out.cols, args.part, member));
      return;
    case Kind::kSum:
      std::array<const void*, Layout::kMaxRanks> rows;
      for (int member = 0; member < args.members; ++member) {
        rows[member] = read_share(clerk, args, member, args.first_row + row);
        if (rows[member] == nullptr) return;
      }
      clerk.machine.sum(std::span(rows).first(args.members), args.out.dtype, args.out.cols,
                        args.out.row(row));
  }
}

}  // namespace

void run(const Clerk& clerk, const ShareArgs& args) {
  if (clerk.faulted()) return;
  const int bytes = row_record_bytes(args.rows.dtype, args.record_cols);
  clerk.machine.for_each(args.rows.rows, args.record_cols, [&](int row) {
    std::byte* record = record_at(args.records, row, bytes);
    put_row(args.rows, row, padded_bytes(args.rows.dtype, args.record_cols), record + sizeof(Seal));
    clerk.seal(record, bytes,
               {.row = row, .home = static_cast<int16_t>(clerk.rank), .form = Seal::Form::kShare});
  });
}

void run(const Clerk& clerk, const MergeArgs& args) {
  for (int member = 0; member < args.members && !clerk.faulted(); ++member) {
    const int due = args.kind == Kind::kRows ? fixed_part(args.rows, args.part, member).count : args.rows;
    if (args.counts[member] != due)
      clerk.blame(args.counts[member] < due ? kMissing : kDoubled, args.boxes[member].writer);
  }
  if (clerk.faulted()) return;
  clerk.machine.for_each(args.out.rows, args.out.cols * (args.kind == Kind::kSum ? args.members : 1),
                         [&](int row) { merge_row(clerk, args, row); });
}

}  // namespace baleen::host
