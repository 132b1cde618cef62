#include "backend/cuda/runtime/device.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "backend/cuda/cuda.h"
#include "backend/cuda/runtime/partition.h"
#include "core/error.h"
#include "core/units.h"
#include "support/backends.h"
#include "support/random.h"
#include "support/workbench.h"

namespace baleen::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Optional;
using testing::ThrowsMessage;

// These start CUDA, and later tests of the process open several ranks.
class Refusal : public testing::Test {
 protected:
  void SetUp() override { prepare_cuda_for_ranks(); }
};

TEST_F(Refusal, NamesAGpuOfAnotherGeneration) {
  EXPECT_THAT(cuda::why_refused({13000, cudaSuccess, "Tesla T4", 7, 5}),
              Optional(AllOf(HasSubstr("Tesla T4"), HasSubstr("7.5"), HasSubstr("sm_90"),
                             HasSubstr("--device cpu"), testing::Not(HasSubstr("./run")))));
  EXPECT_EQ(cuda::why_refused({13000, cudaSuccess, "NVIDIA H200", 9, 0}), std::nullopt);
}

TEST_F(Refusal, TakesTheGenerationsThatWereBuiltAndSaysHowToBuildTheOthers) {
  const std::vector<int> built = {BALEEN_CUDA_TARGETS};
  for (const auto [major, minor] : {std::array{8, 0}, {8, 9}, {10, 0}, {10, 3}, {12, 0}}) {
    const std::optional<std::string> reason = cuda::why_refused({13000, cudaSuccess, "a GPU", major, minor});
    if (std::ranges::count(built, 10 * major) > 0) {
      EXPECT_EQ(reason, std::nullopt);
    } else {
      EXPECT_THAT(reason, Optional(HasSubstr("./run")));
    }
  }
}

TEST_F(Refusal, SaysWhatIsMissing) {
  EXPECT_THAT(cuda::why_refused({0, cudaErrorInsufficientDriver}), Optional(HasSubstr("no NVIDIA driver")));
  EXPECT_THAT(cuda::why_refused({11080, cudaErrorInsufficientDriver}),
              Optional(HasSubstr("supports CUDA 11.8")));
  EXPECT_THAT(cuda::why_refused({13000, cudaErrorNoDevice}), Optional(HasSubstr("CUDA_VISIBLE_DEVICES")));
  EXPECT_THAT(cuda::why_refused({13000, cudaErrorUnknown}), Optional(HasSubstr("cudaErrorUnknown")));
}

TEST_F(Refusal, TheBackEndStartsOrGivesThisMachinesReason) {
  if (const std::optional<std::string> reason = why_no_cuda_device()) {
    EXPECT_THAT([] { make_cuda_backend(); }, ThrowsMessage<Error>(*reason));
  } else {
    const std::string portable = "portable-" + cuda::architecture_of(cuda::probe_device());
    EXPECT_EQ(make_cuda_backend()->traits().kernels, cuda::probe_device().is_hopper() ? "sm_90a" : portable);
    EXPECT_EQ(make_cuda_backend(0, KernelChoice::kPortable)->traits().kernels, portable);
  }
}

TEST_F(Refusal, NamesTooFewGpusMixedModelsAndMissingPeerAccess) {
  std::vector<cuda::DeviceReport> gpus(4, {13000, cudaSuccess, "NVIDIA H200", 9, 0});
  EXPECT_EQ(cuda::why_refused(gpus, 4, 1), std::nullopt);
  EXPECT_EQ(cuda::why_refused(gpus, 7, 2), std::nullopt);
  EXPECT_THAT(cuda::why_refused(gpus, 8, 1),
              Optional(AllOf(HasSubstr("need 8 GPUs, and 4 are visible"), HasSubstr("--ranks-per-gpu 2"))));
  gpus[1].out_of_reach = {3};
  EXPECT_THAT(cuda::why_refused(gpus, 4, 1), Optional(HasSubstr("GPU 1 has no peer access to GPU 3")));
  gpus[2].name = "NVIDIA H20";
  EXPECT_THAT(cuda::why_refused(gpus, 4, 1),
              Optional(HasSubstr("GPU 2 is NVIDIA H20 and GPU 0 is NVIDIA H200")));
}

using Gpu = BackendTest;

