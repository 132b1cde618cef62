// The test model, which is trained, under the accuracy gates. BALEEN_FULL adds the long haystacks.

#include <fmt/ranges.h>

#include <cstdlib>
#include <fstream>
#include <random>

#include "cli/program.h"
#include "e2e/fleet.h"
#include "support/backends.h"

namespace baleen {
namespace {

Launch test_model(const Words& flags = {}, const std::string& device = "cpu") {
  return with({.flags = {"--max-num-seqs=8"}, .device = device, .checkpoint = "models/test-model"}, flags);
}

struct Served : ServerProcess {
  explicit Served(const Launch& launch) : ServerProcess(launch, NoWait{}) { await_serving(); }
};

bool is_full() { return std::getenv("BALEEN_FULL") != nullptr; }  // NOLINT(concurrency-mt-unsafe)

// Its answers, each of which scores at least 9.
Words pass_gate(const ServerProcess& server, bool all_lengths) {
  const Outcome outcome =
      run(fmt::format("eval niah --base-url {} --json --no-warmup --concurrency 3 --max-tokens 64 {}",
                      server.url(), all_lengths ? "" : "--words 2000"));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  const Json report = Json::parse(outcome.out);
  Words answers;
  for (const Json& length : report.at("lengths")) {
    fmt::print("{} words: {}\n", length.at("words").dump(), length.at("mean").dump());
    for (const Json& trial : length.at("trials")) {
      EXPECT_GE(trial.at("score"), 9) << trial;
      answers.push_back(trial.value("answer", ""));
    }
  }
  return answers;
}

TEST(Gate, PassesWithTheSameAnswersInEveryTopologyAndMode) {
  const Words alone = pass_gate(Served(test_model()), is_full());
  ASSERT_EQ(alone.size(), is_full() ? 12 : 3);
  for (const int nodes : {1, 2, 4}) {
    for (const std::string mode : {"low_latency", "high_throughput"}) {
      SCOPED_TRACE(fmt::format("{0}P/{0}D, {1}", nodes, mode));
      const Launch side =
          test_model({fmt::format("-dp={}", 2 * nodes), "-ep", "--all2all-backend=deepep_" + mode});
      Fleet fleet;
      fleet.add("prefill", side, nodes);
      const ServerProcess& decode = fleet.add("decode", side, nodes);
      EXPECT_EQ(pass_gate(fleet.route(), is_full()), alone);
      EXPECT_EQ(decode.get("/server_info").json()["exchange_mode"], mode);
    }
  }
}

TEST(Gate, FailsWhenRowsGoToTheWrongExperts) {
  Launch launch = test_model({"-dp=2", "-ep"});
  launch.program = BALEEN_FAULTY_SERVER;
  launch.environment = {"FAULT=misroute"};
  const Served faulty(launch);
  const Outcome gate = run("eval niah --words 2000 --max-tokens 64 --base-url " + faulty.url());
  EXPECT_EQ(gate.status, 4) << gate.out;
  fmt::print("{}", gate.out);

  const Served sound(test_model());
  const std::string compare =
      fmt::format("eval compare --max-gap 0 --max-tokens 8 --base-url {} --against ", sound.url());
  EXPECT_EQ(run(compare + faulty.url()).status, 4);
  EXPECT_EQ(run(compare + Served(test_model({"-dp=2", "-ep"})).url()).status, 0);
}

using TestModel = test::BackendTest;
BALEEN_ON_TUNED_BACKENDS(TestModel);

TEST_P(TestModel, PassesTheGate) {
  const bool quick = GetParam() == "cuda";
  EXPECT_EQ(pass_gate(Served(test_model({}, GetParam())), quick).size(), quick ? 12 : 3);
}

TEST_P(TestModel, CopiesAndItsDraftsAreAccepted) {
  const Served server(
      test_model({R"(--speculative-config={"method": "mtp", "num_speculative_tokens": 1})"}, GetParam()));
  Words animals = Json::parse(std::ifstream("src/eval/haystack.json"))["needles"];
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  int exact = 0;
  for (int round = 0; round < 10; ++round) {
    std::ranges::shuffle(animals, random);
    const std::string row = fmt::format(" {}", fmt::join(std::span(animals).first(24), " "));
    const Json body = {
        {"messages",
         {{{"role", "user"}, {"content", "river stone" + row + " paper. Copy the row of animals."}}}},
        {"temperature", 0},
        {"max_tokens", 40}};
    exact +=
        choices_of(server.post("/v1/chat/completions", body.dump()))[0]["message"]["content"] == row ? 1 : 0;
  }
  const double accepted = server.metric("vllm:spec_decode_num_accepted_tokens_total");
  const double drafted = server.metric("vllm:spec_decode_num_draft_tokens_total");
  fmt::print("{} of 10 rows copied exactly, and {} of {} drafts accepted\n", exact, accepted, drafted);
  EXPECT_GE(exact, 9);
  EXPECT_GE(accepted / drafted, 0.7);
}

}  // namespace
}  // namespace baleen
