#include <gtest/gtest.h>

#include <cmath>

#include "core/error.h"
#include "core/matrix.h"
#include "core/units.h"

namespace baleen {
namespace {

// Every finite code survives a round trip, and a value between two codes goes to the nearer, or to the even
// one.
template <class Code>
void expect_nearest_even(float (*from)(Code), Code (*to)(float), unsigned largest) {
  for (unsigned code = 0; code < largest; ++code) {
    const float low = from(code);
    const float middle = low + (from(code + 1) - low) / 2;
    ASSERT_EQ(to(low), code);
    ASSERT_EQ(from(to(-low)), -low);
    ASSERT_EQ(to(std::nextafter(middle, 0.0F)), code);
    ASSERT_EQ(to(middle), code + code % 2);
    ASSERT_EQ(to(std::nextafter(middle, INFINITY)), code + 1);
  }
  EXPECT_TRUE(std::isnan(from(to(NAN))));
}

TEST(DType, NarrowingRoundsToNearestEven) {
  expect_nearest_even(from_fp8, to_fp8, 0x7E);
  expect_nearest_even(from_f16, to_f16, 0x7BFF);
  expect_nearest_even(from_bf16, to_bf16, 0x7F7F);
}

TEST(DType, RangesEndWhereTheFormatsSay) {
  EXPECT_EQ(from_fp8(0x01), 0x1p-9F);
  EXPECT_EQ(from_fp8(0x38), 1.0F);
  EXPECT_EQ(from_fp8(0x7E), 448.0F);
  EXPECT_EQ(to_fp8(-1e9F), 0xFE);
  EXPECT_EQ(from_f16(0x0001), 0x1p-24F);
  EXPECT_EQ(from_f16(0x7BFF), 65504.0F);
  EXPECT_EQ(from_f16(to_f16(65520.0F)), INFINITY);
}

// Every code is 1.0, so that an element shows its scale: `first_scale` plus its block's number.
WeightSource ones(int rows, int cols, float first_scale) {
  const WeightShape shape{DType::kFp8, rows, cols};
  return {shape,
          [=](int, int count, void* out) { std::fill_n(static_cast<uint8_t*>(out), count * cols, 0x38); },
          [=](float* out) {
            for (size_t i = 0; i < shape.scale_count(); ++i) out[i] = first_scale + static_cast<float>(i);
          }};
}

TEST(WeightSource, ScalesFollowTheirBlocksThroughStackingAndSlicing) {
  const WeightSource whole = stack(ones(128, 160, 10), ones(192, 160, 20));
  const std::vector<float> values = read_as_floats(whole);
  EXPECT_EQ(values[127 * 160 + 127], 10);
  EXPECT_EQ(values[127 * 160 + 128], 11);
  EXPECT_EQ(values[128 * 160], 20);
  EXPECT_EQ(values.back(), 23);
  EXPECT_EQ(read_as_floats(slice_rows(whole, 256, 64)),
            std::vector(values.begin() + 256 * 160, values.end()));
}

TEST(WeightSource, ScalesFollowColumnsAndRowsWithinABlock) {
  const WeightSource whole = ones(192, 288, 10);
  const std::vector<float> values = read_as_floats(slice_cols(whole, 128, 160));
  EXPECT_EQ(values[127], 11);
  EXPECT_EQ(values[128], 12);
  EXPECT_EQ(values[128 * 160], 14);
  EXPECT_EQ(values.back(), 15);
  EXPECT_EQ(read_as_floats(slice_rows(whole, 64, 64)).back(), 12);
}

TEST(WeightSource, ABlockIsNeverShared) {
  EXPECT_THROW(stack(ones(192, 160, 0), ones(128, 160, 0)), Error);
  EXPECT_THROW(slice_rows(ones(192, 160, 0), 64, 128), Error);
  EXPECT_THROW(slice_cols(ones(192, 160, 0), 64, 64), Error);
}

TEST(Units, BytesAreShownInBinaryUnits) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(3 * kGiB / 2), "1.50 GiB");
}

}  // namespace
}  // namespace baleen
