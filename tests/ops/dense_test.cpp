#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ops/row_test.h"

namespace baleen::test {
namespace {

// One row is NaN, which must show in its own results and in no others.
HostMatrix input_with_nan(int cols) {
  HostMatrix input = random_activations(kManyRows, cols, 1);
  input.fill_row(11, NAN);
  return input;
}

using Embed = RowTest;

TEST_P(Embed, ReadsRowsOfEveryDtypeAndTheLatestTokens) {
  constexpr int kVocabulary = 203;
  const std::vector<TokenId> latest = {7, kVocabulary - 1, 0, 64};
  std::vector<TokenId> tokens(kManyRows);
  for (int r = 0; r < kManyRows; ++r) tokens[r] = r % 4 == 3 ? ~(r / 4 % 4) : r * 37 % kVocabulary;
  tokens[0] = kVocabulary - 1;

  for (const DType dtype : {DType::kBf16, DType::kF16, DType::kF32}) {
    SCOPED_TRACE(name_of(dtype));
    const WeightSource source = random_weight({dtype, kVocabulary, 352}, 2);
    check_rows(kManyRows, {}, [&](Backend& device) -> Run {
      return [&, table = std::shared_ptr(device.pack_matrix(source))](int first, int count) {
        Workbench bench(device);
        const Matrix out = bench.output(count, source.shape.cols, DType::kF32);
        bench.stream().embed({.table = table.get(),
                              .tokens = bench.array(tokens) + first,
                              .latest_tokens = bench.array(latest),
                              .scale = 12.0F,
                              .out = out});
        return bench.read(out);
      };
    });
  }
}

TEST_P(Embed, ASliceOfTheVocabularyGivesZerosForOtherTokens) {
  constexpr TokenId kFirst = 104;
  const WeightSource source = random_weight({DType::kBf16, 99, 96}, 2);
  const std::vector<TokenId> latest = {kFirst + 5, 5};
  const std::vector<TokenId> tokens = {0, kFirst - 1, kFirst, kFirst + 98, kFirst + 99, 1 << 20, ~0, ~1};
  const std::vector<float> table = read_as_floats(source);
  HostMatrix expected(8, 96);
  for (const auto& [row, entry] : {std::pair{2, 0}, {3, 98}, {6, 5}})
    std::copy_n(table.begin() + entry * 96, 96, expected.row(row));

  for (Backend* device : {&backend(), &reference()}) {
    const std::unique_ptr<PackedMatrix> packed = device->pack_matrix(source);
    Workbench bench(*device);
    const Matrix out = bench.output(expected.rows, expected.cols, DType::kF32);
    bench.stream().embed({.table = packed.get(),
                          .tokens = bench.array(tokens),
                          .latest_tokens = bench.array(latest),
                          .out = out,
                          .first_token = kFirst});
    EXPECT_TRUE(same_bits(bench.read(out), expected)) << device->traits().backend;
  }
}

using Gather = BackendTest;

TEST_P(Gather, LeavesARowWithANegativeIndex) {
  const HostMatrix input = random_matrix(2, 64, 1);
  Workbench bench(backend());
  const Matrix out = bench.output(2, input.cols, DType::kF32);
  bench.stream().gather({bench.input(input, DType::kF32), bench.array(std::vector{-1, 1}), out});
  HostMatrix expected = input;
  expected.fill_row(0, NAN);
  EXPECT_TRUE(same_bits(bench.read(out), expected));
}

TEST_P(Gather, CopiesTheChosenRows) {
  const HostMatrix input = random_matrix(40, 1056, 1);
  for (const DType dtype : {DType::kF32, DType::kBf16}) {
    for (const std::vector<int32_t>& indices : {std::vector<int32_t>{}, {39}, {5, 0, 5, 39, 17}}) {
      Workbench bench(backend());
      const Matrix out = bench.output(static_cast<int>(indices.size()), input.cols, dtype);
      bench.stream().gather(
          {.input = bench.input(input, dtype), .indices = bench.array(indices), .out = out});
      HostMatrix expected(0, input.cols);
      for (const int32_t index : indices) expected.append_rows(input.slice_rows(index, 1));
      EXPECT_TRUE(same_bits(bench.read(out), expected)) << name_of(dtype);
    }
  }
}

// Codes and scales have one right answer, given the values as they are stored.
void expect_quantized(Workbench& bench, const Operand& operand) {
  const Quantized expected = quantize(bench.read(operand.values));
  EXPECT_TRUE(same_bits(bench.read(operand.scales), expected.scales)) << "scales";
  EXPECT_TRUE(close(bench.read(operand.codes), expected.codes, {})) << "codes";
}

using Quantize = BackendTest;

TEST_P(Quantize, FollowsTheDefinitionExactly) {
  for (const auto& [rows, cols] : {std::pair{0, 128}, {1, 32}, {5, 7168}, {kManyRows, 416}}) {
    SCOPED_TRACE(fmt::format("[{}, {}]", rows, cols));
    HostMatrix values = random_activations(rows, cols, 3);
    if (rows > 4) {
      values.fill_row(1, 0.0F);
      values.fill_row(2, 0x1p-40F);   // below the smallest range
      values.at(3, cols - 1) = 8192;  // leaves its neighbours subnormal codes
      // With a scale of one, many of these lie halfway between two codes.
      for (int c = 0; c < kFp8Block; ++c) values.at(4, c) = c == 0 ? -kFp8Max : static_cast<float>(c - 64);
    }
    Workbench bench(backend());
    Operand operand = bench.output_operand(rows, cols, true);
    operand.values = bench.input(values, bench.activation());
    bench.stream().quantize(operand);
    expect_quantized(bench, operand);
  }
}

class Norm : public RowTest {
 protected:
  struct Case {
    bool activation_input = false;
    bool addend = false;
    bool quantized = false;
  };

