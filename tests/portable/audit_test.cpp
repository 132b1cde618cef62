#include "audit/audit.h"

#include <gmock/gmock.h>

#include <set>

#include "core/error.h"
#include "ops/forwarding_backend.h"
#include "ops/forwarding_stream.h"
#include "ops/speculation.h"
#include "ops/upkeep.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

using Names = std::set<std::string>;

// Spoils one value of each call of some operations, on the CPU.
class FaultyStream : public ForwardingStream {
 public:
  FaultyStream(std::unique_ptr<Stream> inner, Names faulty)
      : ForwardingStream(std::move(inner)), faulty_(std::move(faulty)) {}

#define SPOIL(operation, Args, result)               \
  void operation(const Args& args) override {        \
    inner_->operation(args);                         \
    if (faulty_.contains(#operation)) spoil(result); \
  }
  SPOIL(embed, EmbedArgs, args.out)
  SPOIL(norm, NormArgs, args.out.values)
  SPOIL(quantize, Operand, args.scales)
  SPOIL(linear, LinearArgs, args.out)
  SPOIL(gather, GatherArgs, args.out)
  SPOIL(mlp, MlpArgs, args.out)
  SPOIL(route, RouteArgs, args.picks)
  SPOIL(experts, ExpertsArgs, args.out)
  SPOIL(combine, CombineArgs, args.out)
  SPOIL(latent_attention, LatentAttentionArgs, args.out)
  SPOIL(grouped_attention, GroupedAttentionArgs, args.out)
  SPOIL(add_bias, BiasArgs, args.rows)
  SPOIL(mix, MixArgs, args.out)
  SPOIL(prepare_heads, HeadsArgs, args.rows)
  SPOIL(pool, PoolArgs, args.out)
  SPOIL(select_keys, SelectArgs, args.chosen)
  SPOIL(compressed_attention, CompressedAttentionArgs, args.out)
  SPOIL(speculate, SpeculateArgs, args.batches[0].positions)
  SPOIL(sample, SampleArgs, &args.outcomes->token)
  SPOIL(tally, TallyArgs, args.by_expert)
  SPOIL(digest, DigestArgs, args.sum)
#undef SPOIL

 private:
  static void spoil(const Matrix& matrix) {
    float value = 0;
    widen(matrix.dtype, matrix.data, &value, 1);
    value = std::isnan(value) ? 0 : value + 1;
    narrow(matrix.dtype, &value, matrix.data, 1);
  }
  static void spoil(void* integer) { *static_cast<uint8_t*>(integer) ^= 1; }

  Names faulty_;
};

class FaultyBackend : public ForwardingBackend {
 public:
  explicit FaultyBackend(Names faulty) : ForwardingBackend(make_backend("cpu")), faulty_(std::move(faulty)) {}

  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<FaultyStream>(inner_->make_stream(), faulty_);
  }

 private:
  Names faulty_;
};

Audit audit_of(Backend&& tested) { return run_audit(tested, *make_backend("cpu"), Audit::Length::kShort); }

Names wrong_operations(const Audit& audit) {
  Names names;
  for (const Finding& finding : audit.findings) {
    if (!finding.passed()) names.insert(finding.operation);
  }
  return names;
}

// Cases of other operations call only the three that are left out here.
TEST(Audit, FindsOneWrongValueInAnyOperation) {
  const Names independent = {"embed",
                             "norm",
                             "linear",
                             "gather",
                             "mlp",
                             "route",
                             "experts",
                             "combine",
                             "latent_attention",
                             "grouped_attention",
                             "mix",
                             "pool",
                             "select_keys",
                             "compressed_attention",
                             "speculate",
                             "sample",
                             "tally",
                             "digest"};
  EXPECT_EQ(wrong_operations(audit_of(FaultyBackend(independent))), independent);
  EXPECT_THAT(wrong_operations(audit_of(FaultyBackend({"quantize", "add_bias", "prepare_heads"}))),
              testing::IsSupersetOf({"quantize", "add_bias", "prepare_heads", "replay"}));
}

TEST(Audit, AFaultIsAnErrorThatNamesItsOperationAlone) {
  const Audit audit = audit_of(FaultyBackend({"experts"}));
  EXPECT_THAT([&] { require_passed(audit); },
              ThrowsMessage<Error>(AllOf(HasSubstr("the operation experts is wrong"),
                                         HasSubstr("verify --kernels"), Not(HasSubstr("also wrong")))));
  EXPECT_THAT(to_table(audit),
              AllOf(HasSubstr("WRONG experts"), HasSubstr("ok    mlp"), HasSubstr("FAILED")));
}

TEST(Audit, ACallThatThrowsEndsIt) {
  struct Broken : FaultyBackend {
    using FaultyBackend::FaultyBackend;
    std::unique_ptr<PackedMlps> pack_mlps(std::span<const MlpSource> /*sources*/) override {
      fail("the GPU is lost");
    }
  };
  const Audit audit = audit_of(Broken(Names()));
  EXPECT_EQ(audit.findings.back().operation, "mlp");
  EXPECT_THAT([&] { require_passed(audit); },
              ThrowsMessage<Error>(AllOf(HasSubstr("operation mlp"), HasSubstr("the GPU is lost"))));
}

TEST(Audit, IsSparedOnlyWhereTheTestsHaveRun) {
  EXPECT_TRUE(has_been_tested({.name = "NVIDIA H100 80GB HBM3"}));
  for (const char* name : {"NVIDIA H200", "NVIDIA A100-SXM4-80GB", "NVIDIA B200", "AMD Instinct MI300X"})
    EXPECT_FALSE(has_been_tested({.name = name})) << name;
}

using Audited = BackendTest;

TEST_P(Audited, AgreesWithTheCpu) {
  const Audit audit = run_audit(backend(), *make_backend("cpu"), Audit::Length::kShort);
  EXPECT_TRUE(audit.passed()) << to_table(audit);
}

BALEEN_ON_TUNED_BACKENDS(Audited);

}  // namespace
}  // namespace baleen::test
