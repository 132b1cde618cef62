// Operations that follow one another with nothing between them, so that their kernels overlap, and the same
// under a graph that was captured before the rows had their positions.

#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "support/backends.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/workbench.h"

namespace baleen::test {
namespace {

constexpr int kRows = 40;
constexpr int kLayers = 3;
constexpr int kPage = 7;
constexpr int kPages = 250;
constexpr int kSteps = kPage * kPages / kRows;
constexpr StepLimits kLimits = {.rows = kRows, .generated_rows = kRows};

struct LayerKind {
  // Gives the operation of a new layer, with a cache of its own.
  std::function<std::function<void()>(Workbench&, const RowLayout&, Matrix queries, Matrix out, Scratch)>
      make;
  int query_width = 0;
  int out_width = 0;
  size_t scratch_bytes = 0;
};

// The parameter is the cache's dtype.
class Replay : public testing::TestWithParam<DType> {
 protected:
  void SetUp() override {
    skip_unless_available("cuda");
    if (!IsSkipped() && !HasFailure()) backend_ = make_backend("cuda");
  }

  // One request generates all the rows. The layers share their scratch, and each takes its queries from the
  // output of the one before.
  HostMatrix generate(const LayerKind& kind, bool captured) {
    Workbench bench(*backend_);
    Stream& stream = bench.stream();
    std::vector<int32_t> all_positions(size_t{kSteps} * kRows);
    std::iota(all_positions.begin(), all_positions.end(), 0);
    std::vector<PageId> pages;
    for (const int page : Random(1).permutation(kPages)) pages.push_back(PageId{page});
    int32_t* positions = bench.array(std::vector<int32_t>(kRows, -1), Workbench::Access::kWritable);
    const RowLayout layout = {.generated_rows = kRows,
                              .positions = positions,
                              .first_pages = bench.array(std::vector<int32_t>(kRows)),
                              .pages = bench.array(pages)};

    std::vector<Matrix> activations;
    for (int i = 0; i <= kLayers; ++i) {
      activations.push_back(
          bench.input(random_matrix(kRows, kind.query_width, i), DType::kBf16, Workbench::Access::kWritable));
    }
    const Scratch scratch = bench.scratch(kind.scratch_bytes);
    std::vector<std::function<void()>> layers;
    for (int i = 0; i < kLayers; ++i) {
      layers.push_back(kind.make(bench, layout, activations[i],
                                 activations[i + 1].slice_cols(0, kind.out_width), scratch));
    }
    const auto graph = stream.capture([&] {
      for (const auto& layer : layers) layer();
    });

    for (size_t first = 0; first < all_positions.size(); first += kRows) {
      stream.upload(positions, &all_positions[first], kRows * sizeof(int32_t));
      if (captured) {
        stream.replay(*graph);
        continue;
      }
      for (const auto& layer : layers) {
        // A kernel that reads too early would otherwise find the same stale results in both runs.
        stream.fill(scratch.data(), std::byte{0xFF}, scratch.size());
        layer();
        stream.synchronize();
      }
    }
    return bench.read(activations.back());
  }

  void check(const LayerKind& kind) {
    const HostMatrix expected = generate(kind, false);
    for (const float value : expected.values) ASSERT_TRUE(std::isfinite(value));
    EXPECT_TRUE(same_bits(generate(kind, true), expected));
  }

  void check_latent(const LatentShape& shape) {
    const auto weights = backend_->pack_latent(shape, random_weight(shape.up_projection(), 1));
    const auto make_layer = [&](Workbench& bench, const RowLayout& layout, Matrix queries, Matrix out,
                                Scratch scratch) {
      const LatentAttentionArgs args = {
          .queries = queries,
          .latents = input_of(bench, LatentShape::cache_width(), 7),
          .norm_weight = bench.array(std::vector<float>(LatentShape::kLatent, 1)),
          .weights = weights.get(),
          .rotary = rotary_of(bench),
          .softmax_scale = 0.3F,
          .layout = layout,
          .cache = cache_of(bench, LatentShape::cache_width()),
          .out = out,
          .scratch = scratch};
      return [&bench, args] { bench.stream().latent_attention(args); };
    };
    check({make_layer, shape.heads * (LatentShape::kUnrotated + LatentShape::kRotary),
           shape.heads * LatentShape::kValue, backend_->attention_scratch_bytes(shape, kLimits)});
  }

  void check_grouped(const GroupedShape& shape) {
    const auto make_layer = [&](Workbench& bench, const RowLayout& layout, Matrix queries, Matrix out,
                                Scratch scratch) {
      const GroupedAttentionArgs args = {.shape = shape,
                                         .queries = queries,
                                         .keys = input_of(bench, shape.cache_width() / 2, 7),
                                         .values = input_of(bench, shape.cache_width() / 2, 8),
                                         .rotary = rotary_of(bench),
                                         .softmax_scale = 0.5F,
                                         .layout = layout,
                                         .cache = cache_of(bench, shape.cache_width()),
                                         .out = out,
                                         .scratch = scratch};
      return [&bench, args] { bench.stream().grouped_attention(args); };
    };
    const int width = shape.heads * shape.head_size;
    check({make_layer, width, width, backend_->attention_scratch_bytes(shape, kLimits)});
  }

  static PagedCache cache_of(Workbench& bench, int width) {
    return {bench.scratch(cache_token_bytes(GetParam(), width) * kPage * kPages).data(), kPage, kPages,
            GetParam() == DType::kFp8};
  }

  static Matrix input_of(Workbench& bench, int width, uint64_t seed) {
    return bench.input(random_matrix(kRows, width, seed), DType::kBf16);
  }

  static Rotary rotary_of(Workbench& bench) { return {bench.array(random_matrix(1, 64, 9).values)}; }

  std::unique_ptr<Backend> backend_;
};

TEST_P(Replay, NarrowLatentAttention) { check_latent({.heads = 16}); }
TEST_P(Replay, WideLatentAttention) { check_latent({.heads = 70}); }
TEST_P(Replay, GroupedAttentionOfSize64) { check_grouped({.heads = 16, .kv_heads = 8, .head_size = 64}); }
TEST_P(Replay, GroupedAttentionOfSize128) { check_grouped({.heads = 12, .kv_heads = 3, .head_size = 128}); }

INSTANTIATE_TEST_SUITE_P(, Replay, testing::Values(DType::kBf16, DType::kFp8),
                         [](const auto& test) { return std::string(name_of(test.param)); });

}  // namespace
}  // namespace baleen::test
