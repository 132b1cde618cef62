// What is peculiar to the CPU back end. Its operations are checked with everyone's, in tests/ops.

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "backend/cpu/cpu.h"
#include "core/error.h"
#include "core/units.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/workbench.h"

namespace baleen::test {
namespace {

auto fails_with(const std::string& text) { return testing::ThrowsMessage<Error>(testing::HasSubstr(text)); }

HostMatrix multiply(Backend& backend, const HostMatrix& input, const WeightSource& source,
                    bool quantized = false) {
  const std::unique_ptr<PackedMatrix> weight = backend.pack_matrix(source);
  Workbench bench(backend);
  const Matrix out = bench.output(input.rows, source.shape.rows, DType::kF32);
  bench.stream().linear({.input = bench.input_operand(input, quantized),
                         .weight = weight.get(),
                         .out = out,
                         .scratch = bench.scratch(backend.linear_scratch_bytes(source.shape, input.rows))});
  return bench.read(out);
}

// Row r is code r and then zeros. All scales are one.
WeightSource every_code(bool with_nans) {
  return {
      .shape = {DType::kFp8, 256, 32},
      .read_rows =
          [=](int first, int rows, void* out) {
            auto* codes = static_cast<uint8_t*>(out);
            std::fill_n(codes, 32 * rows, 0);
            for (int code = first; code < first + rows; ++code, codes += 32) {
              if (with_nans || code % 128 != 127) *codes = static_cast<uint8_t>(code);
            }
          },
      .read_scales = [](int, int rows, int, int cols, float* out) { std::fill_n(out, rows * cols, 1.0F); }};
}

TEST(CpuBackend, NamesItsKernelsAndDefaultsToTheFastest) {
  const std::vector<std::string> sets = cpu_kernel_sets();
  EXPECT_EQ(make_cpu_backend(0)->traits().kernels, sets.at(0));
  for (const std::string& name : sets) EXPECT_EQ(make_cpu_backend(1, name)->traits().kernels, name);
}

TEST(CpuBackend, RefusesWhatItCannotDo) {
  EXPECT_THAT([] { make_cpu_backend(-1); }, fails_with("-1 threads"));
  EXPECT_THAT([] { make_cpu_backend(1, "mmx"); }, fails_with("use one of " + cpu_kernel_sets()[0]));
  const std::unique_ptr<Backend> backend = make_cpu_backend(2);
  EXPECT_THAT([&] { backend->allocate(size_t{1} << 62); }, fails_with("cannot allocate"));
  EXPECT_THAT([&] { backend->pack_matrix(random_weight({DType::kBf16, 8, 40}, 1)); },
              fails_with("40 columns"));
  EXPECT_THAT([&] { backend->pack_matrix(random_weight({DType::kInt8, 1, kMostInt8Columns + 32}, 1)); },
              fails_with("the limit is 131072"));
}

TEST(CpuBackend, RefusesArgumentsThatWouldLeadOutOfBounds) {
  const std::unique_ptr<Backend> backend = make_cpu_backend(2);
  const MlpShape shape{DType::kBf16, 2, 32, 32};
  const std::vector<MlpSource> sources = random_mlps(shape, 1);
  const std::unique_ptr<PackedMlps> weights = backend->pack_mlps(sources);
  Workbench bench(*backend);
  ExpertsArgs experts{.input = bench.input_operand(HostMatrix(1, 32), false),
                      .weights = weights.get(),
                      .picks = bench.array<ExpertId>({ExpertId{2}}),
                      .picks_per_row = 1,
                      .out = bench.output(1, 32, DType::kBf16),
                      .scratch = bench.scratch(backend->experts_scratch_bytes(shape, 1, 1))};
  EXPECT_THAT([&] { bench.stream().experts(experts); }, fails_with("picks expert 2"));
  experts.scratch = experts.scratch.first(experts.scratch.size() - 1);
  EXPECT_THAT([&] { bench.stream().experts(experts); }, fails_with("scratch"));
  bench.finish();
}

TEST(CpuBackend, TakesMemoryOnlyWhereItIsWritten) {
  constexpr size_t kBytes = 256 * kMiB;
  const Buffer buffer = make_cpu_backend(1)->allocate(kBytes);
  buffer[kBytes - 1] = std::byte{1};
  const size_t page = sysconf(_SC_PAGESIZE);
  std::vector<unsigned char> pages(kBytes / page);
  ASSERT_EQ(mincore(buffer.get(), kBytes, pages.data()), 0);
  const size_t resident =
      page * std::ranges::count_if(pages, [](unsigned char state) { return (state & 1) != 0; });
  EXPECT_GT(resident, 0U);
  EXPECT_LE(resident, 2 * kMiB);
}

// Random weights seldom hold a subnormal code, and hide it among larger ones when they do.
TEST(CpuBackend, WidensEveryFp8CodeExactly) {
  for (const std::string& kernels : cpu_kernel_sets()) {
    const std::unique_ptr<Backend> backend = make_cpu_backend(1, kernels);
    for (const int rows : {1, 9}) {  // widened in registers, and into a buffer
      HostMatrix expected(rows, 256);
      for (size_t i = 0; i < expected.values.size(); ++i)
        expected.values[i] = i % 128 == 127 ? 0 : from_fp8(i % 256);
      EXPECT_TRUE(close(multiply(*backend, HostMatrix(rows, 32, 1.0F), every_code(false)), expected, {}))
          << kernels;
    }

    // The same codes as inputs, beside a 448 that makes their scale one. Code 0x38 is one.
    HostMatrix input(256, 32);
    for (int code = 0; code < 256; ++code) {
      input.at(code, 0) = from_fp8(code);
      input.at(code, 1) = kFp8Max;
    }
    EXPECT_TRUE(close(multiply(*backend, input, every_code(false), true).slice_cols(0x38, 1),
                      input.slice_cols(0, 1), {}))
        << kernels;

    const HostMatrix damaged = multiply(*backend, HostMatrix(1, 32, 1.0F), every_code(true));
    EXPECT_TRUE(std::isnan(damaged.at(0, 0x7F)) && std::isnan(damaged.at(0, 0xFF))) << kernels;
  }
}

TEST(CpuBackend, ReadsScalesAFewRowsAtATime) {
  WeightSource source = random_weight({DType::kMxfp4, 1000, 64}, 1);
  int most_rows = 0;
  source.read_scales = [&, read = source.read_scales](int first_row, int rows, int first_col, int cols,
                                                      float* out) {
    most_rows = std::max(most_rows, rows);
    read(first_row, rows, first_col, cols, out);
  };
  make_cpu_backend(1)->pack_matrix(source);
  EXPECT_EQ(most_rows, 32);
}

// Many threads make small tiles and one thread makes the largest.
TEST(CpuBackend, TilesOfEverySizeGiveTheSameBits) {
  const HostMatrix input = random_matrix(390, 544, 3);
  for (const DType dtype : {DType::kBf16, DType::kInt8, DType::kInt4}) {
    const WeightSource source = random_weight({dtype, 1000, input.cols}, 2);
    const HostMatrix expected = multiply(*make_cpu_backend(1), input, source);
    for (const int threads : {2, 4, 24}) {
      EXPECT_TRUE(same_bits(multiply(*make_cpu_backend(threads), input, source), expected))
          << name_of(dtype) << " on " << threads;
    }
  }
}

}  // namespace
}  // namespace baleen::test