  void check(const Case& form) {
    for (const auto& [rows, cols] : {std::pair{kManyRows, 32}, {70, 416}, {9, 2048}, {4, 7168}}) {
      SCOPED_TRACE(fmt::format("[{}, {}]", rows, cols));
      check(form, rows, cols);
    }
  }

  void check(const Case& form, int rows, int cols) {
    HostMatrix input = random_activations(rows, cols, 4);
    HostMatrix addend = random_matrix(rows, cols, 5);
    input.fill_row(1, 0x1p-10F);  // about the root of eps
    addend.fill_row(1, 0.0F);
    if (!form.quantized) input.fill_row(2, NAN);
    std::vector<float> weight(cols);
    Random random(6);
    for (float& value : weight) value = random.uniform(-2.0F, 2.0F);

    // The rounding of the result, and a few F32 roundings before it.
    const Tolerance tolerance{.relative = kBf16Rounding, .of_row = 64 * kF32Rounding};
    check_rows(rows, tolerance, [&](Backend& device) -> Run {
      return [&](int first, int count) {
        Workbench bench(device);
        const NormArgs args{
            .input = bench.input(input.slice_rows(first, count),
                                 form.activation_input ? bench.activation() : DType::kF32,
                                 form.addend ? Workbench::Access::kWritable : Workbench::Access::kReadOnly),
            .addend =
                form.addend ? bench.input(addend.slice_rows(first, count), bench.activation()) : Matrix{},
            .addend_scale = 0.22F,
            .weight = bench.array(weight),
            .eps = 1e-6F,
            .out = bench.output_operand(count, cols, form.quantized)};
        bench.stream().norm(args);
        if (form.quantized) expect_quantized(bench, args.out);

        HostMatrix sum = input.slice_rows(first, count);
        for (size_t i = 0; form.addend && i < sum.values.size(); ++i)
          sum.values[i] += addend.row(first)[i] * 0.22F;
        const HostMatrix residual = bench.read(args.input);
        EXPECT_TRUE(close(residual, sum, {.of_row = 16 * kF32Rounding})) << "the residual";
        return side_by_side(bench.read(args.out.values), residual);
      };
    });
  }
};

TEST_P(Norm, OfTheResidual) { check({}); }
TEST_P(Norm, OfActivations) { check({.activation_input = true}); }
TEST_P(Norm, AddsInPlaceFirst) { check({.addend = true}); }
TEST_P(Norm, AddsAndQuantizes) { check({.addend = true, .quantized = true}); }
TEST_P(Norm, QuantizesActivations) { check({.activation_input = true, .quantized = true}); }

class Linear : public RowTest {
 protected:
  void check(const WeightShape& shape, bool quantized, bool f32_out) {
    SCOPED_TRACE(fmt::format("{} [{}, {}], {} input, {} output", name_of(shape.dtype), shape.rows, shape.cols,
                             quantized ? "quantized" : "plain", f32_out ? "F32" : "activation"));
    // Products are exact, and results are of size one. Adders that truncate lose up to an F32 step for every
    // 16 terms. Those of FP8 tensor cores keep 14 bits, within each block.
    const double sums =
        quantized && shape.dtype == DType::kFp8 ? 32 * 0x1p-14 : (64 + shape.cols / 4.0) * kF32Rounding;
    const Tolerance tolerance{.relative = f32_out ? 0 : kBf16Rounding, .absolute = sums};
    check(random_weight(shape, 7), input_with_nan(shape.cols), tolerance, quantized, f32_out);
  }

