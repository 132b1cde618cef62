// What clients and operators see of the router.

#include <gmock/gmock.h>

#include <csignal>

#include "e2e/fleet.h"

namespace baleen {
namespace {

using testing::HasSubstr;

constexpr std::string_view kShort = R"({"prompt": [1, 2, 3], "max_tokens": 2})";
// It takes far longer than any test, so none sees it end by itself.
constexpr std::string_view kEndless =
    R"({"prompt": [1], "max_tokens": 32000, "ignore_eos": true, "stream": true})";

double sent_to(const ServerProcess& router, const ServerProcess& server) {
  return router.get("/metrics").metric("baleen:router_server_requests_total", server.url() + "\"");
}

void begin_stream(Client& client, std::string_view body = kEndless) {
  client.begin_post(kCompletions, body);
  require(client.receive_head().status == 200 && client.receive_event(), "the stream did not begin");
}

TEST(Router, GivesTheServersApiWithItsIdsKeysAndRefusals) {
  Fleet fleet;
  const ServerProcess& prefill = fleet.add("prefill", {{"--api-key=inner"}});
  const ServerProcess& decode = fleet.add("decode", {{"--api-key=inner"}});
  const ServerProcess& router = fleet.route({"--api-key=outer", "--server-api-key=inner"});
  const std::string key = "Authorization: Bearer outer\r\n";
  EXPECT_EQ(router.get("/health").status, 200);
  EXPECT_EQ(router.post(kCompletions, kShort).status, 401);
  EXPECT_EQ(router.get("/v1/models", key).json()["data"][0]["id"], "tiny");
  EXPECT_EQ(router.post("/tokenize", R"({"prompt": "q"})", key).status, 200);
  EXPECT_EQ(
      router.post("/generate", R"({"text": "q", "sampling_params": {"max_new_tokens": 2}})", key).status,
      200);
  EXPECT_EQ(router.post("/flush_cache", "", "Authorization: Bearer inner\r\n").status, 401);
  EXPECT_EQ(router.post("/flush_cache", "", key).status, 200);

  Answer answer = router.post(kCompletions, kShort, key + "x-request-id: whale-7\r\n");
  EXPECT_EQ(answer.headers["x-request-id"], "whale-7");
  for (const ServerProcess* each : {&router, &prefill, &decode})
    EXPECT_TRUE(eventually([&] { return each->log().find("whale-7") != std::string::npos; }));

  for (const auto& [body, words] : {std::pair{R"({"prompt": [1], "temperature": -1})", "temperature"},
                                    {R"({"prompt": [1], "bootstrap_room": 1})", "for a router to set"},
                                    {R"({"prompt": )", "JSON"},
                                    {"[]", "object"},
                                    {"{}", "prompt"}}) {
    answer = router.post(kCompletions, body, key);
    EXPECT_EQ(answer.status, 400) << body;
    EXPECT_THAT(answer.body, HasSubstr(words));
  }
  EXPECT_EQ(router.metric("baleen:router_retries_total"), 0);
}

TEST(Router, PassesACancelOn) {
  Fleet fleet;
  const ServerProcess& prefill = fleet.add("prefill");
  const ServerProcess& decode = fleet.add("decode", {{"--max-num-seqs=1"}});
  const ServerProcess& router = fleet.route();
  {
    Client running(router.port());
    begin_stream(running);
    Client waiting(router.port());
    waiting.begin_post(kCompletions, kShort);
    EXPECT_TRUE(eventually([&] { return decode.metric("baleen:hand_off_awaited") == 1; }));
  }
  EXPECT_TRUE(falls_idle(decode));
  EXPECT_TRUE(falls_idle(prefill));
  EXPECT_LT(decode.metric("vllm:generation_tokens_total"), 32000);
  EXPECT_EQ(prefill.metric("baleen:hand_off_expired_total"), 0);
}

TEST(Router, ChoosesByPrefixUntilThatServerIsBusy) {
  Fleet fleet;
  const ServerProcess& first = fleet.add("worker");
  const ServerProcess& second = fleet.add("worker");
  const ServerProcess& router = fleet.route();
  for (int i = 0; i < 4; ++i) router.post(kCompletions, kShort);
  EXPECT_EQ(sent_to(router, first), 2);

  const auto sharing = [](std::string_view base, int i) {
    return merged(base, Json({{"prompt", std::string(300, 'w') + std::to_string(i)},
                              {"max_tokens", base == kShort ? 1 : 30000}})
                            .dump());
  };
  for (int i = 0; i < 4; ++i) router.post(kCompletions, sharing(kShort, i));
  EXPECT_EQ(std::abs(sent_to(router, first) - sent_to(router, second)), 4);

  std::deque<Client> clients;
  for (int i = 0; i < 6; ++i) begin_stream(clients.emplace_back(router.port()), sharing(kEndless, i));
  EXPECT_GT(std::min(sent_to(router, first), sent_to(router, second)), 2);
}

TEST(Router, ServersJoinAndDrainWithoutLosingAStream) {
  Fleet fleet;
  const ServerProcess& old = fleet.add("worker");
  const ServerProcess& router = fleet.route();
  const ServerProcess fresh;
  const auto change = [&](const char* path, const std::string& url, const char* role = "worker") {
    return router.post(path, Json({{"url", url}, {"role", role}}).dump());
  };
  const auto servers = [&] { return router.get("/servers").json()["servers"]; };
  {
    Client client(router.port());
    begin_stream(client);
    EXPECT_EQ(change("/servers/join", fresh.url()).status, 200);
    EXPECT_EQ(change("/servers/drain", old.url()).json()["servers"][0]["state"], "draining");
    EXPECT_EQ(router.post(kCompletions, kShort).status, 200);
    EXPECT_EQ(sent_to(router, fresh), 1);
    EXPECT_EQ(old.metric("vllm:num_requests_running"), 1);
  }
  EXPECT_TRUE(eventually([&] { return servers().size() == 1; }));

  EXPECT_EQ(change("/servers/drain", old.url()).status, 400);
  EXPECT_EQ(change("/servers/join", old.url() + "/v1").status, 400);
  EXPECT_EQ(change("/servers/join", old.url(), "boss").status, 400);
  change("/servers/join", old.url(), "decode");
  EXPECT_TRUE(eventually(
      [&] { return servers()[1]["fault"] == "it was not started with --disaggregation-mode decode"; }));
}

TEST(Router, ADrainsDeadlineMovesWhatIsLeft) {
  Fleet fleet;
  const ServerProcess& old = fleet.add("worker");
  const ServerProcess& router = fleet.route();
  const ServerProcess fresh;
  Client client(router.port());
  begin_stream(client);
  router.post("/servers/join", Json({{"url", fresh.url()}, {"role", "worker"}}).dump());
  EXPECT_EQ(router.post("/servers/drain", Json({{"url", old.url()}, {"timeout", -1}}).dump()).status, 400);
  EXPECT_EQ(router.post("/servers/drain", Json({{"url", old.url()}, {"timeout", 0}}).dump()).status, 200);
  EXPECT_TRUE(eventually([&] { return router.metric("baleen:router_resumed_total") == 1; }));
  EXPECT_EQ(router.get("/servers").json()["servers"].size(), 1);
  EXPECT_TRUE(falls_idle(old));
}

TEST(Router, ResumesOnlyOnAServerWithTheSameNumerics) {
  Fleet fleet;
  const ServerProcess& first = fleet.add("worker");
  const ServerProcess& router = fleet.route({"--retry-timeout=0.2"});
  const ServerProcess other({"--seed=9"});
  EXPECT_NE(first.get("/version").json()["numerics"], other.get("/version").json()["numerics"]);
  Client client(router.port());
  begin_stream(client);
  router.post("/servers/join", Json({{"url", other.url()}, {"role", "worker"}}).dump());
  first.signal(SIGKILL);
  std::string last;
  for (auto event = client.receive_event(); event && event != "[DONE]"; event = client.receive_event())
    last = *event;
  EXPECT_EQ(Json::parse(last)["error"]["code"], 503) << last;
  EXPECT_EQ(sent_to(router, other), 0);
  EXPECT_EQ(router.post(kCompletions, kShort).status, 200);
}

// With no seed from the client, only the router's can make the spare's draws those of one whole answer.
TEST(Router, FixesTheSeedAndTheIdOfARequestThatHasNone) {
  Fleet fleet;
  const ServerProcess* servers[] = {&fleet.add("worker"), &fleet.add("worker")};
  ServerProcess& router = fleet.route({"--shutdown-timeout=0.1"});
  const auto drawn = [&](const ServerProcess& server, std::string_view headers) {
    return choices_of(server.post(
        kCompletions, R"({"prompt": [1], "ignore_eos": true, "return_token_ids": true})", headers));
  };
  EXPECT_NE(drawn(router, ""), drawn(router, ""));
  EXPECT_EQ(drawn(*servers[0], "x-baleen-seed: 4\r\n"), drawn(*servers[1], "x-baleen-seed: 4\r\n"));

  Client client(router.port());
  begin_stream(client);
  const Json before = Json::parse(client.receive_event().value());
  const bool second = servers[1]->metric("vllm:num_requests_running") == 1;
  servers[second]->signal(SIGKILL);
  EXPECT_TRUE(eventually([&] { return servers[!second]->metric("vllm:num_requests_running") == 1; }));
  router.signal(SIGTERM);
  Json event;
  while (event = Json::parse(client.receive_event().value()), !event.contains("error"))
    ASSERT_EQ(Json::array({event["id"], event["created"]}), Json::array({before["id"], before["created"]}));
  EXPECT_EQ(event["error"]["message"], "the router is shutting down");
  EXPECT_EQ(router.wait(), 0);
}

}  // namespace
}  // namespace baleen
