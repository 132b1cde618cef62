#include <cmath>

#include "ops/row_test.h"

namespace baleen::test {
namespace {

using Mix = RowTest;

// Three junctions in a row: the first, one around a block, and the last.
TEST_P(Mix, StreamsMixturesAndOutputsAgree) {
  for (const auto& [hidden, rows] : {std::pair{96, kManyRows}, {1312, 20}}) {
    const int width = MixArgs::kStreams * hidden;
    const HostMatrix streams = random_matrix(rows, width, 1);
    const HostMatrix branch = random_matrix(rows, hidden, 2);
    const HostMatrix weights =
        random_matrix(MixArgs::kMixtures, width, 3, 1 / std::sqrt(static_cast<float>(width)));
    check_rows(rows, {.of_row = 256 * kF32Rounding}, [&](Backend& device) -> Run {
      return [&](int first, int count) {
        Workbench bench(device);
        const size_t total = static_cast<size_t>(count) * MixArgs::kMixtures;
        const Matrix out =
            bench.input(branch.slice_rows(first, count), DType::kF32, Workbench::Access::kWritable);
        MixArgs args{.streams = bench.input(streams.slice_rows(first, count), DType::kF32,
                                            Workbench::Access::kWritable),
                     .addend = out,
                     .mixtures = bench.output_array<float>(total),
                     .weights = bench.array(weights.values),
                     .base = bench.array(random_matrix(1, MixArgs::kMixtures, 4).values),
                     .scale = bench.array(std::vector{0.5F, 0.8F, 1.3F}),
                     .rounds = 3,
                     .eps = 0.01F,
                     .norm_eps = 0.1F,
                     .out = out,
                     .scratch = bench.scratch(MixArgs::scratch_bytes(out.cols, count))};
        bench.stream().mix(args);
        args.addend = {};
        args.branch = bench.input(branch.slice_rows(first, count), bench.activation());
        bench.stream().mix(args);
        HostMatrix mixtures(count, MixArgs::kMixtures);
        mixtures.values = bench.read(args.mixtures, total);
        args.count = MixArgs::kStreams;
        bench.stream().mix(args);
        return side_by_side(side_by_side(bench.read(args.streams), bench.read(out)), mixtures);
      };
    });
  }
}

using Bias = RowTest;

TEST_P(Bias, IsAddedAndRoundedOnce) {
  for (const auto& [cols, wide] : {std::pair{328, false}, {7, true}}) {
    const HostMatrix values = random_matrix(40, cols, 1);
    const std::vector<float> bias = random_matrix(1, cols, 2).values;
    HostMatrix expected = values;
    for (size_t i = 0; i < expected.values.size(); ++i) expected.values[i] += bias[i % bias.size()];
    Workbench bench(backend());
    const Matrix rows =
        bench.input(values, wide ? DType::kF32 : bench.activation(), Workbench::Access::kWritable);
    bench.stream().add_bias({rows, bench.array(bias)});
    EXPECT_TRUE(same_bits(bench.read(rows), expected.rounded_to(rows.dtype)));
  }
}

BALEEN_ON_TUNED_BACKENDS(Mix);
BALEEN_ON_ALL_BACKENDS(Bias);

}  // namespace
}  // namespace baleen::test