  HostMatrix check(const WeightSource& source, const HostMatrix& input, const Tolerance& tolerance,
                   bool quantized = false, bool f32_out = true) {
    const WeightShape& shape = source.shape;
    return check_rows(input.rows, tolerance, [&](Backend& device) -> Run {
      return [&, weight = std::shared_ptr(device.pack_matrix(source))](int first, int count) {
        EXPECT_EQ(weight->shape, shape);
        Workbench bench(device);
        const Matrix out = bench.output(count, shape.rows, f32_out ? DType::kF32 : bench.activation());
        bench.stream().linear({.input = bench.input_operand(input.slice_rows(first, count), quantized),
                               .weight = weight.get(),
                               .out = out,
                               .scratch = bench.scratch(device.linear_scratch_bytes(shape, count))});
        return bench.read(out);
      };
    });
  }

  // Weights that end inside a tile and inside an FP8 block, in both directions.
  void check_ragged(DType dtype, bool quantized) {
    check({dtype, 1, 32}, quantized, true);
    check({dtype, 67, 96}, quantized, false);
    check({dtype, 259, 416}, quantized, true);
    check({dtype, 256, 256}, quantized, false);
  }

  // Each row has two groups, with neighbouring scales of the list, and each code meets each scale in every
  // column. The inputs pick out one weight at a time.
  void check_every_code(DType dtype, const std::vector<float>& list, double relative) {
    constexpr uint8_t kCodes[] = {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE};
    float decoded[16];
    widen(dtype, kCodes, decoded, 16);
    const int count = static_cast<int>(list.size());
    HostMatrix values(16 * count, 2 * kNibbleGroup);
    HostMatrix scales(values.rows, 2);
    for (int r = 0; r < values.rows; ++r) {
      for (int c = 0; c < values.cols; ++c) values.at(r, c) = decoded[(r / count + c + c / 16) % 16];
      for (int group = 0; group < 2; ++group) scales.at(r, group) = list[(r + group) % count];
    }
    check(weight_of(dtype, values, scales), diagonal(values.cols, values.cols),
          {.relative = relative, .absolute = 0x1p-100});
  }

