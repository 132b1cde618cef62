// The routes, files and metrics about experts.

#include <gmock/gmock.h>

#include <atomic>
#include <fstream>
#include <sstream>

#include "checkpoint/checkpoints.h"
#include "placement/files.h"
#include "request/experts.h"
#include "server/expert_dump.h"
#include "server/new_file.h"
#include "server/test_server.h"

namespace baleen {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kStart = "/start_expert_distribution_record";
constexpr std::string_view kStop = "/stop_expert_distribution_record";
constexpr std::string_view kDump = "/dump_expert_distribution_record";
constexpr std::string_view kPlacement = "/expert_placement";

// A dense layer and one with 4 experts, in 3 slots on each of 2 ranks.
const Placement kFirst = trivial_placement(2, 4, 6);

ExpertRecord two_steps() {
  return {.first_layer = 1,
          .experts = 4,
          .picks = 2,
          .placement = kFirst,
          .steps = 2,
          .by_expert = {2, 4, {0, 0, 0, 0, 3, 2, 2, 1}},
          .by_slot = {2, 6, {0, 0, 0, 0, 0, 0, 2, 2, 2, 1, 1, 0}},
          .by_step = {2, 2, 0, 0, 1, 0, 2, 1}};
}

class ScriptedExperts final : public ExpertService {
 public:
  ExpertStats stats() const override {
    return {.balancedness = 0.75,
            .rows = {2, 2, {0, 0, 30, 10}},
            .rebalances = rebalances,
            .skipped = 2,
            .moved_experts = 3,
            .moved_bytes = 4096,
            .moving = moving};
  }
  Placement placement() const override { return kFirst; }
  void start_recording() override {
    ++starts;
    eventually([&] { return !stalled; });
  }
  void stop_recording() override {}
  ExpertRecord dump_record() override {
    ++dumps;
    return record;
  }
  void move(Placement target) override {
    check_placement(target, 1, 4, 6, "the placement");
    moves.push_back(std::move(target));
  }

  ExpertRecord record = two_steps();
  std::vector<Placement> moves;
  std::atomic<int> starts = 0;
  std::atomic<int> dumps = 0;
  std::atomic<int> rebalances = 0;
  std::atomic<bool> stalled = false;
  std::atomic<bool> moving = false;
};

// A base of the fixture, so that it outlives the server.
struct ExpertParts {
  ScriptedExperts experts;
  TemporaryFolder temporary;
  fs::path folder = temporary.path() / "dumps";
};

class Experts : public ExpertParts, public ServerTest {
 protected:
  Experts() {
    engine.set_experts(&experts);
    model.served.layout = {.groups = 2};
    model.served.experts = {kFirst, 1, {.blocks = 2, .slots = 6}, true, true, folder};
  }

