// Prefill apart from decode, and attention apart from experts, give the answers of one server.

#include <gmock/gmock.h>

#include <csignal>
#include <future>
#include <sstream>

#include "checkpoint/stores.h"
#include "e2e/fleet.h"
#include "reference/expected.h"
#include "request/complete.h"
#include "support/backends.h"

namespace baleen {
namespace {

using testing::HasSubstr;

// The parameter is a device.
class Disaggregated : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { test::skip_unless_available(GetParam()); }

  // One GPU takes a few processes of one rank.
  Launch ranks(int count, const Words& flags = {}) const {
    Launch launch = wide_model(flags, on_gpu() ? "{}" : kNarrowExperts);
    launch.device = GetParam();
    if (on_gpu()) launch.flags.emplace_back("--gpu-memory-utilization=0.15");
    return count == 1 ? launch : with_overlap(with(launch, {fmt::format("-dp={}", count), "-ep"}));
  }
  bool on_gpu() const { return GetParam() == "cuda"; }

  void expect_bits_of_one_server(int prefill_servers, int nodes) {
    const Json expected = answers_in_one_node(ranks(1));
    const int width = on_gpu() ? nodes : 8 * nodes;
    Fleet fleet;
    std::vector<ServerProcess*> prefills;
    for (int i = 0; i < prefill_servers; ++i)
      prefills.push_back(&fleet.add("prefill", ranks(width, {"--deepep-mode=normal"}), nodes));
    const ServerProcess& decode = fleet.add("decode", ranks(width, {"--deepep-mode=low_latency"}), nodes);
    const ServerProcess& router = fleet.route({"--health-check-timeout=100"});
    for (int round = 0; round < prefill_servers; ++round)
      EXPECT_EQ(difference(expected, answers(router)), "");

    EXPECT_EQ(total_of(decode, "baleen:hand_off_taken_total"), 65 * prefill_servers);
    EXPECT_TRUE(falls_idle(decode));
    for (const ServerProcess* prefill : prefills) {
      EXPECT_TRUE(falls_idle(*prefill));
      EXPECT_GT(total_of(*prefill, "baleen:hand_off_given_total"), 0);
    }
    EXPECT_EQ(router.metric("baleen:router_retries_total"), 0);
  }

  Launch side(const char* role, int attention_ranks, int ffn_ranks) const {
    const Json keys = {{"role", role},
                       {"port", port_.number()},
                       {"num_attention_ranks", attention_ranks},
                       {"num_ffn_ranks", ffn_ranks}};
    return with_overlap(ranks(1, {"-ep", "--additional-config", Json({{"afd", keys}}).dump(),
                                  fmt::format("--ranks-per-gpu={}", std::max(attention_ranks, ffn_ranks))}));
  }