  // Shapes that invite splitting the sum, and many tiles for each processor.
  void check_extreme(DType dtype, bool quantized) {
    check({dtype, 40, 7168}, quantized, true);
    check({dtype, 2051, 64}, quantized, false);
  }
};

TEST_P(Linear, Bf16) { check_ragged(DType::kBf16, false); }
TEST_P(Linear, F16) { check_ragged(DType::kF16, false); }
TEST_P(Linear, F32) { check_ragged(DType::kF32, false); }
TEST_P(Linear, Fp8WithPlainInput) { check_ragged(DType::kFp8, false); }
TEST_P(Linear, Fp8WithQuantizedInput) { check_ragged(DType::kFp8, true); }
TEST_P(Linear, Bf16LongAndTall) { check_extreme(DType::kBf16, false); }
TEST_P(Linear, Fp8LongAndTall) { check_extreme(DType::kFp8, true); }
TEST_P(Linear, Int8) { check_ragged(DType::kInt8, false); }
TEST_P(Linear, Int4) { check_ragged(DType::kInt4, false); }
TEST_P(Linear, Mxfp4) { check_ragged(DType::kMxfp4, false); }
TEST_P(Linear, Int8LongAndTall) { check_extreme(DType::kInt8, false); }
TEST_P(Linear, Int4LongAndTall) { check_extreme(DType::kInt4, false); }
TEST_P(Linear, Mxfp4LongAndTall) { check_extreme(DType::kMxfp4, false); }
TEST_P(Linear, OnlyFp8WeightsUseTheCodes) {
  for (const DType dtype : {DType::kBf16, DType::kInt8, DType::kMxfp4}) check({dtype, 72, 160}, true, true);
}

TEST_P(Linear, EveryMxfp4CodeAtExtremeScales) {
  check_every_code(DType::kMxfp4, {from_e8m0(0), 1.0F, from_e8m0(1), kLargestNibbleScale, 0x1p-98F}, 0);
}

TEST_P(Linear, EveryInt4CodeAtExtremeScales) {
  check_every_code(DType::kInt4,
                   {0.0F, -0.375F, 0x1p-133F, kLargestNibbleScale, -0x1.Fp-99F, -kLargestNibbleScale, 1.0F},
                   0);
  check_every_code(DType::kInt4, {0x1.FEp-7F, -0x1.02p3F, 0x1.56p0F}, kBf16Rounding);
}

// The weights pick out one input at a time, so the results are the codes times their scale.
TEST_P(Linear, Int8InputsAreQuantizedByTheDefinition) {
  HostMatrix input = random_activations(12, 288, 3);
  input.fill_row(1, 0.0F);
  input.fill_row(2, 0x1p-36F);  // below the smallest range
  input.at(3, input.cols - 1) = -64;
  // With a scale of one, every other one of these lies halfway between two codes.
  for (int c = 0; c < input.cols; ++c) input.at(4, c) = c == 0 ? kInt8Max : static_cast<float>(c - 144) / 2;
  input.at(5, 0) = INFINITY;
  input.at(6, input.cols - 1) = -INFINITY;
  input.at(7, 40) = NAN;
  input.at(8, 7) = 0x1.FEp126F;
  const HostMatrix result =
      check(weight_of(DType::kInt8, diagonal(input.cols, input.cols), HostMatrix(input.cols, 1, 1.0F)), input,
            {.relative = 2 * kF32Rounding});
  EXPECT_TRUE(same_bits(result.slice_rows(5, 3), HostMatrix(3, input.cols, NAN)));
}

// All scales are one. The sums come within 1% of 2^31, or climb halfway there and come back to almost
// nothing.
TEST_P(Linear, Int8SumsAreExactInTheLongestRow) {
  HostMatrix weights(3, kMostInt8Columns, kInt8Max);
  weights.fill_row(0, -128);
  std::fill_n(weights.row(2), weights.cols / 2, -kInt8Max);
  weights.at(2, 5) = -128;
  HostMatrix input(6, weights.cols, kInt8Max);
  input.fill_row(1, -kInt8Max);
  std::fill_n(input.row(2), input.cols / 2, -kInt8Max);
  input.at(3, 5) = 1;
  check(weight_of(DType::kInt8, weights, HostMatrix(weights.rows, 1, 1.0F)), input, {});
}

BALEEN_ON_TUNED_KERNELS(Embed);
BALEEN_ON_TUNED_BACKENDS(Gather);
BALEEN_ON_ALL_BACKENDS(Quantize);
BALEEN_ON_TUNED_KERNELS(Norm);
BALEEN_ON_TUNED_KERNELS(Linear);

}  // namespace
}  // namespace baleen::test
