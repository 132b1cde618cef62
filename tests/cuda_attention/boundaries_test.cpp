// Lengths and batch sizes at which the CUDA kernels change how they cut the work.

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>
#include <vector>

#include "ops/attention_script.h"
#include "support/backends.h"
#include "support/compare.h"
#include "support/random.h"

namespace baleen::test {
namespace {

// The bound that tests/ops derives for one back end, times the square root of two, as both of these round.
constexpr Tolerance kTolerance{.relative = 2 * kBf16Rounding, .of_row = 0.113, .overall = 0.0113};

constexpr int kPage = 16;
constexpr int kDonors = 24;

// A script whose first step writes one page for each of the first kDonors requests. Request kDonors + i has
// `starts[i]` tokens of history made of those pages, and `rows` positions of its own. Each stretch of a
// history favours other pages, so that leaving one out shows.
AttentionScript with_histories(const std::vector<int>& starts, int rows) {
  std::vector<int> lengths(kDonors, kPage);
  lengths.resize(kDonors + starts.size(), rows);
  AttentionScript script(kPage, lengths);
  std::vector<Piece>& step = script.steps.emplace_back();
  for (int donor = 0; donor < kDonors; ++donor) step.push_back(prompt(donor, 0, kPage));
  Random random(1);
  for (size_t i = 0; i < starts.size(); ++i) {
    std::vector<PageId> history(starts[i] / kPage);
    for (size_t page = 0; page < history.size(); ++page) {
      history[page] = script.page_tables[(page * kDonors / history.size() + random.below(2)) % kDonors][0];
    }
    std::vector<PageId>& table = script.page_tables[kDonors + i];
    table.insert(table.begin(), history.begin(), history.end());
  }
  return script;
}

class Boundaries : public testing::TestWithParam<AttentionShape> {
 protected:
  void SetUp() override { skip_unless_available("cuda"); }

  static HostMatrix play(const AttentionScript& script) {
    return script.play(*make_backend("cuda"), GetParam());
  }

