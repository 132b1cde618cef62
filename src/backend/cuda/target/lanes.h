#pragma once

// Which lane holds what, in a product of 16 *left* rows with 16 *right* rows over 64 bytes of each.
//
// A *wave* is the lanes that issue one matrix instruction. On both vendors four lanes share a row, and each
// holds a *quarter* of it: four words of an operand, or four sums. Only their numbering differs.

#include <type_traits>

#include "backend/cuda/target/target.h"

namespace baleen::cuda {

inline constexpr int kFragmentRows = 16;
inline constexpr int kFragmentBytes = 64;

// The right row that a quarter's sum `i` belongs to.
constexpr int sum_column(int quarter, int i) { return 2 * quarter + i % 2 + 8 * (i / 2); }

// mma.sync of shape m16n8, twice. Left is A, and words 2h and 2h + 1 go into the h-th instruction along K.
struct MmaLanes {
  static constexpr int kCount = 32;
  static constexpr int kOwnRows = 2;
  static constexpr int kQuarterStride = 1;  // in lanes

  static constexpr int quarter(int lane) { return lane % 4; }
  static constexpr int left_row(int lane, int own) { return lane / 4 + 8 * own; }
  static constexpr int right_row(int lane, int own) { return left_row(lane, own); }
  static constexpr int byte_of(int quarter, int word) { return 16 * word + 4 * quarter; }
};

// MFMA of shape 16x16. Left is B, and words 2h and 2h + 1 go into the h-th instruction along K. The order
// within K is free, so a quarter is one load of 16 bytes. A lane's sums belong to four consecutive rows of A,
// so right rows are dealt out in the order that makes sum_column() hold.
struct MfmaLanes {
  static constexpr int kCount = 64;
  static constexpr int kOwnRows = 1;
  static constexpr int kQuarterStride = 16;

  static constexpr int quarter(int lane) { return lane / 16; }
  static constexpr int left_row(int lane, int /*own*/) { return lane % 16; }
  static constexpr int right_row(int lane, int /*own*/) { return sum_column(lane % 16 / 4, lane % 4); }
  static constexpr int byte_of(int quarter, int word) { return 16 * quarter + 4 * word; }
};

using Lanes = std::conditional_t<kAmd, MfmaLanes, MmaLanes>;

}  // namespace baleen::cuda