  std::vector<std::string> dump() {
    const Answer answer = post(kDump, "");
    require(answer.status == 200, "{}", answer.body);
    std::istringstream line(answer.body.substr(answer.body.find('/')));
    return {std::istream_iterator<std::string>(line), {}};
  }
};

Json json_of(const std::string& path) { return Json::parse(std::ifstream(path)); }

TEST_F(Experts, RoutesNeedTheAdminKey) {
  options.api_keys = {"user"};
  options.admin_api_key = "admin";
  for (const std::string_view path : {kStart, kStop, kDump, kPlacement}) {
    EXPECT_TRUE(is_error(get(path), 401, nullptr, "admin key"));
    EXPECT_TRUE(is_error(post(path, "", "Authorization: Bearer user\r\n"), 403, nullptr, "admin key"));
    EXPECT_EQ(get(path, "Authorization: Bearer admin\r\n").status, 200) << path;
  }
  EXPECT_EQ(experts.starts, 1);
  EXPECT_EQ(experts.dumps, 1);
}

TEST_F(Experts, RoutesNameTheFlagsThatTheyNeed) {
  engine.set_experts(nullptr);
  model.served.experts = {kFirst};
  for (const std::string_view path : {kStart, kStop, kDump})
    EXPECT_TRUE(is_error(get(path), 400, nullptr, "--expert-distribution-recorder-mode"));
  EXPECT_TRUE(is_error(post(kPlacement, "{}"), 400, nullptr, "--enable-eplb"));
  EXPECT_EQ(parse_expert_file(get(kPlacement).body, "it").placement, kFirst);
  EXPECT_THAT(get("/metrics").body, testing::Not(HasSubstr("eplb")));
}

TEST_F(Experts, ARecorderThatWaitsHoldsUpNothingElse) {
  experts.stalled = true;
  Client waiting(port());
  waiting.begin_post(kStart, "");
  ASSERT_TRUE(eventually([&] { return experts.starts == 1; }));
  std::array<Client, 2> behind = {Client(port()), Client(port())};
  for (Client& client : behind) client.begin_post(kStart, "");
  EXPECT_EQ(complete().status, 200);
  EXPECT_EQ(get(kPlacement).status, 200);
  EXPECT_EQ(experts.starts, 1);
  experts.stalled = false;
  EXPECT_EQ(waiting.receive().status, 200);
}

TEST_F(Experts, AStatDumpHasEveryLayerOfEveryStep) {
  const std::vector<std::string> paths = dump();
  ASSERT_THAT(paths,
              ElementsAre(testing::MatchesRegex(".*/expert_distribution_recorder_[0-9]+\\.[0-9]+\\.json")));
  Json file = json_of(paths[0]);
  EXPECT_DOUBLE_EQ(file["average_utilization_rate_over_window"], 4.0 / 6);
  file.erase("average_utilization_rate_over_window");
  EXPECT_EQ(file, R"({"version": 1, "rank": 0, "recorded_steps": 2, "kept_steps": 2,
                      "rows_by_rank": [[0, 0], [6, 2]],
                      "last_physical_to_logical_map": [[0, 1, 2, 3, 0, 1], [0, 1, 2, 3, 0, 1]],
                      "logical_count": [[[0, 0, 0, 0], [2, 2, 0, 0]], [[0, 0, 0, 0], [1, 0, 2, 1]]]})"_j);
  const ExpertFile read = read_expert_file(paths[0]);
  EXPECT_EQ(read.counts, experts.record.by_expert);
  EXPECT_FALSE(read.placement);
}

TEST_F(Experts, ASumIsOneStep) {
  experts.record.by_step.clear();
  const Json file = json_of(dump().at(0));
  EXPECT_EQ(file["logical_count"], "[[[0, 0, 0, 0], [3, 2, 2, 1]]]"_j);
  EXPECT_EQ(file["kept_steps"], 2);
}

TEST_F(Experts, ATokenDumpHasAPrivateFileForEachRank) {
  experts.record.kind = ExpertRecord::Kind::kTokens;
  experts.record.by_step.clear();
  experts.record.passes = {
      {}, {{7, {1, 0, 2, 1, 0, 0}, {50, 51}, {ExpertId{0}, ExpertId{2}, ExpertId{3}, ExpertId{2}}}}};
  const std::vector<std::string> paths = dump();
  ASSERT_THAT(paths, ElementsAre(testing::EndsWith("_0.json"), testing::EndsWith("_1.json")));
  EXPECT_EQ(json_of(paths[1])["records"], R"([{"forward_pass_id": 7, "rank": 1, "gatherer_key": "primary",
      "global_physical_count": [[0, 0, 0, 0, 0, 0], [1, 0, 2, 1, 0, 0]], "input_ids": [50, 51],
      "topk_ids_of_layer": [[[-1, -1], [-1, -1]], [[0, 2], [3, 2]]]}])"_j);
  for (const std::string& path : paths) {
    EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_EQ(read_expert_file(path).counts, experts.record.by_expert);
  }
}

TEST_F(Experts, ARecordThatCouldNotBeWrittenIsKept) {
  write_file(folder, "not a folder");
  EXPECT_THAT([&] { check_dump_folder(folder); }, testing::ThrowsMessage<Error>(HasSubstr("RECORDER_DIR")));
  EXPECT_TRUE(is_error(get(kDump), 500, nullptr, "the record is kept"));
  fs::remove(folder);
  check_dump_folder(folder);
  EXPECT_TRUE(fs::is_empty(folder));
  EXPECT_EQ(json_of(dump().at(0))["recorded_steps"], 2);
  EXPECT_EQ(experts.dumps, 1);
  dump();
  EXPECT_EQ(experts.dumps, 2);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
}