  ReservedPort port_;
};

TEST_P(Disaggregated, OnePrefillNodeAndOneDecodeNode) { expect_bits_of_one_server(1, 1); }
TEST_P(Disaggregated, TwoPrefillNodesAndTwoDecodeNodes) { expect_bits_of_one_server(1, 2); }
TEST_P(Disaggregated, FourPrefillNodesAndFourDecodeNodes) {
  if (on_gpu()) GTEST_SKIP() << "eight processes that wait for each other are too many for one GPU";
  expect_bits_of_one_server(1, 4);
}
TEST_P(Disaggregated, ThreePrefillServersAndOneDecodeServer) { expect_bits_of_one_server(3, 1); }

TEST_P(Disaggregated, AttentionAndExpertsWhicheverStartsFirst) {
  const Json expected = answers_in_one_node(ranks(1));
  const int ffn_ranks = on_gpu() ? 1 : 4;
  for (const bool ffn_first : {true, false}) {
    std::optional<ServerProcess> sides[2];  // attention's, and FFN's
    for (const bool ffn : {ffn_first, !ffn_first}) {
      sides[ffn].emplace(side(ffn ? "ffn" : "attention", 2 * ffn_ranks, ffn_ranks), ServerProcess::NoWait{});
      sides[ffn]->await_line("Memory: ");
    }
    sides[0]->await_serving();
    ServerProcess router({.flags = {"--worker", sides[0]->url()}, .routes = true}, ServerProcess::NoWait{});
    router.await_serving();
    EXPECT_EQ(difference(expected, answers(router)), "");
    if (on_gpu()) {
      EXPECT_THAT(sides[1]->log(), HasSubstr("graphs up to"));
    }

    sides[ffn_first]->signal(ffn_first ? SIGKILL : SIGTERM);
    EXPECT_EQ(sides[0]->wait(), ffn_first ? 1 : 0);
    if (ffn_first) {
      EXPECT_THAT(sides[0]->log(), HasSubstr("lost FFN rank"));
    } else {
      EXPECT_EQ(sides[1]->wait(), 0);
    }
  }
}

TEST_P(Disaggregated, SidesAgreeOnTheirSizesButNotOnTheCache) {
  ServerProcess attention(with(side("attention", 2, 1), {"--block-size=4"}), ServerProcess::NoWait{});
  ServerProcess ffn(side("ffn", 2, 2), ServerProcess::NoWait{});
  EXPECT_EQ(ffn.wait(), 1);
  EXPECT_THAT(ffn.log(), HasSubstr("num_ffn_ranks is 1 on node 0 and 2 on node 1"));
  EXPECT_THAT(ffn.log(), testing::Not(HasSubstr("--block-size")));
}

BALEEN_ON_TUNED_BACKENDS(Disaggregated);

constexpr std::string_view kSampled =
    R"({"prompt": "Whales eat krill, and krill eat plankton", "max_tokens": 9, "ignore_eos": true, "seed": 3, "n": 2,
        "presence_penalty": 1, "logprobs": 2, "return_token_ids": true})";

TEST(PeersRouters, VllmCallsOneServerAfterTheOther) {
  const ServerProcess prefill(
      {"--kv-transfer-config", R"({"kv_connector": "NixlConnector", "kv_role": "kv_both"})"});
  const ServerProcess decode(
      {"--kv-transfer-config", R"({"kv_connector": "NixlConnector", "kv_role": "kv_both"})"});
  const Answer kept = prefill.post(kCompletions, merged(kSampled, R"({"max_tokens": 1, "stream": false,
      "kv_transfer_params": {"do_remote_decode": true, "do_remote_prefill": false, "remote_engine_id": null,
                             "remote_block_ids": null, "remote_host": null, "remote_port": null}})"));
  ASSERT_EQ(kept.status, 200) << kept.body;
  const std::string claim =
      merged(kSampled, Json({{"kv_transfer_params", kept.json()["kv_transfer_params"]}}).dump());
  EXPECT_EQ(choices_of(decode.post(kCompletions, claim)), choices_of(prefill.post(kCompletions, kSampled)));
  EXPECT_EQ(decode.metric("baleen:hand_off_taken_total"), 2);
  EXPECT_TRUE(falls_idle(prefill));
}

TEST(PeersRouters, SglangCallsBothAtOnceAndDecodeGoesOnlyWhereItMay) {
  Fleet fleet;
  const ServerProcess& prefill = fleet.add("prefill");
  const ServerProcess& decode = fleet.add("decode");
  const ServerProcess& confined = fleet.add("decode", {{"--disaggregation-allowed-peers=127.0.0.2"}});
  const std::string body = merged(
      kSampled, Json({{"bootstrap_host", "127.0.0.1"},
                      {"bootstrap_port", prefill.get("/version").json()["disaggregation"]["bootstrap_port"]},
                      {"bootstrap_room", INT64_MAX}})
                    .dump());
  const Answer refusal = confined.post(kCompletions, body);
  EXPECT_EQ(refusal.status, 400);
  EXPECT_THAT(refusal.body, HasSubstr("--disaggregation-allowed-peers"));

  auto kept = std::async(std::launch::async, [&] { return prefill.post(kCompletions, body); });
  EXPECT_EQ(choices_of(decode.post(kCompletions, body)), choices_of(confined.post(kCompletions, kSampled)));
  EXPECT_EQ(kept.get().status, 200);
  EXPECT_EQ(decode.metric("baleen:hand_off_taken_total"), 2);
}

