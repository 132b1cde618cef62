// Layouts that span processes, and how they fail and stop.

#include <gmock/gmock.h>

#include <csignal>
#include <deque>
#include <sstream>

#include "e2e/wide_model.h"
#include "support/backends.h"

namespace baleen {
namespace {

using testing::HasSubstr;

// It takes far longer than any test, so none sees it end by itself.
constexpr std::string_view kEndless = R"({"prompt": [1], "max_tokens": 32000, "ignore_eos": true})";

void expect_same_bits(int nodes, const Launch& launch, const Json& expected, const Words& logged = {}) {
  Cluster cluster(nodes, launch);
  EXPECT_EQ(Json::diff(expected, answers(cluster.front())).dump().substr(0, 500), "[]");

  const int groups = cluster.front().get("/server_info").json()["dp_size"];
  const Answer metrics = cluster.front().get("/metrics");
  for (int group = 0; group < groups; ++group) {
    EXPECT_GT(metrics.metric("vllm:generation_tokens_total", fmt::format("engine=\"{}\"", group)), 0)
        << group;
  }
  for (const std::string& line : logged) EXPECT_THAT(cluster.front().log(), HasSubstr(line));
  cluster.front().signal(SIGTERM);
  cluster.expect_exits(0);
}

TEST(OneNode, StartsFromAnSglangLine) {
  Launch launch{.model = "v3_wide", .config_changes = kNarrowExperts};
  std::istringstream line(
      "--tp-size 16 --dp-size 2 --enable-dp-attention --ep-size 16 --moe-a2a-backend deepep "
      "--deepep-mode low_latency --quantization w8a8_int8 --mem-fraction-static 0.9 "
      "--max-running-requests 512 --chunked-prefill-size 32768 --cuda-graph-bs 8 16 24 32 "
      "--disable-radix-cache --trust-remote-code");
  for (std::string word; line >> word;) launch.flags.push_back(word);
  Cluster cluster(1, launch);
  const ServerProcess& server = cluster.front();
  EXPECT_THAT(server.log(), testing::AllOf(HasSubstr("weights int8"), HasSubstr("2 attention groups of 8")));
  EXPECT_EQ(server.get("/server_info").json()["max_running_requests"], 512);
  const Answer answer = server.post(kCompletions, R"({"prompt": [9], "max_tokens": 3, "ignore_eos": true})");
  EXPECT_EQ(answer.json()["usage"]["completion_tokens"], 3) << answer.body;
}

// The parameter is a value of --deepep-mode.
class InEachMode : public testing::TestWithParam<std::string> {
 protected:
  std::string mode_ = "--deepep-mode=" + GetParam();
  std::string probed_ =
      GetParam() == "normal" ? "passed in high-throughput mode" : "passed in low-latency mode";
};

TEST_P(InEachMode, FourProcessesOfEightRanksGiveTheBitsOfOne) {
  const Json expected = answers_in_one_node(wide_model({}));
  const Launch launch = wide_model({"-dp=32", "-ep", mode_});
  expect_same_bits(4, launch, expected, {probed_});
  expect_same_bits(4, with_overlap(launch), expected, {probed_});
}

TEST_P(InEachMode, AGroupThatSpansTwoNodesGivesTheBitsOfOneWithin) {
  const Launch launch = wide_model({"-dp=2", "-tp=4", "--ep-size=4", mode_}, "{}");
  expect_same_bits(4, with_overlap(launch), answers_in_one_node(launch), {probed_});
}

// Low-latency rows go by UCX from inside graphs, and high-throughput rows by NCCL.
class OnOneGpu : public InEachMode {
 protected:
  void SetUp() override {
    if (std::ranges::count(test::all_backends(), "cuda") == 0)
      GTEST_SKIP() << "this build has no CUDA back end";
    test::skip_unless_available("cuda");
  }

  void expect_bits_of_one_rank(int ranks_per_process) {
    Launch launch = wide_model({}, "{}");
    launch.device = "cuda";
    const Words layout = {fmt::format("-dp={}", 2 * ranks_per_process),
                          fmt::format("--ranks-per-gpu={}", ranks_per_process), "-ep", mode_};
    expect_same_bits(2, with_overlap(with(launch, layout)),
                     answers_in_one_node(with(launch, {"--enforce-eager"})),
                     {probed_, GetParam() == "normal" ? "no graphs" : "graphs up to"});
  }
};

TEST_P(OnOneGpu, TwoProcessesGiveTheBitsOfOneRank) { expect_bits_of_one_rank(1); }
TEST_P(OnOneGpu, TwoProcessesOfTwoRanksGiveTheBitsOfOne) { expect_bits_of_one_rank(2); }

const auto kModes = testing::Values("low_latency", "normal");
INSTANTIATE_TEST_SUITE_P(, InEachMode, kModes, [](const auto& test) { return test.param; });
INSTANTIATE_TEST_SUITE_P(, OnOneGpu, kModes, [](const auto& test) { return test.param; });

TEST(Nodes, ThatDifferRefuseEachOtherAndAllSayHow) {
  const Launch usual = wide_model({"-dp=3", "-ep"});
  Launch other_model = usual;
  other_model.config_changes = merged(kNarrowExperts, R"({"topk_group": 2})");
  Cluster({usual, usual, other_model}).expect_exits(1, "topk_group is 4 on node 0 and 2 on node 2");
}

TEST(Nodes, WithOtherOptionsOrWeightsAreRefused) {
  const Launch usual = wide_model({"-dp=2", "-ep"});
  Cluster cluster({usual, with(usual, {"--enable-dbo", "--seed=7"})});
  cluster.expect_exits(1, "--enable-dbo is false on node 0 and true on node 1");
  cluster.expect_exits(1, "dummy with --seed 0 on node 0 and dummy with --seed 7 on node 1");
}

TEST(Nodes, ThatWouldPlaceOrCountExpertsDifferentlyAreRefused) {
  const Launch usual = wide_model({"-dp=2", "-ep"});
  Cluster cluster(
      {usual, with(usual, {"--expert-placement-strategy=round_robin", "--ep-dispatch-algorithm=static",
                           "--enable-eplb", "--expert-distribution-recorder-mode=per_pass"})});
  for (const char* words :
       {"--expert-placement-strategy is placement", "dynamic on node 0 and static on node 1",
        "--enable-eplb is false on node 0", "not given on node 0 and per_pass on node 1"})
    cluster.expect_exits(1, words);
}

// Four nodes of two ranks.
class Running : public testing::Test {
 protected:
  void start(const Words& flags) { cluster_.emplace(4, with(wide_model({"-dp=8", "-ep"}), flags)); }
  ServerProcess& node(int index) { return (*cluster_)[index]; }

