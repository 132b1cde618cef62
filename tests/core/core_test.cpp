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

TEST(DType, TheLowNibbleComesFirst) {
  const std::vector<uint8_t> codes = {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE};
  const auto round_trip = [&](DType dtype) {
    std::vector<float> values(16);
    widen(dtype, codes.data(), values.data(), values.size());
    std::vector<uint8_t> again(codes.size());
    narrow(dtype, values.data(), again.data(), values.size());
    EXPECT_EQ(again, codes);
    return values;
  };
  EXPECT_EQ(round_trip(DType::kInt4),
            (std::vector<float>{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}));
  EXPECT_EQ(round_trip(DType::kMxfp4),
            (std::vector<float>{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}));
}

TEST(DType, E8m0IsAPowerOfTwo) {
  for (int bits = 0; bits < 255; ++bits) {
    EXPECT_EQ(from_e8m0(bits), std::ldexp(1.0F, bits - 127));
    EXPECT_EQ(to_e8m0(from_e8m0(bits)), bits);
  }
  EXPECT_TRUE(std::isnan(from_e8m0(255)));
}

// Every code is 1.0, so that an element shows its scale: `first_scale` plus its block's number.
WeightSource ones(int rows, int cols, float first_scale, DType dtype = DType::kFp8) {
  const WeightShape shape{dtype, rows, cols};
  return {shape,
          [=](int, int count, void* out) {
            const std::vector<float> codes(static_cast<size_t>(count) * cols, 1.0F);
            narrow(dtype, codes.data(), out, codes.size());
          },
          [=](int top, int down, int left, int across, float* out) {
            for (int row = top; row < top + down; ++row) {
              for (int col = left; col < left + across; ++col)
                *out++ = first_scale + static_cast<float>(row * shape.scale_cols() + col);
            }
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

TEST(WeightSource, ScalesFollowRowsAndGroups) {
  const auto corners = [](DType dtype) {
    const WeightSource whole = stack(ones(3, 96, 10, dtype), ones(4, 96, 50, dtype));
    const std::vector<float> values =
        read_as_floats(widened_to_bf16(slice_cols(slice_rows(whole, 2, 3), 32, 64)));
    return std::vector{values[0], values[63], values[128], values.back()};
  };
  EXPECT_EQ(corners(DType::kInt8), (std::vector<float>{12, 12, 51, 51}));
  EXPECT_EQ(corners(DType::kInt4), (std::vector<float>{17, 18, 54, 55}));
}

TEST(WeightShape, AWidthOf384IsNotPadded) {
  EXPECT_EQ((WeightShape{DType::kMxfp4, 7168, 384}.bytes()), 7168 * 384 * 17 / 32);
  EXPECT_EQ((WeightShape{DType::kInt4, 7168, 384}.bytes()), 7168 * 384 * 18 / 32);
  EXPECT_EQ((WeightShape{DType::kInt8, 7168, 384}.bytes()), 7168 * (384 + 4));
}

TEST(WeightSource, ABlockIsNeverShared) {
  EXPECT_THROW(slice_cols(ones(2, 64, 0, DType::kMxfp4), 16, 32), Error);
  EXPECT_THROW(stack(ones(192, 160, 0), ones(128, 160, 0)), Error);
  EXPECT_THROW(slice_rows(ones(192, 160, 0), 64, 128), Error);
  EXPECT_THROW(slice_cols(ones(192, 160, 0), 64, 64), Error);
}

TEST(Units, BytesAreShownInBinaryUnits) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(kGiB - 1), "1.00 GiB");
  EXPECT_EQ(format_bytes(3 * kGiB / 2), "1.50 GiB");
}

}  // namespace
}  // namespace baleen
