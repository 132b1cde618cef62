// The shared suite checks the tilings that its sizes happen to get. These tests ask for every one.

#include <gtest/gtest.h>

#include <algorithm>

#include "backend/cuda/products/mlp.h"
#include "backend/cuda/products/product.h"
#include "backend/cuda/rows/rows.h"
#include "support/backends.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/workbench.h"

namespace baleen::test {
namespace {

using cuda::Kernel;

struct Form {
  DType dtype;
  bool quantized;
};
constexpr Form kForms[] = {{DType::kBf16, false}, {DType::kFp8, true},   {DType::kFp8, false},
                           {DType::kInt8, false}, {DType::kInt4, false}, {DType::kMxfp4, false},
                           {DType::kF16, false},  {DType::kF32, false}};

std::string describe(const Form& form) {
  return std::string(name_of(form.dtype)) + (form.quantized ? " with codes" : "");
}

// Those without clusters, which the wide tiles of other types do not have.
std::vector<cuda::Tiling> fp8_blocks() {
  std::vector<cuda::Tiling> blocks;
  for (const int width : {32, 64, 128}) {
    for (const int tile_rows : {8, 24, 64, 72, 128, 136, 192, 256}) {
      if (tile_rows > 2 * width) continue;
      for (int sharers = 1; sharers <= (tile_rows <= 64 ? 2 : 1); ++sharers) {
        blocks.push_back({.kernel = Kernel::kWide,
                          .tile_rows = tile_rows,
                          .width = width,
                          .cluster = 1,
                          .sharers = sharers,
                          .resident = sharers});
      }
    }
  }
  return blocks;
}

class Tilings : public BackendTest {
 protected:
  // Enough steps to go round every ring of stages.
  static constexpr int kInputs = 2208;