  // One for each group.
  void begin_endless_requests() {
    for (int i = 0; i < 8; ++i) clients_.emplace_back(node(0).port()).begin_post(kCompletions, kEndless);
    ASSERT_TRUE(eventually([&] {
      const Answer metrics = node(0).get("/metrics");
      for (int group = 0; group < 8; ++group) {
        if (metrics.metric("vllm:num_requests_running", fmt::format("engine=\"{}\"", group)) != 1)
          return false;
      }
      return true;
    }));
  }

  void expect_failure_of(int victim) {
    const std::string ranks = fmt::format("ranks {} to {}", 2 * victim, 2 * victim + 1);
    if (victim != 0) {
      for (Client& client : clients_) {
        const Answer answer = client.receive();
        EXPECT_EQ(answer.status / 100, 5);
        EXPECT_THAT(answer.body, HasSubstr(ranks));
      }
      Answer health;
      EXPECT_TRUE(eventually([&] { return (health = node(0).get("/health")).status == 503; }));
      EXPECT_THAT(health.body, HasSubstr(ranks));
    }
    for (int index = 0; index < 4; ++index) {
      if (index == victim) continue;
      EXPECT_EQ(node(index).wait(), 1);
      EXPECT_THAT(node(index).log(), HasSubstr(ranks));
    }
  }

  void freeze(int victim, bool busy) {
    start({"--watchdog-timeout=3"});
    if (busy) begin_endless_requests();
    node(victim).signal(SIGSTOP);
    expect_failure_of(victim);
    node(victim).signal(SIGCONT);
    EXPECT_EQ(node(victim).wait(), 1);
  }

  void kill(int victim) {
    start({"--watchdog-timeout=3600"});
    begin_endless_requests();
    node(victim).signal(SIGKILL);
    expect_failure_of(victim);
  }

  std::optional<Cluster> cluster_;
  std::deque<Client> clients_;
};

TEST_F(Running, AKilledNodeIsNamedAtOnce) { kill(2); }
TEST_F(Running, AKilledNode0IsNamedAtOnce) { kill(0); }
TEST_F(Running, AFrozenNodeIsNamed) { freeze(3, true); }
TEST_F(Running, AFrozenNode0IsNamedEvenWhenAllAreIdle) { freeze(0, false); }

TEST_F(Running, ANodeThatIsFrozenAtShutdownIsNamed) {
  start({"--watchdog-timeout=3600", "--shutdown-timeout=1"});
  node(1).signal(SIGSTOP);
  node(0).signal(SIGTERM);
  EXPECT_EQ(node(0).wait(), 1);
  EXPECT_THAT(node(0).log(), HasSubstr("ranks 2 to 3 have not responded in the 3 s allowed for stopping"));
}

TEST_F(Running, SigtermToAnyNodeDrainsAndAllExitZero) {
  for (const int index : {0, 2}) {
    start({"--shutdown-timeout=600"});
    Client blocker(node(0).port());
    blocker.begin_post(kCompletions, kEndless, "X-Request-Id: blocker\r\n");
    Client finite(node(0).port());
    finite.begin_post(kCompletions, merged(kEndless, R"({"max_tokens": 50, "stream": true})"));
    ASSERT_EQ(finite.receive_head().status, 200);
    ASSERT_TRUE(eventually([&] {
      const Answer metrics = node(0).get("/metrics");
      return metrics.metric("vllm:generation_tokens_total", "engine=\"0\"") > 0 &&
             metrics.metric("vllm:generation_tokens_total", "engine=\"1\"") > 0;
    }));

    node(index).signal(SIGTERM);
    ASSERT_TRUE(eventually([&] { return node(0).get("/health").status == 503; }));
    int events = 0;
    while (finite.receive_event()) ++events;
    EXPECT_EQ(events, 51);  // with [DONE]
    EXPECT_EQ(node(0).post("/abort_request", R"({"rid": "blocker"})").status, 200);
    EXPECT_EQ(choices_of(blocker.receive())[0]["finish_reason"], "abort");
    cluster_->expect_exits(0);
  }
}

}  // namespace
}  // namespace baleen
