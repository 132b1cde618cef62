#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>

#include "core/error.h"
#include "support/backends.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/workbench.h"

namespace baleen::test {
namespace {

// A few routed layers that reuse one set of buffers, so that each kernel depends on those before it and
// overwrites what they read.
class Layers {
 public:
  Layers(Backend& backend, int rows, DType shared = DType::kBf16, DType experts = DType::kFp8)
      : router_(backend.pack_matrix(random_weight({DType::kBf16, kRule.experts, kHidden}, 1))),
        shared_(backend.pack_mlps(random_mlps({shared, 1, kHidden, 256}, 2))),
        experts_(backend.pack_mlps(random_mlps({experts, kRule.experts, kHidden, 128}, 3))),
        bench_(backend),
        rows_(rows),
        scratch_(
            bench_.scratch(std::max(backend.mlp_scratch_bytes(shared_->shape, rows),
                                    backend.experts_scratch_bytes(experts_->shape, rows, kRule.picks)))) {}

  Stream& stream() { return bench_.stream(); }
  HostMatrix result() { return bench_.read(residual_); }

  void set_input(uint64_t seed) {
    const HostMatrix values = random_matrix(rows_, kHidden, seed);
    for (int r = 0; r < rows_; ++r) stream().upload(residual_.row(r), values.row(r), kHidden * sizeof(float));
    stream().synchronize();
  }

  void run(const std::function<void()>& after_each = [] {}) {
    for (int layer = 0; layer < 4; ++layer) {
      stream().norm({.input = residual_,
                     .addend = layer > 0 ? branch_ : Matrix{},
                     .weight = norm_weight_,
                     .eps = 1e-6F,
                     .out = normed_});
      after_each();
      stream().linear({.input = normed_, .weight = router_.get(), .out = logits_});
      after_each();
      stream().route(
          {.rule = kRule, .logits = logits_, .positions = positions_, .picks = picks_, .weights = weights_});
      after_each();
      stream().mlp({normed_, shared_.get(), shared_out_, scratch_});
      after_each();
      stream().experts({normed_, experts_.get(), picks_, kRule.picks, routed_, scratch_});
      after_each();
      stream().combine(
          {routed_, picks_, weights_, kRule.picks, kRule.sum_group_size(), shared_out_, branch_});
      after_each();
    }
  }

 private:
  static constexpr int kHidden = 512;
  static constexpr RoutingRule kRule{.experts = 16, .picks = 4, .normalize = true};

  std::unique_ptr<PackedMatrix> router_;
  std::unique_ptr<PackedMlps> shared_;
  std::unique_ptr<PackedMlps> experts_;
  Workbench bench_;
  int rows_;
  Scratch scratch_;
  float* norm_weight_ = bench_.array(std::vector(kHidden, 1.0F));
  int32_t* positions_ = bench_.array(std::vector<int32_t>(rows_));
  ExpertId* picks_ = bench_.output_array<ExpertId>(rows_ * kRule.picks);
  float* weights_ = bench_.output_array<float>(rows_ * kRule.picks);
  Operand normed_ = bench_.output_operand(rows_, kHidden, true);
  Matrix residual_ = bench_.output(rows_, kHidden, DType::kF32);
  Matrix logits_ = bench_.output(rows_, kRule.experts, DType::kF32);
  Matrix shared_out_ = bench_.output(rows_, kHidden, DType::kBf16);
  Matrix routed_ = bench_.output(rows_ * kRule.picks, kHidden, DType::kBf16);
  Matrix branch_ = bench_.output(rows_, kHidden, DType::kBf16);
};

// With a wait after each operation, no two of them overlap.
HostMatrix run_one_at_a_time(Layers& layers, uint64_t seed) {
  layers.set_input(seed);
  layers.run([&] { layers.stream().synchronize(); });
  HostMatrix result = layers.result();
  EXPECT_FALSE(std::isnan(std::reduce(result.values.begin(), result.values.end())));
  EXPECT_FALSE(same_bits(result, random_matrix(result.rows, result.cols, seed)));
  return result;
}

using Graphs = BackendTest;

TEST_P(Graphs, OverlapAndReplayChangeNoBitWhateverTheRouting) {
  using enum DType;
  for (const auto& [shared, experts] :
       {std::pair{kBf16, kFp8}, {kBf16, kBf16}, {kInt8, kInt8}, {kInt4, kMxfp4}}) {
    for (const int rows : {1, 5, 200}) {
      SCOPED_TRACE(testing::Message() << rows << " rows, " << name_of(experts));
      Layers layers(backend(), rows, shared, experts);
      const std::unique_ptr<Graph> graph = layers.stream().capture([&] { layers.run(); });
      for (uint64_t seed = 0; seed < 4; ++seed) {
        const HostMatrix expected = run_one_at_a_time(layers, seed);
        layers.set_input(seed + 10);
        layers.run();  // leaves another input's picks and tiles behind
        layers.set_input(seed);
        layers.stream().replay(*graph);
        EXPECT_TRUE(same_bits(layers.result(), expected)) << "replayed";
        layers.set_input(seed);
        layers.run();
        EXPECT_TRUE(same_bits(layers.result(), expected)) << "overlapped";
      }
    }
  }
}

TEST_P(Graphs, ACaptureRunsNothingAndOneThatThrowsLeavesTheStreamUsable) {
  Layers layers(backend(), 2);
  const HostMatrix expected = run_one_at_a_time(layers, 1);
  layers.set_input(1);
  layers.stream().capture([&] { layers.run(); });
  const auto give_up = [&] {
    layers.run();
    fail("given up");
  };
  EXPECT_THROW(layers.stream().capture(give_up), Error);
  layers.run();
  EXPECT_TRUE(same_bits(layers.result(), expected));
}

TEST_P(Graphs, AnotherEngineMayLoadRunAndEndDuringACapture) {
  Layers layers(backend(), 3);
  HostMatrix others;
  const auto other_engine = [&] {
    const std::unique_ptr<Backend> other_backend = make_backend(GetParam());
    Layers other(*other_backend, 3);
    others = run_one_at_a_time(other, 1);
  };
  const std::unique_ptr<Graph> graph = layers.stream().capture([&] {
    layers.run();
    std::async(std::launch::async, other_engine).get();
  });
  layers.set_input(1);
  layers.stream().replay(*graph);
  EXPECT_TRUE(same_bits(layers.result(), others));
}

BALEEN_ON_BACKENDS(Graphs, std::vector<std::string>{"cuda"});

}  // namespace
}  // namespace baleen::test
