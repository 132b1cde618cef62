#include "backend/cuda/attention/passes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "backend/cuda/attention/views.h"
#include "support/random.h"

namespace baleen::cuda::attention {
namespace {

// Each segment has its index for a first page.
std::vector<PromptSegment> random_segments(test::Random& random) {
  const bool many_short = random.below(3) == 0;
  std::vector<PromptSegment> segments(1 + random.below(many_short ? 400 : 12));
  int row = random.below(5);
  for (int index = 0; PromptSegment& segment : segments) {
    segment = {.first_row = row,
               .rows = 1 + random.below(many_short ? 6 : 700),
               .first_position = many_short || random.below(2) == 0 ? 0 : random.below(5000),
               .first_page = index++};
    row += segment.rows;
  }
  return segments;
}

void expect_piece_of(const PromptSegment& segment, const Piece& piece) {
  const int end = segment.first_position + segment.rows;
  EXPECT_LT(piece.first_key, piece.end_key);
  EXPECT_TRUE(piece.end_key == end || piece.end_key % kPrefillKeys == 0);
  EXPECT_EQ(piece.segment.first_position, std::max(segment.first_position, piece.first_key));
  EXPECT_EQ(piece.segment.first_position + piece.segment.rows, end);
  EXPECT_EQ(piece.segment.first_row + piece.segment.rows, segment.first_row + segment.rows);
}

void expect_packed(const Pass& pass, int window_slots) {
  ASSERT_TRUE(pass.count >= 1 && pass.count <= Pass::kMaxPieces);
  int slots = 0;
  int blocks = 0;
  for (const Piece& piece : std::span(pass.pieces, pass.count)) {
    EXPECT_EQ(piece.first_slot, slots);
    EXPECT_EQ(piece.first_block, blocks);
    EXPECT_EQ(&pass.find<&Piece::first_slot>(slots), &piece);
    slots += piece.end_key - piece.first_key;
    blocks += piece.blocks();
    EXPECT_EQ(&pass.find<&Piece::first_block>(blocks - 1), &piece);
  }
  EXPECT_EQ(pass.slots, slots);
  EXPECT_EQ(pass.blocks, blocks);
  EXPECT_LE(slots, window_slots);
}

TEST(Passes, VisitEveryKeyOnceAndInOrder) {
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    test::Random random(seed);
    const std::vector<PromptSegment> segments = random_segments(random);
    const int window_slots = kPrefillKeys * (1 + random.below(20));
    std::vector<int> next_keys(segments.size());
    for (const Pass& pass : plan_passes(segments, window_slots)) {
      expect_packed(pass, window_slots);
      int previous = -1;
      for (const Piece& piece : std::span(pass.pieces, pass.count)) {
        const int index = piece.segment.first_page;
        EXPECT_GT(index, std::exchange(previous, index)) << "two pieces of a segment in one pass";
        EXPECT_EQ(piece.first_key, std::exchange(next_keys[index], piece.end_key));
        expect_piece_of(segments[index], piece);
      }
    }
    for (size_t i = 0; i < segments.size(); ++i) {
      EXPECT_EQ(next_keys[i], segments[i].first_position + segments[i].rows);
    }
  }
}

TEST(Divisor, IsExactForEveryPageSize) {
  for (int divisor = 1; divisor <= 256; ++divisor) {
    const int last_multiple = std::numeric_limits<int>::max() / divisor * divisor;
    for (const int number : {0, divisor - 1, divisor, 163'839, last_multiple - 1, last_multiple}) {
      const auto [quotient, remainder] = Divisor(divisor).divide(number);
      ASSERT_EQ(quotient, number / divisor) << number << " / " << divisor;
      ASSERT_EQ(remainder, number % divisor) << number << " / " << divisor;
    }
  }
}

TEST(Passes, ShortSegmentsShareAWindowWithoutGaps) {
  const std::vector<PromptSegment> segments(64, {.rows = 4});
  EXPECT_EQ(plan_passes(segments, 256).size(), 1);
  EXPECT_EQ(plan_passes(segments, 128).size(), 2);
}

}  // namespace
}  // namespace baleen::cuda::attention
