// The two pure functions between a schedule and a launch.

#include <gmock/gmock.h>

#include <set>

#include "engine/step_input.h"
#include "support/random.h"

namespace baleen::test {
namespace {

using testing::ElementsAre;

constexpr ExchangeMode kLow = ExchangeMode::kLowLatency;
constexpr ExchangeMode kHigh = ExchangeMode::kHighThroughput;

StepHeader decoding(int rows) { return {.rows = rows}; }
StepHeader prefilling(int rows) { return {.rows = rows, .plain_decode = false}; }

class Agree : public testing::Test {
 protected:
  StepShape shape(const std::vector<StepHeader>& headers) const { return agree(plan_, headers).shape; }

  StepPlan plan_{.graph_sizes = {1, 2, 4, 8, 16},
                 .exchange = {.layout = {.groups = 2, .group_size = 2},
                              .rule = {.experts = 16},
                              .lanes = 2,
                              .low_latency_rows = 12,
                              .high_throughput_rows = 64},
                 .dual_batch_decode_rows = 8,
                 .dual_batch_prefill_rows = 20};
};

TEST_F(Agree, TheFullestGroupDecidesTheBucketAndTheMode) {
  EXPECT_EQ(shape({decoding(0), decoding(3)}), (StepShape{4, kLow, false, true}));
  EXPECT_EQ(shape({decoding(5), decoding(1)}), (StepShape{8, kLow, true, true}));
  EXPECT_EQ(shape({decoding(17), decoding(1)}), (StepShape{17, kLow, true, false}));
  EXPECT_EQ(shape({decoding(3), prefilling(24)}), (StepShape{24, kLow, true, false}));
  EXPECT_EQ(shape({decoding(3), prefilling(25)}), (StepShape{25, kHigh, true, false}));
}

TEST_F(Agree, EachGroupIsHeldToTheThresholdOfItsOwnKindOfRows) {
  EXPECT_EQ(shape({decoding(7), prefilling(19)}), (StepShape{19, kLow, false, false}));
  EXPECT_EQ(shape({decoding(8), prefilling(1)}), (StepShape{8, kLow, true, false}));
  plan_.dual_batch_decode_rows = 0;
  EXPECT_FALSE(shape({decoding(1), decoding(1)}).split) << "the second lane would be empty everywhere";
  plan_.exchange.lanes = 1;
  EXPECT_FALSE(shape({decoding(16), prefilling(100)}).split);
}

TEST_F(Agree, WithoutLowLatencyThereIsNoGraph) {
  plan_.exchange.low_latency_rows = 0;
  EXPECT_EQ(shape({decoding(1), decoding(0)}), (StepShape{1, kHigh, false, false}));
  EXPECT_TRUE(graph_shapes(plan_, true).empty());
  plan_.exchange.rule.experts = 0;
  EXPECT_EQ(shape({decoding(1), decoding(0)}), (StepShape{1, std::nullopt, false, true}));
}

TEST_F(Agree, NothingRunsWhenAllAreIdleOrOneStops) {
  EXPECT_EQ(shape({decoding(0), decoding(0)}).rows, 0);
  const Agreement stopped = agree(plan_, std::vector{decoding(4), StepHeader{.stop = true}});
  EXPECT_TRUE(stopped.stop);
  EXPECT_EQ(stopped.shape.rows, 0);
}

TEST_F(Agree, EveryShapeHoldsEveryGroupAndEveryGraphHasBeenCaptured) {
  Random random(1);
  const std::vector<StepShape> graphs = graph_shapes(plan_, true);
  std::set<StepShape> replayed;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<StepHeader> headers(2);
    for (StepHeader& header : headers) {
      header = {.rows = random.below(1 << random.below(7)), .plain_decode = random.below(4) > 0};
      header.controls.freedom = {.split = random.below(4) > 0, .graphs = random.below(8) > 0};
    }
    const StepShape agreed = shape(headers);
    ASSERT_EQ(shape({headers[1], headers[0]}), agreed);
    for (const StepHeader& header : headers) {
      for (const int lane : {0, 1})
        ASSERT_LE(agreed.lane_rows(header.rows, lane), agreed.lane_rows(agreed.rows, lane));
      ASSERT_TRUE(!agreed.split || header.controls.freedom.split);
      ASSERT_TRUE(!agreed.graph || (header.controls.freedom.graphs && header.plain_decode));
    }
    if (agreed.graph) replayed.insert(agreed);
  }
  EXPECT_EQ(replayed, std::set(graphs.begin(), graphs.end()));
}

std::shared_ptr<Sequence> make_sequence(int id, int prompt_length, int generated) {
  const auto sequence = std::make_shared<Sequence>(
      RequestId(id), Request{.prompt = std::vector<TokenId>(prompt_length, id), .prompt_logprobs = 0});
  sequence->tokens.resize(prompt_length + generated, 9);
  sequence->seat = SeatId{id};
  sequence->pages.pages = {PageId{id}};
  return sequence;
}

TEST(MakeInput, ACutInsideAPromptTakesItsScoresAlongAndLeavesTheDrawToTheSecondLane) {
  const Step step = {{.sequence = make_sequence(1, 4, 3),
                      .first_position = 6,
                      .generated_rows = 1,
                      .completes = true,
                      .draws = true},
                     {.sequence = make_sequence(2, 6, 0),
                      .prompt_rows = 6,
                      .scored_rows = 5,
                      .completes = true,
                      .draws = true}};
  const StepInput input = make_input(step, {.rows = 7, .split = true}, {});
  const auto& [first, second] = input.lanes;
  EXPECT_THAT(first.positions, ElementsAre(6, 0, 1, 2));
  EXPECT_THAT(first.sample_sources, ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(second.positions, ElementsAre(3, 4, 5));
  EXPECT_THAT(second.pools[0].first_pages, ElementsAre(1, 1, 1));
  EXPECT_THAT(second.sample_sources, ElementsAre(0, 1, 2));
  EXPECT_EQ(second.pools[0].segments[0].first_position, 3);
  EXPECT_EQ(second.samples[1].kind, SampleRow::Kind::kScore);
  EXPECT_EQ(second.samples[2].key, sampling_key(0, 6));
}

TEST(MakeInput, ARecomputedRequestsGeneratedRowsNeverGoBeforeItsPrompt) {
  const Step step = {{.sequence = make_sequence(1, 2, 4),
                      .prompt_rows = 2,
                      .generated_rows = 4,
                      .completes = true,
                      .draws = true}};
  const StepInput input = make_input(step, {.rows = 6, .split = true}, {});
  EXPECT_THAT(input.lanes[0].positions, ElementsAre(2, 0, 1));
  EXPECT_THAT(input.lanes[1].positions, ElementsAre(3, 4, 5));
  EXPECT_TRUE(input.lanes[0].samples.empty());
  EXPECT_THAT(input.lanes[1].sample_sources, ElementsAre(2));
}

}  // namespace
}  // namespace baleen::test