  static HostMatrix check(const AttentionScript& script) {
    script.check_fp8(*make_backend("cuda"), GetParam());
    HostMatrix out = play(script);
    EXPECT_TRUE(close(out, script.play(*make_backend("cpu", 0), GetParam()), kTolerance));
    return out;
  }
};

// Tiles have 64 keys. Most of these counts of tiles are the last before one of the shapes gains a split.
TEST_P(Boundaries, GeneratedRowsAroundTilesAndSplits) {
  std::vector<int> starts;
  for (const int tiles : {1, 2, 3, 4, 6, 9, 12, 16, 36, 64, 128, 160}) starts.push_back(tiles * 64 - kPage);
  AttentionScript script = with_histories(starts, kPage + 2);
  script.steps.resize(2);
  for (size_t i = 0; i < starts.size(); ++i) {
    script.steps[1].push_back(generated(kDonors + static_cast<int>(i), starts[i], kPage + 2));
  }
  const HostMatrix together = check(script);

  const std::vector<Piece> pieces = std::exchange(script.steps[1], {});
  for (const Piece& piece : pieces) script.steps.push_back({padding(piece.request % 3), piece});
  EXPECT_TRUE(same_bits(play(script), together)) << "each request alone";
}

// The most splits, many windows, and the largest angles.
TEST_P(Boundaries, TheLongestContext) {
  constexpr int kStart = 163'840 - kPage;
  // Expanding so many keys for many heads would take the CPU too long.
  const auto* latent = std::get_if<LatentShape>(&GetParam());
  const int prompt_start = latent != nullptr && latent->heads > 16 ? 10'000 : kStart;
  AttentionScript script = with_histories({kStart, prompt_start}, kPage);
  script.steps.push_back({generated(kDonors, kStart, 2), prompt(kDonors + 1, prompt_start, 3)});
  check(script);
}

// These limits give windows of 2,048 keys, and the spare rows windows of nearly 4,000 or more.
TEST_P(Boundaries, PromptsAroundWindows) {
  const std::vector<int> starts = {2048 - 2 * kPage, 4096 - kPage, 1920, 0};
  const std::vector<int> rows = {140, 17, 128, 129};
  AttentionScript script = with_histories(starts, 140);
  const auto piece = [&](int i, int first, int count) {
    return prompt(kDonors + i, starts[i] + first, count);
  };
  script.steps.resize(2);
  for (int i = 0; i < 4; ++i) script.steps[1].push_back(piece(i, 0, rows[i]));
  const HostMatrix expected = check(script);

  script.spare.rows = 2048;
  EXPECT_TRUE(same_bits(play(script), expected)) << "with larger windows";

  script.spare.rows = 0;
  script.steps.resize(1);
  script.steps.push_back({piece(3, 0, 65), piece(0, 0, 32)});
  script.steps.push_back({piece(0, 32, 1), piece(1, 0, 16)});
  script.steps.push_back({piece(2, 0, 128)});
  script.steps.push_back({piece(1, 16, 1), piece(3, 65, 64), piece(0, 33, 107)});
  EXPECT_TRUE(same_bits(play(script), expected)) << "cut elsewhere";
}

// More segments than a pass takes, then more generated rows than a launch takes.
TEST_P(Boundaries, ManyShortRequests) {
  constexpr int kRequests = 140;
  AttentionScript script(5, std::vector<int>(kRequests, 4));
  script.steps.resize(2);
  for (int request = 0; request < kRequests; ++request) {
    script.steps[0].push_back(prompt(request, 0, 1 + request % 3));
    script.steps[1].push_back(generated(request, 1 + request % 3));
    if (request % 9 == 0) script.steps[1].push_back(padding(1));
  }
  check(script);
}

// A warp widens FP8 codes by a shorter way unless one of its scales is above 1. At the first size a few are.
TEST_P(Boundaries, SmallAndLargeScales) {
  AttentionScript script(100, {200});
  script.steps = {{prompt(0, 0, 130)}, {generated(0, 130, 70)}};
  for (const float size : {0x1p6F, 0x1p100F}) {
    script.check_fp8(*make_backend("cuda"), GetParam(), varied_entries(size));
  }
}

std::string name_shape(const testing::TestParamInfo<AttentionShape>& info) {
  if (const auto* latent = std::get_if<LatentShape>(&info.param))
    return "Latent" + std::to_string(latent->heads);
  return "Grouped" + std::to_string(std::get<GroupedShape>(info.param).heads);
}

// V2-Lite, heads that part-fill the wide kernel, V3, SmolLM2, and a group of several blocks of heads.
INSTANTIATE_TEST_SUITE_P(, Boundaries,
                         testing::Values(LatentShape{16}, LatentShape{37}, LatentShape{128, DType::kFp8},
                                         GroupedShape{9, 3, 64}, GroupedShape{70, 1, 128}),
                         name_shape);

// The parameter is the cache's dtype. The kernels divide by the page size with a multiplication, and an FP8
// page is laid out by it.
class EveryPageSize : public testing::TestWithParam<DType> {
 protected:
  void SetUp() override { skip_unless_available("cuda"); }

  // Without a list, all sizes.
  static void check(const AttentionShape& shape, const std::set<int>& sizes = {}) {
    constexpr int kPrompt = 257;
    const std::unique_ptr<Backend> backend = make_backend("cuda");
    const auto play = [&](int page_size) {
      AttentionScript script(page_size, {kPrompt + 2});
      script.fp8 = GetParam() == DType::kFp8;
      script.steps = {{generated(0, kPrompt, 2), prompt(0, 0, kPrompt)}};
      return script.play(*backend, shape);
    };
    const HostMatrix expected = play(1);
    ASSERT_TRUE(std::ranges::all_of(expected.values, [](float value) { return std::isfinite(value); }));
    for (int page_size = 2; page_size <= 256; ++page_size) {
      if (!sizes.empty() && !sizes.contains(page_size)) continue;
      ASSERT_TRUE(same_bits(play(page_size), expected)) << "page size " << page_size;
    }
  }
};

TEST_P(EveryPageSize, GivesLatentAttentionTheSameBits) { check(LatentShape{1}); }
// Here pages of a multiple of eight tokens take another kernel, with or without a cluster.
TEST_P(EveryPageSize, GivesManyHeadsTheSameBits) {
  for (const int heads : {37, 128}) check(LatentShape{heads}, {7, 8, 12, 24, 64, 200});
}
TEST_P(EveryPageSize, GivesGroupedAttentionTheSameBits) { check(GroupedShape{3, 3, 64}); }

INSTANTIATE_TEST_SUITE_P(, EveryPageSize, testing::Values(DType::kBf16, DType::kFp8),
                         [](const auto& test) { return std::string(name_of(test.param)); });

}  // namespace
}  // namespace baleen::test
