// What only an FP8 cache can get wrong. attention_test.cpp plays its scripts with both kinds of cache.

#include <algorithm>
#include <cmath>

#include "ops/attention_script.h"
#include "support/backends.h"
#include "support/compare.h"

namespace baleen::test {
namespace {

constexpr AttentionShape kShapes[] = {LatentShape{2}, GroupedShape{3, 3, 64}, GroupedShape{18, 2, 128}};

// A prompt in two chunks, and then generated rows.
AttentionScript one_request(int page_size, int length) {
  AttentionScript script(page_size, {length});
  script.steps = {{prompt(0, 0, 5)}, {prompt(0, 5, length - 8)}, {padding(1), generated(0, length - 3, 3)}};
  return script;
}

bool all_finite(const HostMatrix& out) {
  return std::ranges::all_of(out.values, [](float value) { return std::isfinite(value); });
}

std::vector<std::string> kernels_and_reference() {
  std::vector<std::string> names = tuned_kernels();
  names.emplace_back("reference");
  return names;
}

using Fp8Cache = BackendTest;

// Every token of the pool is written, so its guards show a layout that takes too much.
TEST_P(Fp8Cache, FillsItsPoolAtEveryPageSize) {
  for (const int page_size : {1, 2, 3, 16, 100, 256}) {
    const int pages = ceil_div(20, page_size);
    AttentionScript script = one_request(page_size, pages * page_size);
    script.page_count = pages;
    for (int i = 0; i < pages; ++i) script.page_tables[0][i] = PageId{pages - 1 - i};
    // The last has no padding after its scales.
    for (const AttentionShape& shape :
         {AttentionShape{LatentShape{1}}, {GroupedShape{1, 1, 64}}, {GroupedShape{4, 4, 128}}}) {
      EXPECT_TRUE(all_finite(script.check_fp8(backend(), shape)));
    }
  }
}

// The smallest scale is reached by some runs at 2^-57, and leaves few codes but zero at 2^-72.
TEST_P(Fp8Cache, VeryLargeAndVerySmallValues) {
  for (const AttentionShape& shape : kShapes) {
    for (const float size : {0x1p100F, 0x1p14F, 0x1p-57F, 0x1p-72F}) {
      const HostMatrix out = one_request(3, 12).check_fp8(backend(), shape, varied_entries(size));
      EXPECT_TRUE(all_finite(out));
      EXPECT_GT(std::ranges::max(out.values), size);
    }
  }
}

TEST_P(Fp8Cache, Zeros) {
  const Entries zeros = {[](int /*request*/, int /*position*/, int width) { return HostMatrix(1, width); }};
  for (const AttentionShape& shape : kShapes) {
    const HostMatrix out = one_request(3, 12).check_fp8(backend(), shape, zeros);
    EXPECT_TRUE(close(out, HostMatrix(out.rows, out.cols), {}));
  }
}

// The last channel belongs to a latent's rotated key, or to the last head's value.
TEST_P(Fp8Cache, AValueThatIsNotFiniteSpoilsItsRun) {
  constexpr int kSpoilt = 4;
  AttentionScript script(3, {9});
  script.steps = {{prompt(0, 0, kSpoilt - 1)}, {generated(0, kSpoilt - 1, 3)}, {prompt(0, kSpoilt + 2, 3)}};
  for (const AttentionShape& shape : kShapes) {
    for (const float fault : {NAN, INFINITY, -INFINITY}) {
      const auto make = [fault](int request, int position, int width) {
        HostMatrix entry = varied_entries().make(request, position, width);
        if (position == kSpoilt) entry.values.back() = fault;
        return entry;
      };
      const HostMatrix out = script.check_fp8(backend(), shape, {make});
      EXPECT_TRUE(all_finite(out.slice_rows(0, kSpoilt)));
      const HostMatrix run =
          out.slice_rows(kSpoilt, out.rows - kSpoilt).slice_cols(out.cols - kCacheGroup, kCacheGroup);
      EXPECT_TRUE(close(run, HostMatrix(run.rows, run.cols, NAN), {})) << describe(shape) << ", " << fault;
    }
  }
}

BALEEN_ON_BACKENDS(Fp8Cache, kernels_and_reference());

using Fp8CacheAndReference = BackendTest;

// The reference does not round to BF16 first, so one value in 32 lands on a tie, and half of those get the
// next code, which is 9% away. That is noise of 1.1% in each value, and twice that in each score: with the
// 0.7% of a plain cache, 2.6%. The same ratio scales the bound for one element.
TEST_P(Fp8CacheAndReference, AgreeAfterTheNormAndTheRotation) {
  constexpr Tolerance kTolerance{.relative = kBf16Rounding, .of_row = 0.3, .overall = 0.03};
  AttentionScript script = one_request(16, 40);
  script.fp8 = true;
  for (const AttentionShape& shape : kShapes) {
    EXPECT_TRUE(close(script.play(backend(), shape), script.play(reference(), shape), kTolerance))
        << describe(shape);
  }
}

BALEEN_ON_TUNED_BACKENDS(Fp8CacheAndReference);

}  // namespace
}  // namespace baleen::test
