#pragma once

// Comparisons for EXPECT_TRUE that say how large the differences are and where they lie. A NaN equals a NaN
// and nothing else.

#include <gtest/gtest.h>

#include "support/host_matrix.h"

namespace baleen::test {

// The most that rounding to nearest moves a value, as a share of it.
inline constexpr double kBf16Rounding = 0x1p-8;
inline constexpr double kF32Rounding = 0x1p-24;

// An element may be off by relative * |expected| + of_row * (root mean square of its expected row) +
// absolute. Where `overall` is set, it also bounds the root mean square of all errors, as a share of that of
// all values.
struct Tolerance {
  double relative = 0;
  double of_row = 0;
  double absolute = 0;
  double overall = 0;
};

testing::AssertionResult close(const HostMatrix& actual, const HostMatrix& expected,
                               const Tolerance& tolerance);
testing::AssertionResult same_bits(const HostMatrix& actual, const HostMatrix& expected);

}  // namespace baleen::test
