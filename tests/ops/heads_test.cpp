// Preparing heads, pooling them, and choosing among them.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/row_test.h"

namespace baleen::test {
namespace {

using Norm = HeadsArgs::Norm;
using Rotation = HeadsArgs::Rotation;
using Rounding = HeadsArgs::Rounding;

constexpr int kSize = IndexerShape::kHeadSize;

std::vector<int32_t> counting(int first, int count) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

// Generated rows of one request.
RowLayout layout_of(Workbench& bench, const std::vector<int32_t>& positions,
                    const std::vector<int>& pages = {0}) {
  std::vector<PageId> ids(pages.size());
  std::ranges::transform(pages, ids.begin(), [](int page) { return PageId{page}; });
  return {static_cast<int>(positions.size()), bench.array(positions),
          bench.array(std::vector<int32_t>(positions.size())), bench.array(ids)};
}

Rotary no_rotation(Workbench& bench) { return {bench.array(std::vector<float>(HeadsArgs::kRotary / 2))}; }

using Heads = RowTest;

TEST_P(Heads, EveryNormRotationAndRounding) {
  for (const HeadsArgs& kind :
       {HeadsArgs{.size = 512, .norm = Norm::kRms},
        {.size = 512, .norm = Norm::kRms, .rounding = Rounding::kUnrotatedFp8},
        {.size = kSize, .norm = Norm::kLayer, .rotation = Rotation::kFirstHalves},
        {.size = kSize, .rotation = Rotation::kFirstHalves, .rounding = Rounding::kHadamardFp8},
        {.size = kSize, .norm = Norm::kRms, .rounding = Rounding::kHadamardMxfp4}}) {
    const HostMatrix input = random_activations(20, 3 * kind.size, 1);
    check_rows(
        input.rows, {.relative = kBf16Rounding, .of_row = 64 * kF32Rounding}, [&](Backend& device) -> Run {
          return [&](int first, int count) {
            Workbench bench(device);
            HeadsArgs args = kind;
            args.rows =
                bench.input(input.slice_rows(first, count), bench.activation(), Workbench::Access::kWritable);
            args.weight = bench.array(random_matrix(1, kind.size, 2).values);
            args.bias =
                kind.norm == Norm::kLayer ? bench.array(random_matrix(1, kind.size, 3).values) : nullptr;
            args.eps = 0.1F;
            args.rotary = {bench.array(random_matrix(1, HeadsArgs::kRotary / 2, 4).values), 1.1F};
            args.layout = layout_of(bench, counting(1'000'000 + first, count));
            bench.stream().prepare_heads(args);
            return bench.read(args.rows);
          };
        });
  }
}

// The transform spreads 26 in channel 1 over all as 2.298, with alternating signs.
TEST_P(Heads, AreRoundedAfterTheTransform) {
  for (const auto& [rounding, rounded] :
       {std::pair{Rounding::kHadamardFp8, 2.25F}, {Rounding::kHadamardMxfp4, 2.0F}}) {
    Workbench bench(backend());
    HostMatrix head(1, kSize);
    head.at(0, 1) = 26;
    const Matrix rows = bench.input(head, bench.activation(), Workbench::Access::kWritable);
    bench.stream().prepare_heads({.rows = rows,
                                  .size = kSize,
                                  .rotary = no_rotation(bench),
                                  .rounding = rounding,
                                  .layout = layout_of(bench, {0})});
    for (int c = 0; c < kSize; ++c) head.at(0, c) = c % 2 == 0 ? rounded : -rounded;
    EXPECT_TRUE(same_bits(bench.read(rows), head));
  }
}

class Pool : public BackendTest {
 protected:
  static HostMatrix run(Backend& device, int ratio, int overlap, int chunk, int page_size) {
    constexpr int kWidth = 160;
    const int channels = overlap * kWidth;
    const HostMatrix projected = random_matrix(kManyRows, 2 * channels, 1);
    const std::vector<int> pages = Random(2).permutation(ceil_div(kManyRows, page_size));
    Workbench bench(device);
    const PagedCache state{bench.scratch(sizeof(float) * projected.cols * page_size * pages.size()).data(),
                           page_size, static_cast<int>(pages.size())};
    const Matrix input = bench.input(projected, DType::kF32);
    const Matrix out = bench.output(kManyRows, kWidth, DType::kF32);
    const float* bias = bench.array(random_matrix(ratio, channels, 3).values);
    const RowLayout layout = layout_of(bench, counting(0, kManyRows), pages);
    for (int first = 0; first < kManyRows; first += chunk) {
      const int count = std::min(chunk, kManyRows - first);
      bench.stream().pool({input.slice_rows(first, count), bias, ratio, layout.singly({first, count}), state,
                           out.slice_rows(first, count)});
    }
    return bench.read(out);
  }
};

TEST_P(Pool, HalfFilledRunsCarryOverToTheNextCall) {
  for (const auto& [ratio, overlap] : {std::pair{4, 2}, {128, 1}}) {
    const HostMatrix whole = run(backend(), ratio, overlap, kManyRows, 16);
    EXPECT_TRUE(close(whole, run(reference(), ratio, overlap, kManyRows, 16), {.of_row = 64 * kF32Rounding}));
    for (const int chunk : {1, 7, 130})
      EXPECT_TRUE(same_bits(run(twin(), ratio, overlap, chunk, 3), whole)) << chunk;
  }
}

// Small integers make every score exact, so that all back ends must choose alike, among ties too.
class SelectKeys : public BackendTest {
 protected:
  struct Case {
    int heads;
    int kept;
    std::vector<int32_t> positions;
    int tokens_per_entry = 1;
    int page_size = 16;
    int largest_weight = 2000;
  };

