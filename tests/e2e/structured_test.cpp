// Structured answers from a model that knows nothing of JSON.

#include <future>

#include "e2e/fleet.h"
#include "grammar/voyage.h"
#include "support/backends.h"

namespace baleen {
namespace {

// The parameter is a device.
class Structured : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { test::skip_unless_available(GetParam()); }

  Launch usual(const Words& flags = {}) const {
    Launch launch{{"--max-num-seqs=16", "--max-total-tokens=8192", "--tool-call-parser=deepseek_v4"}};
    launch.device = GetParam();
    if (GetParam() == "cuda") launch.flags.emplace_back("--gpu-memory-utilization=0.15");
    return with(launch, flags);
  }

  // Free requests run beside them.
  Json voyages(const ServerProcess& server, int count) const {
    auto beside = std::async(std::launch::async, [&] {
      return server.post(kCompletions, R"({"prompt": "a", "n": 4, "max_tokens": 200, "ignore_eos": true})");
    });
    const Json body = {
        {"prompt", {"a", "b"}},
        {"n", count / 2},
        {"seed", 1},
        {"max_tokens", 600},
        {"logprobs", 1},
        {"top_k", 30},
        {"frequency_penalty", 0.3},
        {"response_format", {{"type", "json_schema"}, {"json_schema", {{"schema", schema_}}}}}};
    Json choices = choices_of(server.post(kCompletions, body.dump()));
    EXPECT_EQ(beside.get().status, 200);
    return choices;
  }

  const Json schema_ = Json::parse(test::kVoyageSchema);
};

TEST_P(Structured, TwoHundredAnswersAllFitTheirSchema) {
  int finished = 0;
  for (const Json& choice : voyages(Cluster(1, usual({"--max-total-tokens=16384"})).front(), 200)) {
    finished += choice["finish_reason"] == "stop" ? 1 : 0;
    ASSERT_TRUE(test::is_voyage(choice["text"])) << choice["text"];
  }
  EXPECT_EQ(finished, 200);
}

TEST_P(Structured, NoLayoutPreemptionOrHandOffChangesABit) {
  const Json expected = voyages(Cluster(1, usual({"--enforce-eager", "--no-async-scheduling"})).front(), 16);
  Cluster tight(1, usual({"--max-total-tokens=640"}));
  EXPECT_EQ(difference(expected, voyages(tight.front(), 16)), "");
  EXPECT_GT(tight.front().metric("vllm:num_preemptions_total"), 0);

  Fleet fleet;
  fleet.add("prefill", usual());
  const bool gpu = GetParam() == "cuda";
  fleet.add("decode", with_overlap(usual({"-dp=2", "-ep", gpu ? "--ranks-per-gpu=2" : "--threads=1"})),
            gpu ? 1 : 2);
  EXPECT_EQ(difference(expected, voyages(fleet.route(), 16)), "");
}

TEST_P(Structured, ANamedToolIsCalledAndItsStreamResumesWithinTheCall) {
  Cluster cluster(1, usual());
  const Json tool = {{"type", "function"}, {"function", {{"name", "sail"}, {"parameters", schema_}}}};
  Json body = {{"messages", {{{"role", "user"}, {"content", "Go"}}}},
               {"tools", Json::array({tool})},
               {"tool_choice", tool},
               {"stream", true},
               {"return_token_ids", true},
               {"max_tokens", 2000}};
  const auto events = [&] {
    return cluster.front()
        .post("/v1/chat/completions", body.dump(),
              "x-request-id: r\r\nx-baleen-seed: 2\r\nx-baleen-created: 1\r\n")
        .events();
  };
  std::vector<Json> all = events();
  const Json last = all.back()["choices"][0];
  EXPECT_EQ(last["finish_reason"], "tool_calls");
  EXPECT_TRUE(test::is_voyage(last["delta"]["tool_calls"].at(0)["function"]["arguments"]));

  const ptrdiff_t half = std::ssize(all) / 2;
  for (const Json& event : std::span(all).first(half))
    body["resume"][0]["token_ids"].push_back(event["choices"][0]["token_ids"][0]);
  EXPECT_EQ(difference(std::vector(all.begin() + half, all.end()), events()), "");
}

BALEEN_ON_TUNED_BACKENDS(Structured);

}  // namespace
}  // namespace baleen