  // The rows are by default enough for clusters to take several tiles each.
  void check(const cuda::TiledWeights& weights, const Form& form, DType out_dtype, int all_rows = 1125) {
    Workbench inputs(backend());
    Operand input = inputs.input_operand(random_activations(all_rows, weights.shape.cols, 1), form.quantized);
    Arena arena(inputs.scratch(cuda::linear_scratch_bytes(weights.shape, all_rows)).data());
    inputs.finish();
    cuda::Queue queue(0);
    if (form.dtype == DType::kInt8) {
      const Operand codes = cuda::carve_linear(arena, weights.shape, all_rows);
      cuda::quantize_to_int8(queue, {.values = input.values, .out = codes}, all_rows);
      input = codes;
    }
    const auto run = [&](cuda::Tiling tiling, int rows) {
      Workbench bench(backend());
      const Matrix out = bench.output(rows, weights.shape.rows, out_dtype);
      bench.finish();
      cuda::Product product = cuda::make_product(weights, input.slice_rows(0, rows), out);
      tiling.tiles = ceil_div(rows, tiling.tile_rows);
      product.tiling = tiling;
      cuda::multiply(queue, product);
      queue.wait();
      return bench.read(out);
    };

    const HostMatrix expected = run({Kernel::kNarrow, 8}, all_rows);
    ASSERT_TRUE(std::ranges::none_of(expected.values, [](float value) { return value != value; }));
    for (int tile_rows = 8; tile_rows <= cuda::kMaxNarrowRows; tile_rows *= 2) {
      // Blocks then take a quarter, a half and the whole of a panel.
      for (const int tiles : {1, 8, 16}) {
        const int rows = tiles * tile_rows - 1;
        EXPECT_TRUE(same_bits(run({Kernel::kNarrow, tile_rows}, rows), expected.slice_rows(0, rows)))
            << tiles << " narrow tiles of " << tile_rows;
      }
    }
    const int most =
        cuda::max_wide_rows(cuda::arithmetic_of(form.dtype, form.quantized ? DType::kFp8 : DType::kBf16));
    for (int tile_rows = cuda::kBoxRows; tile_rows <= most; tile_rows += cuda::kBoxRows) {
      EXPECT_TRUE(same_bits(run({Kernel::kWide, tile_rows}, all_rows), expected))
          << "wide tiles of " << tile_rows;
    }
    if (!form.quantized) return;
    for (const char* scales : {"as they lie", "aligned"}) {
      for (const cuda::Tiling& tiling : fp8_blocks()) {
        EXPECT_TRUE(same_bits(run(tiling, all_rows), expected))
            << "blocks of " << tiling.tile_rows << " by " << tiling.width << ", " << tiling.sharers
            << " to a multiprocessor, scales " << scales;
      }
      input.scales = inputs.input(inputs.read(input.scales), DType::kF32);
      inputs.finish();
    }
  }
};

TEST_P(Tilings, AllGiveTheSameBits) {
  for (const Form& form : kForms) {
    SCOPED_TRACE(describe(form));
    const auto packed = backend().pack_matrix(random_weight({form.dtype, 259, kInputs}, 2));
    check(static_cast<const cuda::DeviceMatrix&>(*packed).weights, form, DType::kF32);
    check(static_cast<const cuda::DeviceMatrix&>(*packed).weights, form, DType::kBf16);
  }
}

TEST_P(Tilings, AllGiveTheSameBitsWithAGate) {
  for (const Form& form : kForms) {
    SCOPED_TRACE(describe(form));
    const auto packed = backend().pack_mlps(random_mlps({form.dtype, 1, kInputs, 160}, 3));
    check(static_cast<const cuda::DeviceMlps&>(*packed).gate_up, form, DType::kBf16);
  }
}

// The narrowest blocks take four steps at a time, or two, or cannot be used; and scales come four at a time.
TEST_P(Tilings, AllGiveTheSameBitsForAnyNumberOfFp8Steps) {
  for (const int steps : {1, 4, 7, 20}) {
    SCOPED_TRACE(testing::Message() << steps << " steps");
    const auto packed = backend().pack_matrix(random_weight({DType::kFp8, 259, steps * kFp8Block}, 2));
    check(static_cast<const cuda::DeviceMatrix&>(*packed).weights, {DType::kFp8, true}, DType::kBf16);
  }
}

// Here four warpgroups share a narrow block's rows, the last of them without a panel, and with tiles of 8
// rows a block has more pieces than it looks up at once.
TEST_P(Tilings, AllGiveTheSameBitsForATallWeightInStrips) {
  for (const DType dtype : {DType::kInt8, DType::kMxfp4}) {
    SCOPED_TRACE(name_of(dtype));
    const auto packed = backend().pack_matrix(random_weight({dtype, 4139, 160}, 2));
    check(static_cast<const cuda::DeviceMatrix&>(*packed).weights, {dtype, false}, DType::kBf16, 2100);
  }
}

// A cluster shares out the parts of K for few rows, and one block adds them all for many.
TEST_P(Tilings, ARoutersPartsGiveTheSameBitsForAnyNumberOfRows) {
  constexpr int kRows = 1500;
  const WeightShape shape = {DType::kBf16, 200, 4096};
  const auto packed = backend().pack_matrix(random_weight(shape, 2));
  Workbench bench(backend());
  const Operand input = bench.input_operand(random_activations(kRows, shape.cols, 1), false);
  const auto run = [&](int rows) {
    const Matrix out = bench.output(rows, shape.rows, DType::kF32);
    bench.stream().linear({input.slice_rows(0, rows), packed.get(), out});
    return bench.read(out);
  };
  const HostMatrix expected = run(kRows);
  for (const int rows : {1, 33, 34, 67, 133, 700})
    EXPECT_TRUE(same_bits(run(rows), expected.slice_rows(0, rows))) << rows << " rows";
}

// Loads on either side of each tile size, of every width of the wide kernel, and of a second and a third
// tile.
TEST_P(Tilings, AnExpertGivesTheBitsOfItsMlpAtAnyLoad) {
  const std::vector<std::vector<int>> cases = {{9, 0, 1, 0, 0, 0, 0, 0},
                                               {33, 17, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0},
                                               {64, 65, 129, 0, 0, 0, 0, 0, 1},
                                               {1, 32, 33, 0, 129},
                                               {24, 25, 40, 41, 48, 49},
                                               {1, 63, 128, 129, 0},
                                               {31, 64, 65, 97, 160, 161, 193, 225, 256, 257, 513, 0}};
  constexpr int kHidden = 288;
  for (const Form& form : kForms) {
    if (form.dtype == DType::kF16 || form.dtype == DType::kF32) continue;
    for (const std::vector<int>& loads : cases) {
      SCOPED_TRACE(describe(form) + ", loads " + testing::PrintToString(loads));
      const MlpShape shape{form.dtype, static_cast<int>(loads.size()), kHidden, 160};
      const std::vector<MlpSource> sources = random_mlps(shape, 4);
      std::vector<ExpertId> picks;
      for (int e = 0; e < shape.count; ++e) picks.insert(picks.end(), loads[e], ExpertId{e});
      const int rows = static_cast<int>(picks.size());

      const auto experts = backend().pack_mlps(sources);
      Workbench bench(backend());
      const Operand input = bench.input_operand(random_activations(rows, kHidden, 5), form.quantized);
      const Matrix together = bench.output(rows, kHidden, DType::kBf16);
      const Matrix apart = bench.output(rows, kHidden, DType::kBf16);
      const Scratch scratch = bench.scratch(backend().experts_scratch_bytes(shape, rows, 1));
      bench.stream().experts({input, experts.get(), bench.array(picks), 1, together, scratch});
      for (int e = 0, first = 0; e < shape.count; first += loads[e++]) {
        if (loads[e] == 0) continue;
        const auto alone = backend().pack_mlps({&sources[e], 1});
        bench.stream().mlp(
            {input.slice_rows(first, loads[e]), alone.get(), apart.slice_rows(first, loads[e]), scratch});
      }
      EXPECT_TRUE(same_bits(bench.read(together), bench.read(apart)));
    }
  }
}

BALEEN_ON_BACKENDS(Tilings, std::vector<std::string>{"cuda"});

// These need no GPU.

TEST(Grouping, TheListOfTilesHoldsAnyLoads) {
  Random random(6);
  for (int trial = 0; trial < 2000; ++trial) {
    const int experts = 1 + random.below(300);
    std::vector<int> loads(1 + random.below(experts));
    const int unit = 8 << random.below(6);
    int slots = 0;
    for (int& load : loads) slots += load = 1 + unit * random.below(1 + trial % 3);  // one past whole tiles
    const int expected = trial % 2 == 0 ? slots : 1 + random.below(slots);
    const cuda::Tiling tiling = cuda::grouped_tiling(cuda::Arithmetic::kBf16, experts, slots, expected);
    int needed = 0;
    for (const int load : loads) needed += ceil_div(load, tiling.tile_rows);
    ASSERT_LE(needed, tiling.tiles) << "trial " << trial;
    ASSERT_LE(tiling.tiles, slots) << "trial " << trial;
    ASSERT_LT(tiling.unlikely, tiling.tiles) << "trial " << trial;
  }
}

TEST(Grouping, ScratchForSomeRowsServesFewer) {
  for (const MlpShape& shape : {MlpShape{DType::kBf16, 64, 2048, 1408},
                                {DType::kFp8, 256, 7168, 2048},
                                {DType::kInt8, 256, 7168, 96},
                                {DType::kMxfp4, 384, 7168, 384}}) {
    for (int rows = 1; rows < 3000; ++rows) {
      ASSERT_LE(cuda::experts_scratch_bytes(shape, rows, 6), cuda::experts_scratch_bytes(shape, rows + 1, 6))
          << rows;
    }
  }
}

}  // namespace
}  // namespace baleen::test
