// Lanes are loaded by target/lanes.h, multiplied as each vendor documents its instruction, and read back by
// target/lanes.h. That must be the plain product.

#include "backend/cuda/target/lanes.h"

#include <gtest/gtest.h>

#include <vector>

#include "support/mfma.h"
#include "support/random.h"

namespace baleen::test {
namespace {

using cuda::kFragmentBytes;
using cuda::kFragmentRows;

using Table = std::vector<std::vector<int>>;
// By lane and by own row: the elements of an operand's four words, or four sums.
using Registers = std::vector<Table>;

Table random_rows(int depth, uint64_t seed) {
  Random random(seed);
  Table rows(kFragmentRows, std::vector<int>(depth));
  for (auto& row : rows) {
    for (int& value : row) value = random.below(2001) - 1000;
  }
  return rows;
}

Table plain_product(const Table& left, const Table& right) {
  Table sums(kFragmentRows, std::vector<int>(kFragmentRows));
  for (int i = 0; i < kFragmentRows * kFragmentRows; ++i) {
    for (size_t k = 0; k < left[0].size(); ++k) sums[i / 16][i % 16] += left[i / 16][k] * right[i % 16][k];
  }
  return sums;
}

template <class Lanes>
Registers load(const Table& rows, int (*row_of)(int, int), int bytes) {
  Registers lanes(Lanes::kCount, Table(Lanes::kOwnRows));
  for (int lane = 0; lane < Lanes::kCount; ++lane) {
    for (int own = 0; own < Lanes::kOwnRows; ++own) {
      for (int byte = 0; byte < 16; byte += bytes)
        lanes[lane][own].push_back(
            rows[row_of(lane, own)][(Lanes::byte_of(Lanes::quarter(lane), byte / 4) + byte % 4) / bytes]);
    }
  }
  return lanes;
}

template <class Lanes, class Instruction>
Table product_by(const Table& left, const Table& right, Instruction instruction) {
  const int bytes = kFragmentBytes / static_cast<int>(left[0].size());
  Registers sums(Lanes::kCount, Table(Lanes::kOwnRows, std::vector<int>(4)));
  for (int half = 0; half < 2; ++half)
    instruction(sums, load<Lanes>(left, Lanes::left_row, bytes), load<Lanes>(right, Lanes::right_row, bytes),
                half, 8 / bytes);
  Table result(kFragmentRows, std::vector<int>(kFragmentRows));
  for (int lane = 0; lane < Lanes::kCount; ++lane) {
    for (int i = 0; i < 4 * Lanes::kOwnRows; ++i)
      result[Lanes::left_row(lane, i / 4)][cuda::sum_column(Lanes::quarter(lane), i % 4)] =
          sums[lane][i / 4][i % 4];
  }
  return result;
}

// An instruction takes `each` elements of every row that a lane has.
void by_mfma(Registers& sums, const Registers& left, const Registers& right, int half, int each) {
  const auto at = [&](const Registers& operand, int row, int k) {
    const mfma::Place place = mfma::operand(row, k, each);
    return operand[place.lane][0][half * each + place.element];
  };
  for (int i = 0; i < 16 * 16; ++i) {
    const mfma::Place place = mfma::result(i / 16, i % 16);
    for (int k = 0; k < 4 * each; ++k)
      sums[place.lane][0][place.element] += at(right, i / 16, k) * at(left, i % 16, k);
  }
}

// In PTX, row r is with lanes 4 * (r % 8) on. Each half of K is one register, which those four lanes share
// out in order.
void by_mma(Registers& sums, const Registers& left, const Registers& right, int half, int each) {
  const int word = each / 2;
  const auto at = [&](const Registers& operand, int row, int k) {
    return operand[4 * (row % 8) + k / word % 4][row / 8][half * each + k / (4 * word) * word + k % word];
  };
  for (int i = 0; i < 16; ++i) {
    for (int j = 0; j < 16; ++j) {
      for (int k = 0; k < 4 * each; ++k)
        sums[4 * (i % 8) + j % 8 / 2][i / 8][j / 8 * 2 + j % 2] += at(left, i, k) * at(right, j, k);
    }
  }
}

// With BF16, and with 8 bits.
class Lanes : public testing::TestWithParam<int> {
 protected:
  const Table left_ = random_rows(GetParam(), 1);
  const Table right_ = random_rows(GetParam(), 2);
};
INSTANTIATE_TEST_SUITE_P(, Lanes, testing::Values(32, 64));

TEST_P(Lanes, SixtyFourMakeTheProductByMfma) {
  EXPECT_EQ(product_by<cuda::MfmaLanes>(left_, right_, by_mfma), plain_product(left_, right_));
}

TEST_P(Lanes, ThirtyTwoMakeTheProductByMma) {
  EXPECT_EQ(product_by<cuda::MmaLanes>(left_, right_, by_mma), plain_product(left_, right_));
}

TEST_P(Lanes, RightRowsInTheirPlainOrderWouldShow) {
  struct Plain : cuda::MfmaLanes {
    static constexpr int right_row(int lane, int /*own*/) { return lane % 16; }
  };
  EXPECT_NE(product_by<Plain>(left_, right_, by_mfma), plain_product(left_, right_));
}

template <class Layout>
void expect_quarters_a_stride_apart() {
  for (int lane = 0; lane < Layout::kCount; ++lane) {
    for (const int bit : {1, 2}) {
      const int other = lane ^ bit * Layout::kQuarterStride;
      EXPECT_EQ(Layout::quarter(other), Layout::quarter(lane) ^ bit);
      EXPECT_EQ(Layout::left_row(other, 0), Layout::left_row(lane, 0));
    }
  }
}

TEST(Quarters, OfARowAreAStrideApart) {
  expect_quarters_a_stride_apart<cuda::MfmaLanes>();
  expect_quarters_a_stride_apart<cuda::MmaLanes>();
}

}  // namespace
}  // namespace baleen::test
