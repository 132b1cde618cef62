// Recording, balancing and moving experts as an operator does. The model has a dense layer, and two with 32
// experts, of which a token picks 8.

#include <fstream>
#include <future>
#include <sstream>

#include "e2e/cluster.h"
#include "support/backends.h"

namespace baleen {
namespace {

using testing::HasSubstr;

constexpr std::string_view kCompletions = "/v1/completions";
constexpr std::string_view kPlacement = "/expert_placement";
constexpr int kRanks = 4;

const Launch kOneRank{
    .flags = {"--max-num-batched-tokens=64", "--max-num-seqs=8", "--no-enable-prefix-caching"}};
const Launch kFourRanks = with(kOneRank, {"-dp=4", "-ep"});

Json json_of(const std::string& path) { return Json::parse(std::ifstream(path)); }

Json sampled(const ServerProcess& server, int max_tokens, std::string_view headers = {}) {
  const Json body = {{"prompt", Json::parse("[[1], [2, 3], [4, 5, 6], [7, 8, 9, 10]]")},
                     {"max_tokens", max_tokens},
                     {"ignore_eos", true},
                     {"seed", 5},
                     {"logprobs", 0},
                     {"return_token_ids", true}};
  return choices_of(server.post(kCompletions, body.dump(), headers));
}

// Nearly all of its tokens are one of three.
void send_skewed_traffic(const ServerProcess& server, int prompts) {
  std::vector all(prompts, std::vector<int>(40));
  for (int i = 0; i < prompts; ++i) {
    std::ranges::fill(all[i], 7 + i % 3);
    all[i].back() = i;
  }
  choices_of(server.post(kCompletions, Json{{"prompt", all}, {"max_tokens", 1}}.dump()));
}

Words record(const ServerProcess& server, const std::function<void()>& traffic) {
  require(server.post("/start_expert_distribution_record", "").status == 200, "{}", server.log());
  traffic();
  require(server.post("/stop_expert_distribution_record", "").status == 200, "{}", server.log());
  const Answer answer = server.post("/dump_expert_distribution_record", "");
  require(answer.status == 200, "{}", answer.body);
  std::istringstream line(answer.body.substr(answer.body.find('/')));
  return {std::istream_iterator<std::string>(line), {}};
}

Launch recording(Launch launch, const std::string& mode, const std::filesystem::path& folder) {
  launch.environment = {"SGLANG_EXPERT_DISTRIBUTION_RECORDER_DIR=" + folder.string()};
  return with(launch, {"--expert-distribution-recorder-mode=" + mode});
}

Words devices() {
  Words names = test::all_backends();
  std::erase_if(names, [](const std::string& name) { return name != "cuda"; });
  names.emplace_back("cpu");
  return names;
}

// The back end, and a value of --deepep-mode.
class MovingEveryExpert : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override { test::skip_unless_available(std::get<0>(GetParam())); }

  // Three processes share it, so none may take the usual share of its memory.
  static Launch on_device(Launch launch) {
    launch.device = std::get<0>(GetParam());
    return with(launch, {"--max-total-tokens=131072"});
  }

  static void await_steps(const ServerProcess& server) {
    const auto made = [&] { return server.get("/metrics").metric("sglang:generation_tokens_total"); };
    const double goal = made() + 100;
    EXPECT_TRUE(eventually([&] { return made() >= goal; }));
  }

