#include "bench/kernels/kernels_bench.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "ops/forwarding_backend.h"
#include "ops/forwarding_stream.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

const LayerShapes kSmall = {.name = "small",
                            .hidden = 128,
                            .vocabulary = 500,
                            .linears = {{DType::kFp8, 96, 256}},
                            .logits = {{DType::kBf16, 40, 128}},
                            .shared = {DType::kBf16, 1, 128, 64},
                            .experts = {{DType::kMxfp4, 4, 128, 64}},
                            .rule = {.experts = 8, .picks = 2},
                            .latents = {{2, DType::kBf16}},
                            .compressed_heads = 2};

// Its operations write nothing.
class IdleStream final : public ForwardingStream {
 public:
  using ForwardingStream::ForwardingStream;

  void linear(const LinearArgs& /*args*/) override {}
  void mlp(const MlpArgs& /*args*/) override {}
  void experts(const ExpertsArgs& /*args*/) override {}
  void route(const RouteArgs& /*args*/) override {}
  void combine(const CombineArgs& /*args*/) override {}
  void norm(const NormArgs& /*args*/) override {}
  void mix(const MixArgs& /*args*/) override {}
  void latent_attention(const LatentAttentionArgs& /*args*/) override {}
  void compressed_attention(const CompressedAttentionArgs& /*args*/) override {}
  void select_keys(const SelectArgs& /*args*/) override {}
  void sample(const SampleArgs& /*args*/) override {}
};

// It has round ceilings, which take no time to find.
class Device final : public ForwardingBackend {
 public:
  Device(const std::string& name, bool idle) : ForwardingBackend(make_backend(name)), idle_(idle) {}

  Ceilings measure_ceilings() override { return {1e9, 1e10, 2e10}; }
  std::unique_ptr<Stream> make_stream() override {
    return idle_ ? std::make_unique<IdleStream>(inner_->make_stream()) : inner_->make_stream();
  }

 private:
  bool idle_;
};

class KernelsBench : public BackendTest {
 protected:
  static KernelsBenchResult run(bool idle, std::vector<std::string> operations = {}) {
    Device device(GetParam(), idle);
    return bench_kernels(device, {&kSmall, 1},
                         {.operations = std::move(operations), .rows = {2}, .repeats = 1}, nullptr);
  }
};

TEST_P(KernelsBench, TimesEveryOperationAndFindsItRight) {
  std::set<std::string> operations;
  for (const KernelCase& c : run(false).cases) {
    operations.insert(c.operation);
    EXPECT_TRUE(c.right()) << c.operation << " at " << c.shape << ": " << c.error;
    EXPECT_GT(c.seconds, 0);
  }
  EXPECT_THAT(operations, testing::ElementsAre("combine", "decode", "experts", "linear", "mix", "mlp", "norm",
                                               "prefill", "route", "sample", "select"));
}

TEST_P(KernelsBench, CallsEveryOperationWrongThatDoesNothing) {
  const KernelsBenchResult result = run(true);
  for (const KernelCase& c : result.cases) EXPECT_FALSE(c.right()) << c.operation << " at " << c.shape;
  EXPECT_THAT(to_table(result), HasSubstr("WRONG"));
}

TEST_P(KernelsBench, TakesTheLongerOfReadingAndMultiplyingAsTheBound) {
  KernelsBenchResult result = run(false, {"linear"});
  ASSERT_EQ(result.cases.size(), 2U);
  constexpr double kBytes = 2 * 40 * 128 + 2 * 2 * 128 + 4 * 2 * 40;
  constexpr double kFlops = 2 * 2 * 40 * 128;
  const auto bound = [&] {
    return nlohmann::json::parse(to_json(result))["cases"][1]["bound_seconds"].get<double>();
  };
  EXPECT_DOUBLE_EQ(bound(), kBytes / 1e9);
  result.ceilings.bf16_flops = 1e6;
  EXPECT_DOUBLE_EQ(bound(), kFlops / 1e6);
}

BALEEN_ON_TUNED_BACKENDS(KernelsBench);

TEST(KernelsBenchOptions, AreRefusedByName) {
  const auto expect_refused = [](const KernelsBenchOptions& options, const char* message) {
    EXPECT_THAT([&] { check_kernels_bench(options); }, ThrowsMessage<Error>(HasSubstr(message)));
  };
  expect_refused({.shapes = {"v9"}}, "--shapes takes v3, v4-pro and v2-lite, not \"v9\"");
  expect_refused({.operations = {"fft"}}, "sample, not \"fft\"");
  expect_refused({.rows = {1 << 20}}, "--rows takes 1 to 16384");
}

}  // namespace
}  // namespace baleen::test