Words words_of(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

// The sides slice attention 16 and 8 ways, so the reference back end scores what they generate.
TEST(PeersLines, AnAscendPairServesW8a8WithinTheReferenceTolerance) {
  const TemporaryFolder folder;
  std::vector<int> slots(256 + 16);
  for (size_t slot = 0; slot < slots.size(); ++slot) slots[slot] = static_cast<int>(slot * 37 % 256);
  write_file(folder.path() / "map.json", Json({{"physical_to_logical_map", std::vector(3, slots)}}).dump());
  const Launch both{
      .flags = words_of(
          "--quantization w8a8_int8 --tp-size 16 --ep-size 16 --moe-a2a-backend deepep "
          "--ep-num-redundant-experts 16 "
          "--ep-dispatch-algorithm static --disable-radix-cache --attention-backend ascend "
          "--disaggregation-transfer-backend ascend --max-total-tokens 2048 --init-expert-location " +
          (folder.path() / "map.json").string()),
      .model = "v3_wide",
      .config_changes = merged(kNarrowExperts, R"({"num_attention_heads": 16, "num_key_value_heads": 16})")};
  Launch decoding = with(both, words_of("--dp-size 2 --enable-dp-attention --deepep-mode low_latency"));
  decoding.environment = {"SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK=32"};
  Fleet fleet;
  const ServerProcess& prefill =
      fleet.add("prefill", with(both, words_of("--dp-size 1 --deepep-mode normal")));
  const ServerProcess& decode = fleet.add("decode", decoding);
  for (const ServerProcess* server : {&prefill, &decode}) {
    EXPECT_THAT(server->log(),
                testing::AllOf(HasSubstr("weights int8"), HasSubstr("--attention-backend has no effect"),
                               HasSubstr("--disaggregation-transfer-backend has no effect")));
  }

  std::vector<std::vector<TokenId>> prompts(6, std::vector<TokenId>(21));
  for (size_t i = 0; i < prompts.size(); ++i) std::iota(prompts[i].begin(), prompts[i].end(), 30 * i);
  const Json choices = choices_of(
      fleet.route().post(kCompletions, merged(kSampled, Json({{"prompt", prompts}, {"n", 1}}).dump())));
  EXPECT_EQ(total_of(decode, "baleen:hand_off_taken_total"), 6);

  write_file(folder.path() / "config.json", both.config_json());
  ModelConfig config = load_config(folder.path());
  impose_scheme(config, Scheme::kW8a8Int8);
  const auto backend = test::make_backend("reference");
  const auto reference = start_engine(
      *backend, config, *make_dummy_weights(config, 0),
      {.max_model_len = 64, .max_num_seqs = 2, .max_num_batched_tokens = 64, .kv_cache_tokens = 256});
  const auto median_error = [&](size_t shift) {
    std::vector<float> errors;
    for (size_t i = 0; i < prompts.size(); ++i) {
      Request request{.prompt = prompts[(i + shift) % prompts.size()], .max_tokens = 0, .prompt_logprobs = 0};
      for (const Json& token : choices[i]["token_ids"]) request.prompt.push_back(token);
      const std::vector<ScoredToken> scores = complete(*reference, {request}).front().prompt_scores;
      const std::vector<float> served = choices[i]["logprobs"]["token_logprobs"];
      for (size_t token = 0; token < served.size(); ++token)
        errors.push_back(std::abs(served[token] - scores.at(20 + token).logprob));
    }
    std::ranges::sort(errors);
    return errors.at(errors.size() / 2);
  };
  const float error = median_error(0);
  fmt::print("median error {:.2g}\n", error);
  EXPECT_LE(error, test::kMedianBf16Error);
  EXPECT_GT(median_error(1), test::kMedianBf16Error) << "another prompt's KV would pass too";
}

}  // namespace
}  // namespace baleen
