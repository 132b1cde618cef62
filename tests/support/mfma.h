#pragma once

// Where gfx942's MFMA instructions of shape 16x16 have their elements, and what its FP8 codes mean. These
// follow AMD's matrix instruction calculator and the MI300 instruction set reference, and use nothing of the
// kernels' own mappings.

#include <cmath>
#include <cstdint>

namespace baleen::test::mfma {

struct Place {
  int lane;
  int element;  // within the lane's registers
};

// A[row][k], or B[k][row], where a lane has `each` elements: four of BF16, or eight of 8 bits.
constexpr Place operand(int row, int k, int each) { return {16 * (k / each) + row, k % each}; }
// D[i][j], of row i of A and column j of B.
constexpr Place result(int i, int j) { return {16 * (i / 4) + j, i % 4}; }

inline float from_fnuz(uint8_t code) {
  if (code == 0x80) return NAN;
  const int exponent = code >> 3 & 15;
  const int fraction = code & 7;
  const float size =
      exponent == 0 ? std::ldexp(fraction / 8.0F, 1 - 8) : std::ldexp(1 + fraction / 8.0F, exponent - 8);
  return code >> 7 != 0 ? -size : size;
}

}  // namespace baleen::test::mfma