TEST(NewFile, ReplacesNothingAndFollowsNoLink) {
  const TemporaryFolder temporary;
  const fs::path& folder = temporary.path();
  write_file(folder / "old", "old");
  fs::create_symlink(folder / "old", folder / "link");
  fs::create_symlink(folder / "absent", folder / "dangling");
  {
    NewFile file(folder, 0600);
    file.write("longer");
    for (const char* taken : {"old", "link", "dangling"}) EXPECT_FALSE(file.publish(folder / taken)) << taken;
    EXPECT_TRUE(file.publish(folder / "new"));
    NewFile(folder, 0600).write("never published");
  }
  EXPECT_EQ(fs::file_size(folder / "old"), 3U);
  EXPECT_EQ(fs::file_size(folder / "new"), 6U);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 4);
}

TEST_F(Experts, APostedPlacementOrLoadMovesThem) {
  const Answer placed = post(kPlacement, R"({"physical_to_logical_map": [[0,0,0,0,0,0], [0,1,3,2,0,1]]})");
  EXPECT_EQ(placed.json(), R"({"copies": 2})"_j);

  const Counts skewed{2, 4, {0, 0, 0, 0, 1, 1, 100, 1}};
  ASSERT_EQ(post(kPlacement, R"({"logical_count": [[0, 0, 0, 0], [1, 1, 100, 1]]})").status, 200);
  ASSERT_EQ(experts.moves.size(), 2U);
  EXPECT_GT(imbalance(skewed, kFirst, 2), 1.9);
  EXPECT_LT(imbalance(skewed, experts.moves[1], 2), 1.4);

  experts.moving = true;
  EXPECT_EQ(get(kPlacement).json()["moving"], true);
  EXPECT_TRUE(is_error(post(kPlacement, get(kPlacement).body), 409, nullptr, "already"));
}

TEST_F(Experts, ABadBodyIsRefusedAndIsNeverAPath) {
  const fs::path path = temporary.path() / "placement.json";
  write_file(path, get(kPlacement).body);
  for (const auto& [body, words] : std::initializer_list<std::pair<std::string, const char*>>{
           {path, "the body"},
           {Json(path.string()).dump(), "the body"},
           {"", "empty"},
           {R"({"physical_to_logical_map": [[0,1,2,3,0,1], [0,1,2,3,0,4]]})", "layer 1, slot 5"},
           {R"({"logical_count": [[0, 0, 0, 0], [1, -1, 1, 1]]})", "layer 1, expert 1"},
           {R"({"logical_count": [[0, 0, 0], [1, 1, 1]]})", "for 3 experts"}}) {
    EXPECT_TRUE(is_error(post(kPlacement, body), 400, nullptr, words)) << body;
  }
  EXPECT_TRUE(experts.moves.empty());
}

TEST_F(Experts, MetricsAndTheLogTellOfLoadAndMoves) {
  port();
  experts.rebalances = 1;
  const Answer metrics = get("/metrics");
  for (const auto& [name, label, value] : std::initializer_list<std::tuple<const char*, const char*, double>>{
           {"sglang:eplb_balancedness", "model_name=\"tiny\"", 0.75},
           {"sglang:eplb_gpu_physical_count_bucket", "layer=\"1\",le=\"0\"", 30},
           {"sglang:eplb_gpu_physical_count_bucket", "layer=\"1\",le=\"1\"", 40},
           {"sglang:eplb_gpu_physical_count_bucket", "le=\"+Inf\"", 40},
           {"sglang:eplb_gpu_physical_count_sum", "", 10},
           {"baleen:expert_rows_total", "rank=\"1\"", 10},
           {"baleen:eplb_rebalances_total", "", 1},
           {"baleen:eplb_skipped_rebalances_total", "", 2},
           {"baleen:eplb_moved_experts_total", "", 3},
           {"baleen:eplb_moved_bytes_total", "", 4096},
           {"baleen:eplb_moving", "", 0}}) {
    EXPECT_EQ(metrics.metric(name, label), value) << name << label;
  }
  const auto tells = testing::Contains(HasSubstr("Rebalance 1 has ended: 3 experts moved"));
  EXPECT_TRUE(eventually([&] { return testing::Value(log_lines(), tells); }));
}

}  // namespace
}  // namespace baleen
