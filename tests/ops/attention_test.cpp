#include <algorithm>

#include "ops/attention_script.h"
#include "support/backends.h"
#include "support/compare.h"
#include "support/random.h"

namespace baleen::test {
namespace {

// The reference rounds nothing. Up to three roundings to BF16 reach a score, each with noise of 0.42 * 2^-8,
// and scores are of size two; up to four more reach the output directly. That makes 0.7% at most. A single
// head may be three times the size of its row.
constexpr Tolerance kTolerance{.relative = kBf16Rounding, .of_row = 0.08, .overall = 0.008};

class Attention : public BackendTest {
 protected:
  HostMatrix check(const AttentionShape& shape, const AttentionScript& script) {
    HostMatrix out = script.play(backend(), shape);
    EXPECT_TRUE(close(out, script.play(reference(), shape), kTolerance)) << describe(shape);
    script.check_fp8(backend(), shape);
    return out;
  }

  void check_prompts(const AttentionShape& shape) {
    AttentionScript script(16, {1, 270, 64, 17});
    script.steps = {{}, {prompt(0, 0, 1), prompt(1, 0, 270), prompt(2, 0, 64), prompt(3, 0, 17)}};
    check(shape, script);
  }

  // No prompt row is involved, so a fault here lies with the generated role.
  void check_generated(const AttentionShape& shape) {
    AttentionScript script(16, {140, 3});
    script.steps = {{generated(0, 0)},
                    {padding(2)},
                    {generated(1, 0, 2), padding(1), generated(0, 1, 138), padding(3)},
                    {generated(0, 139), generated(1, 2)}};
    check(shape, script);
  }

  // Short, so that it can be run with many heads.
  void check_mixed(const AttentionShape& shape, int length) {
    AttentionScript script(3, {length + 2, 4});
    script.steps = {{prompt(0, 0, length)},
                    {padding(1), generated(0, length), prompt(1, 0, 3)},
                    {generated(1, 3), generated(0, length + 1)}};
    check(shape, script);
  }

  // The second request's history is the first one's pages, written in the same step.
  void check_shared_prefix(const AttentionShape& shape) {
    AttentionScript script(16, {40, 50, 33});
    std::copy_n(script.page_tables[0].begin(), 2, script.page_tables[1].begin());
    std::copy_n(script.page_tables[0].begin(), 2, script.page_tables[2].begin());
    script.steps = {{generated(2, 32), prompt(1, 32, 18), prompt(0, 0, 40)}};
    check(shape, script);
  }

  // A long history would take the reference minutes to write, so it is made of the pages of short prompts,
  // drawn again and again.
  void check_long_context(const AttentionShape& shape) {
    constexpr int kPage = 16;
    constexpr int kDonors = 12;
    const std::vector<int> starts = {496, 1008, 2032, 4080, 8992};
    std::vector<int> lengths(kDonors, kPage);
    for (const int start : starts) lengths.push_back(start + 2 * kPage);
    AttentionScript script(kPage, lengths);
    script.steps.resize(3);
    for (int donor = 0; donor < kDonors; ++donor) script.steps[0].push_back(prompt(donor, 0, kPage));
    Random random(1);
    for (int i = 0; i < static_cast<int>(starts.size()); ++i) {
      const int request = kDonors + i;
      // Each stretch of the history favours other pages, so that leaving one out shows.
      for (int page = 0; page < starts[i] / kPage; ++page) {
        script.page_tables[request][page] = script.page_tables[(page / 24 + random.below(3)) % kDonors][0];
      }
      const int prompt_rows = i < 2 ? kPage - 1 : 2;
      script.steps[1].push_back(prompt(request, starts[i], prompt_rows));
      script.steps[2].push_back(generated(request, starts[i] + prompt_rows, i < 2 ? 3 : 1));
    }
    const HostMatrix together = check(shape, script);

    AttentionScript alone = script;
    alone.steps.resize(1);
    for (size_t step = 1; step < script.steps.size(); ++step) {
      for (const Piece& piece : script.steps[step]) alone.steps.push_back({piece});
    }
    EXPECT_TRUE(same_bits(alone.play(twin(), shape), together)) << "each request alone";
  }

