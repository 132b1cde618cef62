#include <fmt/format.h>
#include <gtest/gtest-spi.h>

#include <cstdint>

#include "core/error.h"
#include "ops/row_test.h"

namespace baleen::test {
namespace {

using Device = BackendTest;

TEST_P(Device, CopiesAndFillsInOrder) {
  constexpr size_t kBytes = 3000;
  const Buffer device = backend().allocate(kBytes);
  const Buffer host = backend().allocate_host(2 * kBytes);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(device.get()) % 1024, 0U);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(host.get()) % 1024, 0U);
  for (size_t i = 0; i < kBytes; ++i) host[i] = static_cast<std::byte>(i % 251);

  const std::unique_ptr<Stream> stream = backend().make_stream();
  stream->upload(device.get(), host.get(), kBytes);
  stream->fill(device.get() + 7, std::byte{0xFE}, 100);
  stream->download(host.get() + kBytes, device.get(), kBytes);
  const std::unique_ptr<Event> event = stream->record();
  event->wait();
  EXPECT_TRUE(event->reached());
  for (size_t i = 0; i < kBytes; ++i)
    ASSERT_EQ(host[kBytes + i], i >= 7 && i < 107 ? std::byte{0xFE} : host[i]) << i;
}

TEST_P(Device, AFailedReadReachesTheCallerOfPacking) {
  WeightSource source = random_weight({DType::kBf16, 4096, 256}, 1);
  source.read_rows = [read = source.read_rows](int first_row, int rows, void* out) {
    require(first_row + rows < 3000, "the file is cut short");
    read(first_row, rows, out);
  };
  EXPECT_THROW(backend().pack_matrix(source), Error);
}

TEST_P(Device, TheWorkbenchNoticesStrayWrites) {
  const auto write_one_byte = [&](bool read_only, int offset) {
    Workbench bench(backend());
    const Matrix matrix =
        read_only ? bench.input(HostMatrix(2, 8), DType::kF32) : bench.output(2, 8, DType::kF32);
    bench.stream().fill(matrix.row<std::byte>(0) + offset, std::byte{1}, 1);
    bench.finish();
  };
  write_one_byte(false, 31);
  EXPECT_NONFATAL_FAILURE(write_one_byte(false, 32), "byte 32");
  EXPECT_NONFATAL_FAILURE(write_one_byte(false, -1), "byte -1");
  EXPECT_NONFATAL_FAILURE(write_one_byte(true, 31), "byte 31");
}

using Packing = BackendTest;

TEST_P(Packing, KeepsTheStoredWidth) {
  for (const DType dtype :
       {DType::kBf16, DType::kF16, DType::kF32, DType::kFp8, DType::kInt8, DType::kInt4, DType::kMxfp4}) {
    SCOPED_TRACE(name_of(dtype));
    const auto expect_near = [](size_t packed, size_t stored) {
      EXPECT_GE(packed, stored);
      EXPECT_LE(packed, stored + stored / 10);
    };
    const WeightShape matrix{dtype, 2112, 7168};
    expect_near(backend().packed_bytes(matrix), matrix.bytes());
    const MlpShape experts{dtype, 64, 2048, 1408};
    expect_near(backend().packed_bytes(experts), experts.count * experts.bytes_each());
  }
}

// All that may be added is the alignment of a few arrays.
TEST_P(Packing, PadsNoMultipleOfTheGroup) {
  constexpr size_t kAlignments = 8 * 1024;
  for (const DType dtype : {DType::kInt8, DType::kInt4, DType::kMxfp4}) {
    for (const int width : {352, 384, 2880}) {
      SCOPED_TRACE(fmt::format("{}, width {}", name_of(dtype), width));
      const auto expect_equal = [&](size_t packed, size_t stored) {
        EXPECT_GE(packed, stored);
        EXPECT_LE(packed, stored + kAlignments);
      };
      for (const int hidden : {2880, 7168}) {
        const MlpShape experts{dtype, 32, hidden, width};
        expect_equal(backend().packed_bytes(experts), experts.count * experts.bytes_each());
        for (const WeightShape& matrix : {WeightShape{dtype, width, hidden}, {dtype, hidden, width}})
          expect_equal(backend().packed_bytes(matrix), matrix.bytes());
      }
    }
  }
}

BALEEN_ON_ALL_BACKENDS(Device);
BALEEN_ON_TUNED_BACKENDS(Packing);

}  // namespace
}  // namespace baleen::test
