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

TEST_P(Structured, DraftsChangeNoBitAndAreCounted) {
  const Json expected = voyages(Cluster(1, usual()).front(), 16);
  Cluster drafting(1, usual({R"(--speculative-config={"method": "mtp", "num_speculative_tokens": 3})"}));
  const ServerProcess& server = drafting.front();
  EXPECT_EQ(difference(expected, voyages(server, 16)), "");
  const double drafted = server.metric("vllm:spec_decode_num_draft_tokens_total");
  EXPECT_EQ(drafted, 3 * server.metric("vllm:spec_decode_num_drafts_total"));
  EXPECT_THAT(server.metric("vllm:spec_decode_num_accepted_tokens_total"),
              testing::AllOf(testing::Gt(0), testing::Lt(drafted)));
}

TEST(V4LaunchLine, StartsAndAnswersWithAToolCall) {
  Cluster cluster(
      1,
      {.flags = {"-tp=8", "--kv-cache-dtype=fp8", "--block-size=256", "--gpu-memory-utilization=0.9",
                 "--max-num-seqs=512", "--max-num-batched-tokens=16384", "--distributed-executor-backend=mp",
                 R"(--compilation-config={"mode": 3, "cudagraph_mode": "FULL_DECODE_ONLY"})",
                 "--no-enable-prefix-caching", "--tokenizer-mode=deepseek_v4",
                 "--tool-call-parser=deepseek_v4", "--enable-auto-tool-choice",
                 "--reasoning-parser=deepseek_v4"},
       .model = "v4",
       .config_changes = R"({"num_attention_heads": 8, "o_groups": 8, "moe_intermediate_size": 256,
                                            "num_hidden_layers": 2, "compress_ratios": [128, 4], "index_n_heads": 2})",
       .files = {{"encoding/encoding_dsv4.py",
                  "dsml_token = '｜DSML｜'\nresponse_format_template = '{schema}'\n"
                  "TOOLS_TEMPLATE = '{tool_schemas}'\nREASONING_EFFORT_MAX = ''"}}});
  const Json body = R"({"messages": [{"role": "user", "content": "Go"}], "seed": 1, "max_tokens": 600,
      "tool_choice": "required", "parallel_tool_calls": false, "tools": [{"type": "function", "function": {"name": "dive",
      "parameters": {"type": "object", "properties": {"deep": {"type": "boolean"}}, "required": ["deep"],
                     "additionalProperties": false}}}]})"_json;
  const Json choice = choices_of(cluster.front().post("/v1/chat/completions", body.dump()))[0];
  ASSERT_EQ(choice["finish_reason"], "tool_calls") << choice;
  const Json& call = choice["message"]["tool_calls"][0]["function"];
  EXPECT_EQ(call["name"], "dive");
  EXPECT_TRUE(Json::parse(call["arguments"].get<std::string>()).at("deep").is_boolean());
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
