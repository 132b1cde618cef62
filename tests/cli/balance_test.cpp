// `baleen balance`.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "cli/program.h"

namespace baleen {
namespace {

using Json = nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;

const std::string kCounts =
    R"('{"logical_count": [[0,0,0,0,0,0,0,0], [90,80,9,8,7,6,5,3], [1,2,3,4,5,6,70,9]]}')";
const std::string kLine = "balance " + kCounts + " --ep-size 4 --nnodes 2 --num-groups 4 ";
const std::string kSpares = "--ep-num-redundant-experts 4 ";

std::string current(std::string_view rows) {
  return fmt::format(R"(--init-expert-location '{{"physical_to_logical_map": {}}}')", rows);
}

TEST(BalanceCommand, PredictsTheLoadOfThePlacementThatItPrints) {
  const Json report = report_of(kLine + kSpares);
  EXPECT_EQ(report["version"], 1);
  EXPECT_EQ(report["groups_on_nodes"], true);
  EXPECT_LT(report["imbalance_after"], report["imbalance_before"]);
  EXPECT_LE(report["lower_bound"], report["imbalance_after"]);
  const auto map = report["physical_to_logical_map"].get<std::vector<std::vector<int>>>();
  ASSERT_EQ(map.size(), 3U);
  const Json counts = Json::parse(kCounts.substr(1, kCounts.size() - 2))["logical_count"];
  std::vector<double> totals(4);
  for (int layer = 0; layer < 3; ++layer) {
    for (int slot = 0; slot < 12; ++slot) {
      const int expert = map[layer].at(slot);
      totals[slot / 3] +=
          counts[layer][expert].get<double>() / static_cast<double>(std::ranges::count(map[layer], expert));
    }
  }
  EXPECT_THAT(report["rank_load_after"].get<std::vector<double>>(),
              testing::Pointwise(testing::DoubleNear(0.051), totals));

  const Json again = report_of(kLine + "--init-expert-location in", report.dump());
  EXPECT_EQ(again["copies"], 0);
  EXPECT_EQ(again["physical_to_logical_map"], report["physical_to_logical_map"]);
  EXPECT_EQ(report_of(kLine + kSpares + "--init-expert-location " + kCounts)["copies"], 0);
}

TEST(BalanceCommand, ObeysItsFlags) {
  const Json by_node = report_of(kLine + kSpares);
  const Json pooled = report_of(kLine + kSpares + "--eplb-algorithm deepseek");
  EXPECT_EQ(pooled["groups_on_nodes"], false);
  EXPECT_LT(pooled["imbalance_after"], by_node["lower_bound"]);

  const std::string line = kLine + kSpares + "--init-expert-location trivial ";
  EXPECT_GT(report_of(line)["copies"], 2);
  EXPECT_THAT(report_of(line + "--max-copies 2")["copies"].get<int>(), testing::AnyOf(1, 2));
  EXPECT_EQ(report_of(line + "--eplb-algorithm deepseek --tolerance 5")["copies"], 0);
  EXPECT_THAT(run(line + "--max-copies 2").out,
              AllOf(HasSubstr("Before"), HasSubstr("After"), HasSubstr("Lower bound"),
                    HasSubstr("still span nodes")));
  EXPECT_THAT(
      run(line + "--svg /dev/stderr").err,
      AllOf(testing::StartsWith("<svg"), HasSubstr("layer 2, rank 3"), testing::EndsWith("</svg>\n")));
}

TEST(BalanceCommand, SumsDumps) {
  const std::string dumps = std::filesystem::absolute("tests/placement/dumps");
  const Json report =
      report_of(fmt::format("balance '{0}/stat_on_gpu.pt' --ep-size 2 '{0}/per_pass.pt'", dumps));
  EXPECT_EQ(report["rank_load_before"], Json({2 * 70038, 2 * 386}));
}

TEST(BalanceCommand, TakesFilledDenseRowsAndNoDraftRow) {
  const Json report =
      report_of(kLine + "--max-copies 0 " + current("[[-1,-1,-1,-1,-1,-1,-1,-1], [7,6,5,4,3,2,1,0]]"));
  EXPECT_EQ(report["physical_to_logical_map"],
            Json::parse("[[0,1,2,3,4,5,6,7], [7,6,5,4,3,2,1,0], [0,1,2,3,4,5,6,7]]"));
  EXPECT_THAT(run(R"(balance '{"logical_count": [[0, 0]]}' --ep-size 2)").out, HasSubstr("nothing moves"));
}

TEST(BalanceCommand, NamesWhatIsWrong) {
  expect_failure("balance --ep-size 2", 2, "needs COUNTS");
  expect_failure("balance in", 2, "needs --ep-size");
  expect_failure("balance in --ep-size 2 --svg ./in", 2, "would write over in");
  expect_failure(kLine + "--nnodes 3", 2, "--nnodes 3 must divide --ep-size 4");
  expect_failure(kLine + "--num-groups 3", 2, "must divide the 8 experts");
  expect_failure(kLine + "--num-groups 1 --eplb-algorithm deepseek_hierarchical", 2,
                 "to divide --num-groups 1");
  expect_failure(kLine + "--ep-num-redundant-experts 1", 2, "--ep-num-redundant-experts 4 would");
  expect_failure(kLine + "--max-copies 5", 2, "needs --init-expert-location");
  expect_failure(kLine + "--svg absent/map.svg", 1, "cannot write absent/map.svg");
  expect_failure(kLine + current("[[0,1,2,3,4,5,6,7]]"), 1, "has 1 layers, but the counts have 3");
  expect_failure(kLine + current("[[0,1,2,3,4,5,6,7], [0,1,2,3,4,5,8,7]]"), 1, "layer 1, slot 6");
  expect_failure(kLine + R"('{"logical_count": [[1]]}')", 1, "1 layers of 1 experts");
  expect_failure(R"(balance '{"physical_to_logical_map": [[0]]}' --ep 1)", 1, "a placement and no counts");
}

}  // namespace
}  // namespace baleen