  static HostMatrix integers(int rows, int cols, int largest, uint64_t seed) {
    HostMatrix values(rows, cols);
    Random random(seed);
    for (float& value : values.values) value = static_cast<float>(random.below(2 * largest + 1) - largest);
    return values;
  }

  static std::vector<int32_t> choose(Backend& device, const Case& c, bool fp8) {
    constexpr int kMostStored = 3072;  // later pages repeat earlier ones
    const int length = std::ranges::max(c.positions) + 1;
    const int stored = std::min(length, kMostStored);
    const int page_count = ceil_div(stored, c.page_size);
    std::vector<int> pages = Random(1).permutation(page_count);
    for (Random random(2); std::ssize(pages) * c.page_size < length;)
      pages.push_back(random.below(page_count));

    Workbench bench(device);
    PagedCache cache{nullptr, c.page_size, page_count, fp8, c.tokens_per_entry};
    cache.data = bench
                     .scratch(cache_token_bytes(fp8 ? DType::kFp8 : bench.activation(), kSize) *
                              cache.page_entries() * page_count)
                     .data();
    bench.stream().prepare_heads({.rows = bench.input(integers(stored, kSize, 2, 3), DType::kF32),
                                  .size = kSize,
                                  .rotary = no_rotation(bench),
                                  .layout = layout_of(bench, counting(0, stored), pages),
                                  .cache = cache});
    const int rows = static_cast<int>(c.positions.size());
    const IndexerShape shape{c.heads, c.kept, length / c.tokens_per_entry};
    const SelectArgs args{.shape = shape,
                          .queries = bench.input(integers(rows, c.heads * kSize, 2, 4), bench.activation()),
                          .weights = bench.input(integers(rows, c.heads, c.largest_weight, 5), DType::kF32),
                          .layout = layout_of(bench, c.positions, pages),
                          .cache = cache,
                          .chosen = bench.output_array<int32_t>(c.positions.size() * c.kept),
                          .scratch = bench.scratch(device.attention_scratch_bytes(shape, {rows, rows}))};
    bench.stream().select_keys(args);
    return bench.read(args.chosen, c.positions.size() * c.kept);
  }

  void check(const Case& c) {
    const std::vector<int32_t> expected = choose(reference(), c, false);
    ASSERT_GE(std::ranges::max(expected), c.kept);
    for (const bool fp8 : {false, true}) EXPECT_TRUE(choose(backend(), c, fp8) == expected) << "FP8: " << fp8;
  }
};

TEST_P(SelectKeys, BelowAtAndFarPastTheNumberKept) {
  check({64, 100, {98, 99, 100, -1, 101, 127, 128, 1000}});
}
TEST_P(SelectKeys, ManyRows) { check({16, 33, counting(0, kManyRows), 1, 3}); }
TEST_P(SelectKeys, PooledEntries) { check({5, 20, counting(70, 150), 4, 6}); }
TEST_P(SelectKeys, TiesGoToTheEarlierKey) { check({2, 200, {300, 2999}, 1, 16, 1}); }
TEST_P(SelectKeys, LongContext) { check({8, 2048, {2048, 9000, 70'001}}); }

BALEEN_ON_TUNED_BACKENDS(Heads);
BALEEN_ON_TUNED_BACKENDS(Pool);
BALEEN_ON_TUNED_KERNELS(SelectKeys);

}  // namespace
}  // namespace baleen::test