  void check_invariance(const AttentionShape& shape, bool fp8) {
    const std::vector<int> prompts = {300, 65, 1, 130};
    constexpr int kOutput = 5;
    std::vector<int> lengths = prompts;
    for (int& length : lengths) length += kOutput;

    AttentionScript plain(16, lengths);
    plain.fp8 = fp8;
    for (int request = 0; request < static_cast<int>(prompts.size()); ++request) {
      plain.steps.push_back({prompt(request, 0, prompts[request])});
      for (int i = 0; i < kOutput; ++i) plain.steps.push_back({generated(request, prompts[request] + i)});
    }
    const HostMatrix expected = plain.play(backend(), shape);

    for (const int page_size : {1, fp8 ? 2 : 16, 3, fp8 ? 100 : 64, 256}) {
      Random random(page_size);
      AttentionScript script(page_size, lengths);
      script.fp8 = fp8;
      if (page_size % 2 == 0) script.spare = {.rows = 200, .generated_rows = 40, .segments = 5};
      std::vector<int> done(prompts.size());
      while (done != lengths) {
        std::vector<Piece>& step = script.steps.emplace_back();
        if (random.below(2) == 0) step.push_back(padding(1 + random.below(40)));
        for (const int request : random.permutation(static_cast<int>(prompts.size()))) {
          const bool prompting = done[request] < prompts[request];
          const int left = (prompting ? prompts[request] : lengths[request]) - done[request];
          const int rows = std::min(left, random.below(prompting && random.below(3) > 0 ? 150 : 4));
          if (rows == 0) continue;
          step.insert(prompting ? step.end() : step.begin(), prompting
                                                                 ? prompt(request, done[request], rows)
                                                                 : generated(request, done[request], rows));
          done[request] += rows;
        }
      }
      EXPECT_TRUE(same_bits(script.play(page_size == 3 ? twin() : backend(), shape), expected))
          << describe(shape) << ", cut at random, page size " << page_size;
    }
  }

  // The second request reuses all the whole pages of the first one's prompt, a step later.
  void check_prefix_hits(const AttentionShape& shape) {
    constexpr int kPrompt = 258;
    constexpr int kLength = kPrompt + 3;
    for (const bool fp8 : {false, true}) {
      // Both requests have the same tokens.
      const Entries same = {
          [](int /*request*/, int position, int width) { return varied_entries().make(0, position, width); }};
      AttentionScript missed(16, {kLength, kLength});
      missed.fp8 = fp8;
      missed.entries = same;
      missed.steps = {{prompt(1, 0, kPrompt + 1)}, {generated(1, kPrompt + 1, 2)}};
      const HostMatrix expected = missed.play(backend(), shape);

      for (const int page_size : {1, 7, 48, 65, 129, 255, 256}) {
        const int reused = kPrompt / page_size * page_size;
        AttentionScript hit(page_size, {kLength, kLength});
        hit.fp8 = fp8;
        hit.entries = same;
        std::copy_n(hit.page_tables[0].begin(), reused / page_size, hit.page_tables[1].begin());
        hit.steps = {{prompt(0, 0, kPrompt)},
                     {generated(0, kPrompt), prompt(1, reused, kPrompt + 1 - reused)},
                     {generated(1, kPrompt + 1, 2)}};
        EXPECT_TRUE(same_bits(hit.play(backend(), shape).slice_rows(kPrompt + 1, kLength - reused),
                              expected.slice_rows(reused, kLength - reused)))
            << describe(shape) << (fp8 ? ", FP8 cache" : "") << ", page size " << page_size;
      }
    }
  }

