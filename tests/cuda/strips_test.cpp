// What is particular to int8 and 4-bit weights on a GPU.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "backend/cuda/products/mlp.h"
#include "backend/cuda/sizes/products.h"
#include "core/error.h"
#include "support/backends.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/workbench.h"

namespace baleen::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr DType kFormats[] = {DType::kInt8, DType::kInt4, DType::kMxfp4};

TEST(StripSizes, AreThoseOfTheCheckpointInWholeAllocations) {
  const auto allocated = [](size_t bytes) { return round_up(bytes, Arena::kAlignment); };
  for (const DType dtype : kFormats) {
    for (const int rows : {96, 352, 384, 2880}) {
      for (const int cols : {96, 352, 384, 2880}) {
        const WeightShape shape{dtype, rows, cols};
        EXPECT_EQ(cuda::packed_bytes(shape), allocated(shape.bytes()));
        EXPECT_EQ(cuda::packed_bytes(MlpShape{dtype, 5, cols, rows}),
                  allocated(10 * shape.bytes()) + allocated(5 * WeightShape{dtype, cols, rows}.bytes()));
      }
    }
  }
}

using Strips = BackendTest;

// A shorter weight has a last panel of one to four bands.
TEST_P(Strips, TheFirstRowsOfAWeightGiveTheSameBitsAlone) {
  for (const DType dtype : kFormats) {
    const WeightSource whole = random_weight({dtype, 192, 352}, 1);
    for (const int tokens : {3, 2200}) {
      const HostMatrix input = random_activations(tokens, whole.shape.cols, 2);
      const auto run = [&](const WeightSource& source) {
        const auto weight = backend().pack_matrix(source);
        Workbench bench(backend());
        const Matrix out = bench.output(tokens, source.shape.rows, DType::kBf16);
        bench.stream().linear({bench.input_operand(input, false), weight.get(), out,
                               bench.scratch(backend().linear_scratch_bytes(source.shape, tokens))});
        return bench.read(out);
      };
      const HostMatrix expected = run(whole);
      for (const int rows : {16, 96, 105, 177}) {
        EXPECT_TRUE(same_bits(run(slice_rows(whole, 0, rows)), expected.slice_cols(0, rows)))
            << rows << " rows of " << name_of(dtype) << ", " << tokens << " tokens";
      }
    }
  }
}

// An eighth of V4-Pro's, and of gpt-oss's. The loads go from one row through sorted and gathered narrow tiles
// to wide ones.
TEST_P(Strips, SlicedExpertsAtTrueSizeAgreeWithTheReference) {
  constexpr int kPicks = 2;
  constexpr int kCompared = 3;
  for (const MlpShape& shape : {MlpShape{DType::kMxfp4, 12, 7168, 384}, {DType::kInt4, 24, 2880, 352}}) {
    SCOPED_TRACE(name_of(shape.dtype));
    const std::vector<MlpSource> sources = random_mlps(shape, 3);
    const HostMatrix input = random_activations(26 * shape.count, shape.hidden, 4);
    std::vector<ExpertId> picks(input.rows * kPicks);
    for (int i = 0; i < std::ssize(picks); ++i) picks[i] = ExpertId{i % shape.count};
    const auto run = [&](Backend& device, const PackedMlps& weights, int tokens) {
      Workbench bench(device);
      const Matrix out = bench.output(tokens * kPicks, shape.hidden, bench.activation());
      bench.stream().experts({bench.input_operand(input.slice_rows(0, tokens), false), &weights,
                              bench.array(picks), kPicks, out,
                              bench.scratch(device.experts_scratch_bytes(shape, tokens, kPicks))});
      return bench.read(out);
    };

    const auto weights = backend().pack_mlps(sources);
    const HostMatrix all = run(backend(), *weights, input.rows);
    EXPECT_TRUE(close(
        all.slice_rows(0, kCompared * kPicks),
        run(reference(), *reference().pack_mlps(std::span(sources).first(kCompared * kPicks)), kCompared),
        {.relative = kBf16Rounding, .of_row = 5 * kBf16Rounding}));
    for (const int tokens : {1, shape.count, 16 * shape.count})
      EXPECT_TRUE(same_bits(run(backend(), *weights, tokens), all.slice_rows(0, tokens * kPicks))) << tokens;
  }
}

// With two multiprocessors every block takes many pieces and goes round its ring, though the work is small
// enough for racecheck.
TEST_P(Strips, TwoMultiprocessorsGiveTheBitsOfAll) {
  cudaStream_t handle = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking), cudaSuccess);
  cuda::Queue two(0, cuda::OwnedStream(handle), 2);
  for (const DType dtype : kFormats) {
    const MlpShape shape{dtype, 2, 1056, 160};
    const auto weights = backend().pack_mlps(random_mlps(shape, 1));
    for (const int rows : {2, 37, 100}) {
      std::vector<ExpertId> picks(rows);
      for (int i = 0; i < rows; ++i) picks[i] = ExpertId{i % 4 == 0};
      Workbench bench(backend());
      ExpertsArgs args = {bench.input_operand(random_activations(rows, shape.hidden, 2), false),
                          weights.get(),
                          bench.array(picks),
                          1,
                          bench.output(rows, shape.hidden, DType::kBf16),
                          bench.scratch(backend().experts_scratch_bytes(shape, rows, 1))};
      bench.stream().experts(args);
      const HostMatrix expected = bench.read(args.out);
      ASSERT_TRUE(std::ranges::none_of(expected.values, [](float value) { return std::isnan(value); }));
      args.out = bench.output(rows, shape.hidden, DType::kBf16);
      bench.finish();
      cuda::experts(two, args, false);
      two.wait();
      EXPECT_TRUE(same_bits(bench.read(args.out), expected)) << rows << " rows of " << name_of(dtype);
    }
  }
}

TEST_P(Strips, AScaleThatTheKernelsCannotHoldIsRefused) {
  for (const float bad : {2 * kLargestNibbleScale, NAN}) {
    WeightSource source = random_weight({DType::kMxfp4, 8, 64}, 1);
    source.read_scales = [bad](int /*first_row*/, int rows, int /*first_col*/, int cols, float* out) {
      std::fill_n(out, rows * cols, 1.0F);
      out[5 * cols + 1] = bad;
    };
    EXPECT_THAT([&] { backend().pack_matrix(source); },
                ThrowsMessage<Error>(HasSubstr("row 5 of a weight of mxfp4")));
  }
}

BALEEN_ON_BACKENDS(Strips, std::vector<std::string>{"cuda"});

}  // namespace
}  // namespace baleen::test