TEST_P(Gpu, RanksGetEqualSharesOfIt) {
  const int whole = cuda::Queue(0).sm_count();
  for (int parts = 2; parts <= cuda::Partition::kMostParts; ++parts) {
    const std::vector<cuda::Partition> partitions = cuda::Partition::divide(0, parts);
    ASSERT_EQ(std::ssize(partitions), parts);
    const int share = partitions[0].make_queue()->sm_count();
    EXPECT_GE(share, 8);
    EXPECT_LE(share * parts, whole);
    EXPECT_EQ(partitions.back().make_queue()->sm_count(), share);
  }
  for (const int ranks : {4, 16}) {
    EXPECT_EQ(make_cuda_backends(0, ranks, ranks).back()->memory().total_bytes,
              backend().memory().total_bytes / ranks);
  }
  EXPECT_THAT([] { make_cuda_backends(0, 200, 1); }, ThrowsMessage<Error>(HasSubstr("need 200 GPUs")));
}

// Judged by addresses, as the card's free memory also moves with other processes.
TEST_P(Gpu, AllocationsLieEndToEnd) {
  std::vector<Buffer> buffers;
  size_t asked = 0;
  for (int i = 0; i < 300; ++i) {
    const size_t bytes = i % 2 == 0 ? 8192 : 2 * kMiB + 1024 * (i + 1);
    buffers.push_back(backend().allocate(bytes));
    asked += bytes;
  }
  const auto [lowest, highest] = std::ranges::minmax(buffers, std::less(), &Buffer::get);
  EXPECT_LE(static_cast<size_t>(highest.get() - lowest.get()), asked + asked / 50);
}

TEST_P(Gpu, TooLargeAnAllocationIsAnErrorThatTheDeviceSurvives) {
  const size_t total = backend().memory().total_bytes;
  EXPECT_THAT([&] { backend().allocate(2 * total); },
              ThrowsMessage<Error>(HasSubstr(format_bytes(2 * total))));
  Workbench bench(backend());
  EXPECT_EQ(bench.read(bench.array(std::vector{7}), 1), std::vector{7});
}

TEST_P(Gpu, ReleasingABufferWaitsForTheWorkOnIt) {
  const std::unique_ptr<Stream> stream = backend().make_stream();
  Buffer buffer = backend().allocate(256 * kMiB);
  for (int i = 0; i < 100; ++i) stream->fill(buffer.get(), std::byte{1}, 256 * kMiB);
  const std::unique_ptr<Event> filled = stream->record();
  buffer.reset();
  EXPECT_TRUE(filled->reached());
}

TEST_P(Gpu, CallsThatWouldTouchOtherMemoryAreRefused) {
  const MlpShape shape{DType::kBf16, 1, 64, 32};
  const auto weights = backend().pack_mlps(random_mlps(shape, 1));
  Workbench bench(backend());
  const MlpArgs good{.input = bench.input_operand(random_matrix(3, 64, 2), false),
                     .weights = weights.get(),
                     .out = bench.output(3, 64, DType::kBf16),
                     .scratch = bench.scratch(backend().mlp_scratch_bytes(shape, 3))};
  const auto expect_refused = [&](const std::function<void(MlpArgs&)>& spoil, const std::string& message) {
    MlpArgs args = good;
    spoil(args);
    EXPECT_THAT([&] { bench.stream().mlp(args); }, ThrowsMessage<Error>(HasSubstr(message)));
  };
  expect_refused([](MlpArgs& args) { args.scratch = args.scratch.first(16); }, "bytes of scratch but got 16");
  expect_refused([](MlpArgs& args) { args.out.cols = 32; }, "[3, 64] but is");
  expect_refused([](MlpArgs& args) { args.input.values.stride += 1; }, "16-byte boundaries");
  expect_refused([](MlpArgs& args) { args.gating.kind = Gating::Kind::kSitu; }, "limits should be positive");
  EXPECT_THAT([&] { backend().pack_matrix(random_weight({DType::kBf16, 8, 40}, 1)); },
              ThrowsMessage<Error>(HasSubstr("multiple of 32")));
  bench.finish();
}

BALEEN_ON_BACKENDS(Gpu, std::vector<std::string>{"cuda"});

}  // namespace
}  // namespace baleen::test