  // Enough rows that a back end might share out the work differently.
  void check_large_batch(const AttentionShape& shape, bool fp8) {
    constexpr int kPrompt = 260;
    constexpr int kRows = 150;
    AttentionScript script(64, {kPrompt + kRows});
    script.fp8 = fp8;
    script.steps = {{prompt(0, 0, kPrompt)}, {generated(0, kPrompt, kRows)}};
    const HostMatrix together = script.play(backend(), shape);
    script.steps.pop_back();
    for (int done = 0, rows = 1; done < kRows; done += rows, rows = std::min(2 * rows, kRows - done)) {
      script.steps.push_back({generated(0, kPrompt + done, rows)});
    }
    EXPECT_TRUE(same_bits(script.play(backend(), shape), together));
  }
};

using LatentAttention = Attention;

TEST_P(LatentAttention, Prompts) { check_prompts(LatentShape{2}); }
TEST_P(LatentAttention, GeneratedRowsAndPadding) { check_generated(LatentShape{3}); }
TEST_P(LatentAttention, SharedPrefix) { check_shared_prefix(LatentShape{2}); }
TEST_P(LatentAttention, SameBitsAfterAPrefixHit) { check_prefix_hits(LatentShape{1}); }
TEST_P(LatentAttention, LongContext) { check_long_context(LatentShape{2}); }
TEST_P(LatentAttention, SameBitsHoweverCutAndPaged) { check_invariance(LatentShape{3}, false); }
TEST_P(LatentAttention, SameBitsHoweverCutAndPagedInFp8) { check_invariance(LatentShape{2}, true); }
TEST_P(LatentAttention, SameBitsInALargeBatch) { check_large_batch(LatentShape{16}, false); }
TEST_P(LatentAttention, SameBitsInALargeBatchInFp8) { check_large_batch(LatentShape{4}, true); }

TEST_P(LatentAttention, EveryHeadCount) {
  for (const int heads : {1, 16, 20, 64, 128}) check_mixed(LatentShape{heads}, heads > 20 ? 2 : 18);
}

TEST_P(LatentAttention, EveryWeightDtype) {
  for (const DType dtype : {DType::kF16, DType::kF32, DType::kFp8}) check_mixed(LatentShape{3, dtype}, 20);
}

using GroupedAttention = Attention;

TEST_P(GroupedAttention, Prompts) {
  check_prompts(GroupedShape{4, 2, 64});
  check_prompts(GroupedShape{3, 1, 128});
}

TEST_P(GroupedAttention, GeneratedRowsAndPadding) {
  check_generated(GroupedShape{9, 3, 64});
  check_generated(GroupedShape{4, 2, 128});
}

TEST_P(GroupedAttention, SharedPrefix) { check_shared_prefix(GroupedShape{4, 2, 64}); }
TEST_P(GroupedAttention, SameBitsAfterAPrefixHit) { check_prefix_hits(GroupedShape{2, 2, 64}); }
TEST_P(GroupedAttention, LongContext) { check_long_context(GroupedShape{4, 2, 64}); }
TEST_P(GroupedAttention, SameBitsInALargeBatch) { check_large_batch(GroupedShape{16, 8, 64}, false); }
TEST_P(GroupedAttention, SameBitsInALargeBatchInFp8) { check_large_batch(GroupedShape{16, 8, 64}, true); }

TEST_P(GroupedAttention, SameBitsHoweverCutAndPaged) {
  check_invariance(GroupedShape{6, 2, 64}, false);
  check_invariance(GroupedShape{2, 1, 128}, false);
}

TEST_P(GroupedAttention, SameBitsHoweverCutAndPagedInFp8) {
  check_invariance(GroupedShape{3, 3, 64}, true);
  check_invariance(GroupedShape{2, 1, 128}, true);
}

TEST_P(GroupedAttention, EveryGrouping) {
  for (const GroupedShape& shape : {GroupedShape{1, 1, 64},
                                    {5, 5, 128},
                                    {16, 8, 64},
                                    {32, 8, 128},
                                    {14, 2, 64},
                                    {32, 2, 128},
                                    {40, 1, 64}}) {
    check_mixed(shape, 37);
  }
}

using PartialAttention = Attention;

TEST_P(PartialAttention, ChosenLatents) {
  check_prompts(SparseShape{{1}, 70});
  check_generated(SparseShape{{2}, 64});
  check_shared_prefix(SparseShape{{2}, 20});
  check_mixed(SparseShape{{64}, 2}, 3);
}

TEST_P(PartialAttention, WindowsAndSinks) {
  for (const int window : {0, 1, 100, 128}) {
    check_prompts(WindowedShape{{4, 2, 64}, window});
    check_generated(WindowedShape{{3, 1, 128}, window});
  }
}

TEST_P(PartialAttention, PooledEntries) {
  for (const PooledShape& shape : {PooledShape{{2}, 128}, {{1}, 100, 4, 20}, {{3}, 16, 128}}) {
    check_prompts(shape);
    check_generated(shape);
  }
  for (const int heads : {20, 64, 128}) check_mixed(PooledShape{{heads}, 5, 4, 2}, 13);
}

TEST_P(PartialAttention, LongContext) {
  check_long_context(SparseShape{{1}, 300});
  check_long_context(PooledShape{{2}, 128, 4, 300});
  check_long_context(PooledShape{{33}, 128, 16});
}

TEST_P(PartialAttention, SameBitsHoweverCutPagedAndBatched) {
  for (const AttentionShape& shape :
       {AttentionShape(SparseShape{{2}, 70}), AttentionShape(WindowedShape{{4, 2, 64}, 100}),
        AttentionShape(PooledShape{{2}, 100, 4, 70})}) {
    check_prefix_hits(shape);
    for (const bool fp8 : {false, true}) {
      check_invariance(shape, fp8);
      check_large_batch(shape, fp8);
    }
  }
}

BALEEN_ON_TUNED_KERNELS(PartialAttention);
BALEEN_ON_TUNED_KERNELS(LatentAttention);
BALEEN_ON_TUNED_KERNELS(GroupedAttention);

}  // namespace
}  // namespace baleen::test
