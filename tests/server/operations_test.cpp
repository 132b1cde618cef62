// Keys, logs, metrics, health and stopping.

#include "server/access.h"
#include "server/test_server.h"

namespace baleen {
namespace {

using namespace std::chrono_literals;
using Operations = ServerTest;

constexpr std::string_view kStream = R"({"prompt": "x", "stream": true})";

std::string bearer(std::string_view key) { return fmt::format("Authorization: Bearer {}\r\n", key); }

TEST_F(Operations, AnApiKeyGuardsAllButHealthAndMetrics) {
  options.api_keys = {"first", "second"};
  for (const char* path : {"/v1/completions", "/v1/chat/completions", "/generate", "/tokenize", "/detokenize",
                           "/flush_cache", "/reset_prefix_cache", "/abort_request"}) {
    EXPECT_TRUE(is_error(post(path, kPrompt), 401, nullptr)) << path;
  }
  for (const char* path : {"/v1/models", "/v1/models/tiny", "/v1/loads", "/version", "/tokenizer_info",
                           "/model_info", "/get_model_info", "/server_info", "/get_server_info"}) {
    EXPECT_TRUE(is_error(get(path), 401, nullptr)) << path;
    EXPECT_EQ(get(path, bearer("second")).status, 200) << path;
  }
  for (const char* path : {"/health", "/health_generate", "/metrics"})
    EXPECT_EQ(get(path).status, 200) << path;
  for (const char* key : {"", "firs", "firstfirst", "First", "first second"}) {
    EXPECT_EQ(post(kCompletions, kPrompt, bearer(key)).status, 401) << key;
  }
  EXPECT_EQ(post(kCompletions, kPrompt, "authorization: bearer  first\r\n").status, 200);
  EXPECT_EQ(engine.flushes(), 0);
}

TEST_F(Operations, AnAdminKeyGuardsRoutesThatChangeTheServer) {
  options.api_keys = {"user"};
  options.admin_api_key = "admin";
  for (const char* path : {"/flush_cache", "/reset_prefix_cache", "/abort_request"}) {
    EXPECT_TRUE(is_error(post(path, R"({"rid": "r"})"), 401, nullptr, "admin key"));
    EXPECT_TRUE(is_error(post(path, R"({"rid": "r"})", bearer("user")), 403, nullptr, "admin key"));
    EXPECT_EQ(post(path, R"({"rid": "r"})", bearer("admin")).status, 200);
  }
  EXPECT_EQ(engine.flushes(), 2);
}

TEST_F(Operations, WithNoAdminKeyOnlyDirectLoopbackClientsChangeTheServer) {
  EXPECT_EQ(get("/flush_cache").status, 200);
  for (const char* header : {"X-Forwarded-For: 192.0.2.1\r\n", "Forwarded: for=192.0.2.1\r\n",
                             "Origin: https://example.com\r\n", "Sec-Fetch-Site: cross-site\r\n"}) {
    EXPECT_TRUE(is_error(get("/flush_cache", header), 403, nullptr, "--admin-api-key")) << header;
  }
  EXPECT_EQ(engine.flushes(), 1);

  const http::Request remote{.headers = {{"Authorization", "Bearer user"}}, .from_loopback = false};
  EXPECT_EQ(check_access(remote, Access::kAdmin, {.user = {"user"}}).value().status, 403);
  EXPECT_FALSE(check_access(remote, Access::kUser, {.user = {"user"}}));
}

TEST_F(Operations, AnEmptyKeyIsRefusedAtStartUp) {
  options.api_keys = {""};
  EXPECT_THROW(server(), Error);
}

TEST_F(Operations, EachRequestHasOneLogLineWithoutItsText) {
  engine.answer_with(ScriptedService::bytes("secret"));
  const auto id = [](int number) { return fmt::format("X-Request-Id: {}\r\n", number); };
  post(kCompletions, R"({"prompt": "secret", "max_tokens": 6})", id(0));
  post(kCompletions, R"({"prompt": "secret", "stream": true, "stop": "ets"})", id(1));
  post(kCompletions, R"({"prompt": "secret", "model": "secret"})", id(2));
  post(kCompletions, R"({"prompt": "secret", "logit_bias": {"secret": 1}})", id(3));
  post(kCompletions, R"({"prompt": "secret)", id(4));
  post(kChat, R"({"messages": [{"role": "secret", "content": "secret"}]})", id(5));
  get("/health");
  get("/nowhere?key=secret", id(6) + bearer("secret"));

  EXPECT_EQ(logged("6")["status"], 404);
  Json entry = logged("0");
  for (const char* varying : {"time", "total_ms", "first_token_ms", "queue_ms"})
    EXPECT_EQ(entry.erase(varying), 1U);
  EXPECT_EQ(entry, R"({"level": "info", "message": "request", "id": "0", "method": "POST",
      "path": "/v1/completions", "status": 200, "outcome": "length", "choices": 1, "prompt_tokens": 7,
      "cached_tokens": 3, "completion_tokens": 6})"_j);
  EXPECT_EQ(logged("1")["outcome"], "stop");
  EXPECT_EQ(logged("3")["param"], "logit_bias");
  int requests = 0;
  for (const std::string& line : log_lines()) {
    EXPECT_EQ(line.find("secret"), std::string::npos) << line;
    requests += Json::parse(line)["message"] == "request";
  }
  EXPECT_EQ(requests, 7);
}

TEST_F(Operations, ARequestIdThatIsNotPlainIsReplaced) {
  for (const std::string& odd : {std::string("a\tb"), std::string("\xFF"), std::string(129, 'x')}) {
    EXPECT_EQ(get("/version", "X-Request-Id: " + odd + "\r\n").headers["x-request-id"].size(), 32U);
  }
  EXPECT_NE(get("/version").headers["x-request-id"], get("/version").headers["x-request-id"]);
}

TEST_F(Operations, MetricsAreCurrentUnderBothPeersNames) {
  EXPECT_EQ(get("/metrics").metric("vllm:num_requests_running", R"(engine="0")"), 0);
  complete(R"({"max_tokens": 5, "n": 2})");
  complete(R"({"stop": "b", "stream": true})");
  get("/health_generate");
  engine.set_stats({{.waiting = 2,
                     .running = 3,
                     .used_pages = 2000,
                     .prefix_queried_tokens = 80,
                     .prefix_hit_tokens = 60,
                     .preemptions = 4}});
  get("/metrics");
  const Answer metrics = get("/metrics");
  const std::pair<const char*, double> expected[] = {{"vllm:num_requests_waiting", 2},
                                                     {"sglang:num_queue_reqs", 2},
                                                     {"vllm:num_requests_running", 3},
                                                     {"sglang:num_running_reqs", 3},
                                                     {"vllm:kv_cache_usage_perc", 0.25},
                                                     {"vllm:gpu_cache_usage_perc", 0.25},
                                                     {"sglang:token_usage", 0.25},
                                                     {"sglang:num_used_tokens", 32'000},
                                                     {"vllm:num_preemptions_total", 4},
                                                     {"vllm:prefix_cache_queries_total", 80},
                                                     {"vllm:prefix_cache_hits_total", 60},
                                                     {"sglang:cache_hit_rate", 0.75},
                                                     {"vllm:prompt_tokens_total", 9},
                                                     {"sglang:prompt_tokens_total", 9},
                                                     {"vllm:generation_tokens_total", 12},
                                                     {"sglang:generation_tokens_total", 12},
                                                     {"vllm:time_to_first_token_seconds_count", 3},
                                                     {"sglang:time_to_first_token_seconds_count", 3},
                                                     {"vllm:inter_token_latency_seconds_count", 9},
                                                     {"sglang:inter_token_latency_seconds_count", 9},
                                                     {"sglang:time_per_output_token_seconds_count", 9},
                                                     {"vllm:e2e_request_latency_seconds_count", 3},
                                                     {"sglang:e2e_request_latency_seconds_count", 3},
                                                     {"vllm:request_time_per_output_token_seconds_count", 3},
                                                     {"vllm:request_queue_time_seconds_count", 3},
                                                     {"vllm:request_prefill_time_seconds_count", 3},
                                                     {"vllm:request_decode_time_seconds_count", 3},
                                                     {"vllm:request_prompt_tokens_sum", 9},
                                                     {"vllm:request_generation_tokens_sum", 12},
                                                     {"vllm:request_max_num_generation_tokens_sum", 7}};
  for (const auto& [name, value] : expected)
    EXPECT_EQ(metrics.metric(name, R"(model_name="tiny")"), value) << name;
  EXPECT_EQ(metrics.metric("vllm:request_success_total", R"(finished_reason="length")"), 2);
  EXPECT_EQ(metrics.metric("vllm:request_success_total", R"(finished_reason="stop")"), 1);
  EXPECT_EQ(metrics.metric("vllm:cache_config_info", R"(num_gpu_blocks="8000")"), 1);
  EXPECT_EQ(metrics.metric("sglang:cache_config_info", R"(page_size="16")"), 1);
  EXPECT_TRUE(eventually(
      [&] { return complete().status == 200 && get("/metrics").metric("sglang:gen_throughput") > 0; }));
}

TEST_F(Operations, HealthGenerateTroublesOnlyAnIdleEngine) {
  EXPECT_EQ(get("/health_generate").status, 200);
  engine.set_stats({{.running = 1}});
  EXPECT_EQ(get("/health_generate").status, 200);
  EXPECT_EQ(engine.submitted(), 1U);
}

TEST_F(Operations, AFullQueueIs429EvenForAStream) {
  engine.set_full(true);
  Answer answer = post(kCompletions, kStream);
  EXPECT_TRUE(is_error(answer, 429, nullptr, "queue"));
  EXPECT_EQ(answer.headers["retry-after"], "1");
  engine.set_full(false);
  EXPECT_EQ(complete().status, 200);
}

TEST_F(Operations, AbortEndsTheNamedRequestWithWhatItHas) {
  Client batch(port());
  Client other(port());
  begin(batch, "/generate", R"({"text": ["x", "y"], "rid": ["one", "two"]})");
  begin(other, kCompletions, kPrompt, "X-Request-Id: other\r\n");
  engine.emit(2, {'a'});
  post("/abort_request", R"({"rid": "two"})");
  post("/abort_request", R"({"rid": "cmpl-other"})");
  Json choice = other.receive().json()["choices"][0];
  EXPECT_EQ(Json::array({choice["text"], choice["finish_reason"]}), R"(["a", "abort"])"_j);
  EXPECT_TRUE(eventually([&] { return engine.cancelled(1) && engine.cancelled(2); }));
  EXPECT_FALSE(engine.cancelled(0));

  EXPECT_TRUE(is_error(post("/abort_request", "{}"), 400, "rid"));
  post("/abort_request", R"({"abort_all": true})");
  EXPECT_EQ(batch.receive().json()[0]["meta_info"]["finish_reason"]["type"], "abort");
}

TEST_F(Operations, WhileTheModelLoadsEverythingIs503) {
  EXPECT_TRUE(is_error(Client(server().port()).get("/health"), 503, nullptr, "loading"));
  EXPECT_TRUE(is_error(Client(server().port()).post(kCompletions, kPrompt), 503, nullptr, "loading"));
  EXPECT_EQ(get("/health").status, 200);
}

TEST_F(Operations, DrainingFinishesWhatHasStartedAndTakesNoMore) {
  options.drain_time = 1h;
  Client idle(port());
  Client busy(port());
  begin(busy, kCompletions, kPrompt);
  server().stop();
  EXPECT_TRUE(is_error(get("/health"), 503, nullptr, "shutting down"));
  EXPECT_TRUE(is_error(complete(), 503, nullptr, "shutting down"));
  EXPECT_EQ(get("/metrics").status, 200);
  engine.emit(0, {'a', TinyTokenizer::kEos}, Finish::kStop);
  EXPECT_EQ(busy.receive().json()["choices"][0]["text"], "a");
  join();
  EXPECT_EQ(idle.receive_rest(), "");
  EXPECT_THROW(Client{port()}, Error);
}

class CutShort : public ServerTest {
 protected:
  // A stream and a plain request are under way when `end` is called.
  void expect_both_fail(int status, const std::function<void()>& end) {
    Client streamed(port());
    Client whole(port());
    begin(streamed, kCompletions, kStream);
    begin(whole, kCompletions, kPrompt);
    engine.emit(0, {'a'});
    end();
    std::vector<Json> events = streamed.receive().events();
    ASSERT_EQ(events.size(), 2U);
    EXPECT_EQ(events[0]["choices"][0]["finish_reason"], nullptr);
    EXPECT_EQ(events[1]["error"]["code"], status);
    EXPECT_TRUE(is_error(whole.receive(), status, nullptr));
    EXPECT_TRUE(engine.cancelled(0) && engine.cancelled(1));
  }
};

TEST_F(CutShort, AtTheDrainsDeadline) {
  options.drain_time = 20ms;
  expect_both_fail(503, [&] { server().stop(); });
  join();
  // The engine's last word may come after the server has gone.
  engine.emit(0, {}, Finish::kCancelled);
}

TEST_F(CutShort, AtASecondStop) {
  options.drain_time = 1h;
  expect_both_fail(503, [&] {
    server().stop();
    server().stop();
  });
  join();
}

TEST_F(CutShort, WithAnErrorFromTheEngine) {
  expect_both_fail(500, [&] {
    engine.emit(0, {}, Finish::kError);
    engine.emit(1, {}, Finish::kError);
  });
}

TEST_F(CutShort, WhenTheEngineFailsForGood) {
  expect_both_fail(500, [&] { engine.set_stats({.failure = "rank 0 is lost"}); });
  EXPECT_THROW(join(), Error);
}

TEST_F(Operations, HealthNamesTheFailedRankForAWhile) {
  options.failure_time = 1h;
  Client busy(port());
  begin(busy, kCompletions, kPrompt);
  server().stop();  // a drain must not hide it
  engine.set_stats({.failure = "rank 5 is lost"});
  EXPECT_TRUE(is_error(busy.receive(), 500, nullptr, "rank 5 is lost"));
  EXPECT_TRUE(is_error(get("/health"), 503, nullptr, "rank 5 is lost"));
  EXPECT_TRUE(is_error(complete(), 500, nullptr, "rank 5 is lost"));
  server().stop();
  EXPECT_THROW(join(), Error);
}

TEST_F(Operations, AnotherNodeCanStartTheDrain) {
  options.drain_time = 1h;
  Client busy(port());
  begin(busy, kCompletions, kPrompt);
  engine.set_stats({.stop_asked = true});
  EXPECT_TRUE(eventually([&] { return get("/health").status == 503; }));
  // A supervisor signals every node at once, and that is not a second signal.
  server().stop();
  EXPECT_EQ(get("/metrics").status, 200);
  engine.emit(0, {'a', TinyTokenizer::kEos}, Finish::kStop);
  EXPECT_EQ(busy.receive().json()["choices"][0]["text"], "a");
  join();
}

TEST_F(Operations, EachGroupHasItsOwnMetricsAndLoad) {
  engine.set_groups(2);
  model.served.layout = {.groups = 2, .group_size = 4, .expert_slices = 2, .nodes = 2};
  for (const char* tokens : {"1", "2", "4"}) complete(fmt::format(R"({{"max_tokens": {}}})", tokens));
  engine.set_stats({.groups = {{.running = 3}, {.running = 7, .used_pages = 2000}}});

  const Answer metrics = get("/metrics");
  EXPECT_EQ(metrics.metric("vllm:generation_tokens_total", R"(engine="0")"), 5);
  EXPECT_EQ(metrics.metric("vllm:generation_tokens_total", R"(engine="1")"), 2);
  EXPECT_EQ(metrics.metric("sglang:generation_tokens_total"), 7);
  EXPECT_EQ(metrics.metric("vllm:num_requests_running", R"(engine="0")"), 3);
  EXPECT_EQ(metrics.metric("sglang:num_running_reqs", R"(dp_rank="1")"), 7);
  const std::string_view type = "# TYPE vllm:num_requests_running";
  EXPECT_EQ(metrics.body.find(type), metrics.body.rfind(type));

  Json load = get("/v1/loads").json()["loads"][1];
  EXPECT_EQ(Json({load["dp_rank"], load["num_running_reqs"], load["token_usage"]}), "[1, 7, 0.25]"_j);
  Json info = get("/server_info").json();
  EXPECT_EQ(Json({info["tp_size"], info["dp_size"], info["ep_size"], info["nnodes"],
                  info["max_running_requests"], info["internal_states"].size()}),
            "[8, 2, 4, 2, 200, 2]"_j);
}

}  // namespace
}  // namespace baleen