  // The two nodes swap all that they have.
  static void swap_halves(const ServerProcess& server) {
    Json placement = server.get(kPlacement).json();
    for (const int layer : {1, 2}) {
      Json& row = placement["physical_to_logical_map"][layer];
      std::rotate(row.begin(), row.begin() + 20, row.end());
    }
    EXPECT_EQ(server.post(kPlacement, placement.dump()).json(), Json({{"copies", 80}}));
    EXPECT_TRUE(eventually([&] { return server.get(kPlacement).json() == placement; }));
  }
};

TEST_P(MovingEveryExpert, BetweenProcessesUnderLoadChangesNoBitAndFailsNoRequest) {
  const auto& [device, mode] = GetParam();
  Cluster alone(1, on_device(kOneRank));
  const Json short_answers = sampled(alone.front(), 3);
  Launch launch = with(on_device(kFourRanks), {"--deepep-mode=" + mode, "--init-expert-location=trivial",
                                               "--ep-num-redundant-experts=8", "--enable-eplb",
                                               "--eplb-rebalance-num-iterations=1000000"});
  if (device == "cuda") launch.flags.emplace_back("--ranks-per-gpu=2");
  Cluster cluster(2, launch);
  const ServerProcess& server = cluster.front();

  // Long answers span both moves, while short ones come and go.
  auto spanning =
      std::async(std::launch::async, [&] { return sampled(server, 32'000, "X-Request-Id: long\r\n"); });
  await_steps(server);
  auto coming = std::async(std::launch::async, [&] {
    do {
      EXPECT_EQ(sampled(server, 3), short_answers);
    } while (server.metric("baleen:eplb_rebalances_total") < 2 && !HasFailure());
  });
  for (int move = 0; move < 2; ++move) {
    swap_halves(server);
    await_steps(server);
  }
  server.post("/abort_request", R"({"rid": "long"})");
  coming.get();
  EXPECT_EQ(server.metric("baleen:eplb_moved_experts_total"), 160);
  cluster.front().await_line("Rebalance 2 has ended");

  const Json got = spanning.get();
  size_t longest = 0;
  for (const Json& choice : got) longest = std::max(longest, choice["token_ids"].size());
  const Json expected = sampled(alone.front(), static_cast<int>(longest));
  for (size_t i = 0; i < got.size(); ++i) {
    EXPECT_EQ(got[i]["finish_reason"], "abort");
    for (const Json::json_pointer& field :
         {"/token_ids"_json_pointer, "/logprobs/token_logprobs"_json_pointer}) {
      const Json& made = got[i].at(field);
      EXPECT_GT(made.size(), 25U);
      EXPECT_TRUE(std::equal(made.begin(), made.end(), expected[i].at(field).begin()))
          << i << field.to_string();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, MovingEveryExpert,
                         testing::Combine(testing::ValuesIn(devices()),
                                          testing::Values("low_latency", "normal")),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + std::get<1>(test.param);
                         });

TEST(Experts, RebalanceByThemselvesUnderSkewedTraffic) {
  const Launch launch = with(kFourRanks, {"--ep-num-redundant-experts=8", "--enable-eplb",
                                          R"(--eplb-config={"window_size": 20, "step_interval": 20})"});
  Cluster cluster(2, launch);
  const ServerProcess& server = cluster.front();
  send_skewed_traffic(server, 12);
  ASSERT_TRUE(eventually([&] { return server.metric("sglang:eplb_balancedness") < 0.8; }));
  EXPECT_EQ(server.metric("baleen:eplb_rebalances_total"), 0);

  // Once they are even, more moves are not worth making.
  EXPECT_TRUE(eventually([&] {
    send_skewed_traffic(server, 24);
    return server.metric("sglang:eplb_balancedness") > 0.9 &&
           server.metric("baleen:eplb_skipped_rebalances_total") > 0;
  })) << server.metric("sglang:eplb_balancedness");
  EXPECT_GT(server.metric("baleen:eplb_rebalances_total"), 0);
  EXPECT_GT(server.metric("baleen:eplb_moved_bytes_total"), 0);
}

TEST(Experts, PlacedFromARecordGetTheRowsThatWerePredicted) {
  const TemporaryFolder folder;
  const Launch launch = recording(kFourRanks, "stat", folder.path());
  const auto dump_of = [](const ServerProcess& server) {
    return record(server, [&] { send_skewed_traffic(server, 192); }).at(0);
  };
  const std::string first = dump_of(Cluster(2, launch).front());

  const std::string placement = folder.path() / "placement.json";
  ASSERT_EQ(std::system(fmt::format("'{}' balance '{}' --ep-size 4 --nnodes 2 --num-groups 8 "
                                    "--ep-num-redundant-experts 8 --json >'{}'",
                                    BALEEN_BINARY, first, placement)
                            .c_str()),
            0);
  const Json predicted = json_of(placement);

  Cluster cluster(2, with(launch, {"--init-expert-location", placement}));
  const Json second = json_of(dump_of(cluster.front()));
  const Answer metrics = cluster.front().get("/metrics");
  for (int rank = 0; rank < kRanks; ++rank) {
    double rows = 0;
    for (const Json& layer : second["rows_by_rank"]) rows += layer[rank].get<double>();
    EXPECT_NEAR(rows / predicted["rank_load_after"][rank].get<double>(), 1, 0.02) << rank;
    EXPECT_EQ(metrics.metric("baleen:expert_rows_total", fmt::format("rank=\"{}\"", rank)), rows);
  }
  constexpr const char* kBalancedness = "average_utilization_rate_over_window";
  EXPECT_GT(second[kBalancedness], json_of(first)[kBalancedness].get<double>() + 0.1);

  // A dump needs no `balance` in between.
  Cluster direct(1, with(launch, {"--init-expert-location", first, "--ep-num-redundant-experts=8"}));
  EXPECT_GT(json_of(dump_of(direct.front()))[kBalancedness], 0.9);
}

TEST(Experts, ATokenDumpHasThePromptAndItsPicks) {
  const TemporaryFolder folder;
  Cluster cluster(2, recording(with(kOneRank, {"-dp=2", "-ep"}), "per_token", folder.path() / "new"));
  const ServerProcess& server = cluster.front();
  const Words paths = record(
      server, [&] { choices_of(server.post(kCompletions, R"({"prompt": [5, 6, 7], "max_tokens": 1})")); });
  ASSERT_EQ(paths.size(), 2U);
  const Json file = json_of(paths[0]);
  ASSERT_EQ(file["records"].size(), 1U);
  const Json& pass = file["records"][0];
  EXPECT_EQ(pass["input_ids"], Json({5, 6, 7}));
  std::vector counts(3, std::vector<int>(32));
  for (const int layer : {1, 2}) {
    for (const Json& picks : pass["topk_ids_of_layer"][layer]) {
      for (const int expert : picks) ++counts[layer].at(expert);
    }
  }
  EXPECT_EQ(pass["global_physical_count"], Json(counts));
  EXPECT_EQ(json_of(paths[1])["logical_count"][0], Json(counts));
}

TEST(Experts, AFolderThatCannotTakeDumpsStopsTheStart) {
  const TemporaryFolder folder;
  write_file(folder.path() / "file", "");
  ServerProcess server(recording(kOneRank, "stat", folder.path() / "file"), ServerProcess::NoWait{});
  EXPECT_EQ(server.wait(), 1);
  EXPECT_THAT(server.log(), testing::AllOf(HasSubstr("RECORDER_DIR"), testing::Not(HasSubstr("Loaded"))));
}

}  // namespace
}  // namespace baleen
