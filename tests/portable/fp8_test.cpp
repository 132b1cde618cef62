#include "backend/cuda/target/fp8.h"

#include <gtest/gtest.h>

#include <cmath>

#include "core/dtype.h"
#include "support/mfma.h"

namespace baleen::test {
namespace {

testing::AssertionResult same_value(float actual, float expected) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return testing::AssertionSuccess();
  return testing::AssertionFailure() << actual << " is not " << expected;
}

TEST(Fnuz, HasTheDocumentedLimits) {
  EXPECT_EQ(mfma::from_fnuz(0x7F), 240);
  EXPECT_EQ(mfma::from_fnuz(0xFF), -240);
  EXPECT_EQ(mfma::from_fnuz(0x08), 0x1p-7F);
  EXPECT_EQ(mfma::from_fnuz(0x01), 0x1p-10F);
}

// Beside every neighbour, since the four bytes of a word are converted together.
TEST(Fnuz, EveryCodeKeepsItsValueUnderTheDoubledScale) {
  for (uint32_t code = 0; code < 256; ++code) {
    for (uint32_t other = 0; other < 256; ++other) {
      for (int shift = 0; shift < 32; shift += 8) {
        const uint32_t word = (other * 0x01010101 & ~(0xFFU << shift)) | code << shift;
        const float value = mfma::from_fnuz(cuda::fp8_as_fnuz(word) >> shift) * cuda::kFp8OverFnuz;
        ASSERT_TRUE(same_value(value, from_fp8(code))) << std::hex << word;
      }
    }
  }
}

TEST(Fnuz, NegativeZeroDoesNotBecomeANan) { EXPECT_EQ(cuda::fp8_as_fnuz(0x80FF7F00), 0x00808000); }

TEST(SoftwareFp8, WidensEveryPairOfCodes) {
  for (uint32_t codes = 0; codes < 1 << 16; ++codes) {
    const uint32_t halves = cuda::fp8_as_f16(codes | 0xA5C30000);
    ASSERT_TRUE(same_value(from_f16(halves) * cuda::kFp8OverF16, from_fp8(codes))) << codes;
    ASSERT_TRUE(same_value(from_f16(halves >> 16) * cuda::kFp8OverF16, from_fp8(codes >> 8))) << codes;
  }
}

// Every code and every tie between two is a BF16 value.
TEST(SoftwareFp8, NarrowsAsTheHostDoesAtAndBesideEveryBf16Value) {
  for (uint32_t high = 0; high < 1 << 16; ++high) {
    for (const uint32_t low : {0U, 1U, 0xFFFFU}) {
      const auto value = std::bit_cast<float>(high << 16 | low);
      if (std::isnan(value)) {
        ASSERT_TRUE(std::isnan(from_fp8(cuda::encode_fp8(value))));
      } else {
        ASSERT_EQ(cuda::encode_fp8(value), to_fp8(value)) << value;
      }
    }
  }
}

}  // namespace
}  // namespace baleen::test
