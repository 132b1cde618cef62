#include "ops/upkeep.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "ops/row_test.h"
#include "ops/wire.h"

namespace baleen::test {
namespace {

constexpr auto kWritable = Workbench::Access::kWritable;

using Upkeep = BackendTest;

// Three experts in six slots. The tables of both layers are the starts and then the slots.
TEST_P(Upkeep, TallyAddsEachPickToItsExpertAndToOneOfItsReplicas) {
  constexpr int kRows = 3001;
  constexpr size_t kStride = 2 * kRows + 5;
  const std::vector<int32_t> tables = {0, 1, 3, 6, 4, 0, 5, 1, 2, 3, 0, 4, 5, 6, 0, 1, 2, 3, 5, 4};
  const std::vector<int> expert_in = {1, 2, 2, 2, 0, 1, 3, 3, 3, 3, 5, 4};
  Random random(1);
  std::vector<ExpertId> picks(2 * kStride, ExpertId{0});
  std::vector<uint32_t> expected(6, 7);
  for (int layer = 0; layer < 2; ++layer) {
    for (int i = 0; i < 2 * kRows; ++i) {
      const int expert = random.below(4) - 1;
      picks[layer * kStride + i] = ExpertId{expert};
      if (expert >= 0) ++expected[3 * layer + expert];
    }
  }

  Workbench bench(backend());
  const int32_t* words = bench.array(tables);
  const TallyArgs args{.layers = 2,
                       .rows = kRows,
                       .picks_per_row = 2,
                       .picks = bench.array(picks),
                       .picks_stride = kStride,
                       .by_expert = bench.array(std::vector<uint32_t>(6, 7), kWritable),
                       .by_slot = bench.array(std::vector<uint32_t>(12), kWritable),
                       .experts = 3,
                       .slots = 6,
                       .table = {reinterpret_cast<const SlotId*>(words + 4), words},
                       .table_stride = 10,
                       .rank = 3,
                       .step = bench.array(std::vector<uint64_t>{9})};
  bench.stream().tally(args);
  EXPECT_EQ(bench.read(args.by_expert, 6), expected);

  const std::vector<uint32_t> by_slot = bench.read(args.by_slot, 12);
  std::vector<uint32_t> sums(6, 7);
  for (size_t slot = 0; slot < by_slot.size(); ++slot) {
    const int expert = expert_in[slot];
    sums[expert] += by_slot[slot];
    EXPECT_NEAR(by_slot[slot], (expected[expert] - 7.0) / std::ranges::count(expert_in, expert), 70) << slot;
  }
  EXPECT_EQ(sums, expected);
}

TEST_P(Upkeep, ADigestIsTheSameWholeAndInPartsOfACopy) {
  constexpr uint32_t kWords = 3'000'003;
  Random random(2);
  std::vector<uint32_t> words(kWords);
  uint64_t expected = 0;
  for (uint32_t i = 0; i < kWords; ++i) expected += checksum_term(words[i] = random.bits(), i);

  Workbench bench(backend());
  const uint32_t* original = bench.array(words);
  auto* copy = bench.output_array<uint32_t>(kWords);
  uint64_t* sums = bench.array(std::vector<uint64_t>(2), kWritable);
  bench.stream().digest({original, kWords, 0, sums});
  for (const auto& [first, count] :
       {std::pair<uint32_t, size_t>{1001, kWords - 1001}, {0, 1}, {1, 0}, {1, 1000}}) {
    bench.stream().copy(copy + first, original + first, count * sizeof(uint32_t));
    bench.stream().digest({copy + first, count, first, sums + 1});
  }
  EXPECT_THAT(bench.read(sums, 2), testing::Each(expected));
}

// Its last block of scales is partial in both directions.
TEST_P(Upkeep, CopyingAnMlpsPartsCopiesTheMlp) {
  for (const DType dtype : {DType::kBf16, DType::kFp8, DType::kInt8, DType::kInt4, DType::kMxfp4}) {
    SCOPED_TRACE(name_of(dtype));
    const MlpShape shape{dtype, 1, 160, 224};
    const std::vector<MlpSource> sources = random_mlps({dtype, 4, shape.hidden, shape.width}, 3);
    const auto three = backend().pack_mlps(std::span(sources).first(3));
    const auto wanted = backend().pack_mlps(std::span(sources).subspan(1, 1));
    const auto other = backend().pack_mlps(std::span(sources).last(1));

    Workbench bench(backend());
    const std::vector<std::span<std::byte>> from = three->parts_of(1);
    size_t bytes = 0;
    for (size_t part = 0; const std::span<std::byte> to : other->parts_of(0)) {
      bench.stream().copy(to.data(), from.at(part++).data(), to.size());
      bytes += to.size();
    }
    EXPECT_LE(bytes, backend().packed_bytes(shape));
    const auto apply = [&](const PackedMlps& weights) {
      const Matrix out = bench.output(5, shape.hidden, bench.activation());
      bench.stream().mlp({.input = bench.input_operand(random_matrix(5, shape.hidden, 4), false),
                          .weights = &weights,
                          .out = out,
                          .scratch = bench.scratch(backend().mlp_scratch_bytes(shape, 5))});
      return bench.read(out);
    };
    EXPECT_TRUE(same_bits(apply(*other), apply(*wanted)));
  }
}

BALEEN_ON_ALL_BACKENDS(Upkeep);

}  // namespace
}  // namespace baleen::test
