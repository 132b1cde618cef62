// The whole program, over HTTP: command line, tokenizer, engine, CPU kernels and server.

#include <gtest/gtest.h>

#include <csignal>
#include <deque>
#include <set>

#include "core/error.h"
#include "core/units.h"
#include "e2e/server_process.h"

namespace baleen {
namespace {

constexpr std::string_view kCompletions = "/v1/completions";
constexpr std::string_view kSampled =
    R"({"prompt": "Hello there, the whale said to the krill", "max_tokens": 12, "ignore_eos": true, "seed": 3,
        "top_p": 0.95, "frequency_penalty": 0.5, "logprobs": 2, "return_token_ids": true})";
// It takes far longer than any test, so none sees it end by itself.
constexpr std::string_view kEndless = R"({"prompt": [1], "max_tokens": 32000, "ignore_eos": true})";

Json first_choice(const Answer& answer) {
  require(answer.status == 200, "{} {}", answer.status, answer.body);
  return answer.json().at("choices").at(0);
}

Json complete(const ServerProcess& server, std::string_view changes = "{}") {
  return first_choice(server.post(kCompletions, merged(kSampled, changes)));
}

bool reaches(const ServerProcess& server, int running, int waiting) {
  return eventually([&] {
    const Answer metrics = server.get("/metrics");
    return metrics.metric("vllm:num_requests_running") == running &&
           metrics.metric("vllm:num_requests_waiting") == waiting;
  });
}

TEST(Serving, AStreamedChatJoinsToTheWholeOne) {
  const ServerProcess server;
  EXPECT_EQ(server.get("/health_generate").status, 200);
  EXPECT_EQ(server.get("/v1/models").json()["data"][0]["id"], "tiny");
  const std::string body = R"({"model": "tiny", "messages": [{"role": "user", "content": "Hello"}], "seed": 1,
      "max_completion_tokens": 40, "ignore_eos": true, "logprobs": true, "top_logprobs": 2})";
  Json whole = server.post("/v1/chat/completions", body).json();
  std::vector<Json> chunks =
      server
          .post("/v1/chat/completions",
                merged(body, R"({"stream": true, "stream_options": {"include_usage": true}})"))
          .events();

  ASSERT_EQ(chunks.size(), 41U);
  EXPECT_EQ(chunks.back()["usage"], whole["usage"]);
  chunks.pop_back();
  std::string text;
  Json logprobs;
  for (Json& chunk : chunks) {
    text += chunk["choices"][0]["delta"]["content"].get<std::string>();
    logprobs.push_back(chunk["choices"][0]["logprobs"]["content"][0]);
  }
  EXPECT_FALSE(text.empty());
  EXPECT_EQ(Json(text), whole["choices"][0]["message"]["content"]);
  EXPECT_EQ(logprobs, whole["choices"][0]["logprobs"]["content"]);
}

TEST(Serving, SameBitsAloneAndAmong32Others) {
  const ServerProcess server({"--max-num-seqs=33", "--no-enable-prefix-caching"});
  const Json alone = complete(server);
  std::deque<Client> others;
  for (int i = 0; i < 32; ++i) {
    const Json changes = {{"prompt", std::vector<int>(static_cast<size_t>(1 + i), i)}, {"seed", i}};
    others.emplace_back(server.port()).begin_post(kCompletions, merged(kEndless, changes.dump()));
  }
  ASSERT_TRUE(reaches(server, 32, 0));
  EXPECT_EQ(complete(server), alone);
  EXPECT_NE(complete(server, R"({"seed": 4})")["token_ids"], alone["token_ids"]);
}

TEST(Serving, APrefixHitIsCountedAndChangesNothing) {
  const ServerProcess server;
  const auto ask = [&] { return server.post(kCompletions, kSampled).json(); };
  const auto cached = [](const Json& json) {
    return json["usage"]["prompt_tokens_details"]["cached_tokens"];
  };
  const Json cold = ask();
  const Json warm = ask();
  EXPECT_EQ(cached(cold), 0);
  EXPECT_GE(cached(warm), 16);
  EXPECT_EQ(warm["choices"], cold["choices"]);
  EXPECT_EQ(server.metric("vllm:prefix_cache_hits_total"), cached(warm));
  for (const char* path : {"/flush_cache", "/reset_prefix_cache"}) {
    EXPECT_EQ(server.post(path, "").status, 200);
    EXPECT_EQ(cached(ask()), 0);
  }
}

TEST(Serving, ChoicesDifferAndTheFirstIsTheAnswerForOne) {
  const ServerProcess server;
  const Json choices = server.post(kCompletions, merged(kSampled, R"({"n": 3})")).json()["choices"];
  ASSERT_EQ(choices.size(), 3U);
  EXPECT_EQ(choices[0], complete(server));
  EXPECT_EQ((std::set{choices[0]["token_ids"], choices[1]["token_ids"], choices[2]["token_ids"]}).size(), 3U);

  const Json generated = server
                             .post("/generate", R"({"text": "Hello there, the whale said to the krill",
      "sampling_params": {"max_new_tokens": 12, "ignore_eos": true, "sampling_seed": 3, "top_p": 0.95,
                          "frequency_penalty": 0.5}})")
                             .json();
  EXPECT_EQ(generated["output_ids"], choices[0]["token_ids"]);
  EXPECT_EQ(generated["text"], choices[0]["text"]);
}

// As lm-eval's local-completions does it.
TEST(Serving, ScoringByEchoTellsTheGreedyContinuationFromAnother) {
  const ServerProcess server;
  const std::vector<int> context = server.post("/tokenize", R"({"prompt": "Hello the"})").json()["tokens"];
  const auto score = [&](const Json& prompts) {
    const Json body = {{"prompt", prompts}, {"echo", true}, {"logprobs", 1},           {"max_tokens", 1},
                       {"temperature", 0},  {"seed", 1234}, {"return_token_ids", true}};
    return server.post(kCompletions, body.dump()).json()["choices"];
  };
  const int greedy = score(context)[0]["token_ids"][0];
  std::vector prompts(2, context);
  prompts[0].push_back(greedy);
  prompts[1].push_back(greedy ^ 1);

  const Json choices = score(prompts);
  for (const size_t index : {0, 1}) {
    const Json& logprobs = choices.at(index)["logprobs"];
    ASSERT_EQ(logprobs["token_logprobs"].size(), context.size() + 2);
    EXPECT_TRUE(logprobs["token_logprobs"][0].is_null());
    const Json& top = logprobs["top_logprobs"][context.size()];
    EXPECT_EQ(logprobs["token_logprobs"][context.size()] == *std::max_element(top.begin(), top.end()),
              index == 0);
  }
  EXPECT_EQ(complete(server, R"({"prompt": "Hello", "echo": true, "max_tokens": 0})")["text"], "Hello");
}

TEST(Serving, AStopStringEndsTheRequestInTheEngine) {
  const ServerProcess server;
  const Answer answer =
      server.post(kCompletions, merged(kEndless, R"({"logit_bias": {"120": 100}, "stop": "xxx"})"));
  EXPECT_EQ(first_choice(answer)["finish_reason"], "stop");
  EXPECT_EQ(answer.json()["usage"]["completion_tokens"], 3);
  EXPECT_TRUE(reaches(server, 0, 0));

  const Json ended =
      complete(server, R"({"ignore_eos": false, "logit_bias": {"257": 100}, "min_tokens": 4})");
  EXPECT_EQ(ended["finish_reason"], "stop");
  EXPECT_EQ(ended["token_ids"].size(), 5U);
}

TEST(Serving, WithNoTokenizerIdsGoInAndOut) {
  const ServerProcess server({"--skip-tokenizer-init"});
  const Answer answer =
      server.post(kCompletions, R"({"prompt": [1, 2], "max_tokens": 4, "ignore_eos": true})");
  EXPECT_EQ(first_choice(answer)["token_ids"].size(), 4U);
  EXPECT_EQ(server.post(kCompletions, R"({"prompt": "text"})").status, 400);
}

TEST(Serving, AfterEachBadRequestTheNextIsServed) {
  const ServerProcess server({"--max-model-len=64"});
  const Json good = complete(server);
  const std::pair<std::string, int> cases[] = {
      {R"({"prompt": )", 400},
      {merged(kSampled, R"({"temperature": "hot"})"), 400},
      {merged(kSampled, R"({"prompt": [272]})"), 400},
      {merged(kSampled, R"({"max_tokens": 64})"), 400},
      {merged(kSampled, Json({{"prompt", std::string(64, 'x')}}).dump()), 400},
      {merged(kSampled, R"({"tools": [{}]})"), 400},
      {std::string(100'000, '['), 400},
      {std::string(32 * kMiB + 1, ' '), 413},
  };
  for (const auto& [body, status] : cases) {
    const Answer answer = server.post(kCompletions, body);
    EXPECT_EQ(answer.status, status) << answer.body;
    EXPECT_EQ(answer.json()["error"]["type"], "invalid_request_error");
    EXPECT_EQ(complete(server), good);
  }

  const std::string marked = "\xEF\xBB\xBF" + merged(kSampled, R"({"stop": null, "n": null})");
  Client client(server.port());
  client.send(fmt::format("POST {} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{}\r\n0\r\n\r\n",
                          kCompletions, marked.size(), marked));
  EXPECT_EQ(first_choice(client.receive()), good);
}

TEST(Serving, All256StreamsFinish) {
  const ServerProcess server;
  std::deque<Client> clients;
  for (int i = 0; i < 256; ++i) {
    const Json body = {{"prompt", {i, 7}}, {"max_tokens", 4}, {"ignore_eos", true}, {"stream", true}};
    clients.emplace_back(server.port()).begin_post(kCompletions, body.dump());
  }
  for (Client& client : clients) {
    const std::vector<Json> chunks = client.receive().events();
    ASSERT_EQ(chunks.size(), 4U);
    EXPECT_EQ(chunks.back()["choices"][0]["finish_reason"], "length");
  }
  EXPECT_EQ(server.metric("vllm:generation_tokens_total"), 1024);
}

TEST(Serving, AFullQueueIs429AndClientsThatLeaveFreeTheirPlaces) {
  const ServerProcess server({"--max-num-seqs=2", "--max-queued-requests=2"});
  std::deque<Client> clients;
  for (int i = 0; i < 4; ++i) {
    clients.emplace_back(server.port())
        .begin_post(kCompletions, merged(kEndless, Json({{"stream", i % 2 == 0}}).dump()));
    ASSERT_TRUE(reaches(server, std::min(i + 1, 2), std::max(i - 1, 0)));
  }
  EXPECT_GT(server.metric("vllm:kv_cache_usage_perc"), 0);
  EXPECT_EQ(server.post(kCompletions, kSampled).status, 429);

  clients.pop_back();
  clients.pop_back();
  EXPECT_TRUE(reaches(server, 2, 0));
  // The stream that is left is not being read, and has not been since it began.
  clients.pop_back();
  EXPECT_EQ(complete(server)["finish_reason"], "length");
  clients.clear();
  EXPECT_TRUE(reaches(server, 0, 0));
  EXPECT_TRUE(eventually([&] { return server.metric("vllm:kv_cache_usage_perc") == 0; }));
}

TEST(Serving, KeysAreAskedForAndNeitherTheyNorTextAreLogged) {
  ServerProcess server({"--api-key=user-secret", "--admin-api-key=admin-secret", "--log-format=json"});
  const std::string user = "Authorization: Bearer user-secret\r\nX-Request-Id: mine\r\n";
  EXPECT_EQ(server.get("/health").status, 200);
  EXPECT_EQ(server.post(kCompletions, kSampled).status, 401);
  EXPECT_EQ(server.post(kCompletions, kSampled, user).status, 200);
  EXPECT_EQ(server.post("/flush_cache", "", user).status, 403);
  EXPECT_EQ(server.post("/flush_cache", "", "Authorization: Bearer admin-secret\r\n").status, 200);
  EXPECT_EQ(server.get("/server_info", user).body.find("secret"), std::string::npos);
  server.signal(SIGINT);
  EXPECT_EQ(server.wait(), 0);

  const std::string log = server.log();
  EXPECT_EQ(log.find("secret"), std::string::npos);
  EXPECT_EQ(log.find("krill"), std::string::npos);
  std::istringstream lines(log);
  int answered = 0;
  for (std::string line; std::getline(lines, line);) {
    Json entry = Json::parse(line);
    answered += entry["id"] == "mine" && entry["completion_tokens"] == 12;
  }
  EXPECT_EQ(answered, 1) << log;
}

TEST(Serving, SigtermLetsQueuedWorkFinish) {
  ServerProcess server({"--max-num-seqs=1", "--shutdown-timeout=600"});
  Client blocker(server.port());
  blocker.begin_post(kCompletions, kEndless, "X-Request-Id: blocker\r\n");
  ASSERT_TRUE(reaches(server, 1, 0));
  Client queued(server.port());
  queued.begin_post(kCompletions, kSampled);
  ASSERT_TRUE(reaches(server, 1, 1));

  server.signal(SIGTERM);
  ASSERT_TRUE(eventually([&] { return server.get("/health").status == 503; }));
  EXPECT_EQ(server.post(kCompletions, kSampled).status, 503);
  EXPECT_EQ(server.post("/abort_request", R"({"rid": "blocker"})").status, 200);
  EXPECT_EQ(first_choice(blocker.receive())["finish_reason"], "abort");
  EXPECT_EQ(first_choice(queued.receive())["token_ids"].size(), 12U);
  EXPECT_EQ(server.wait(), 0);
}

TEST(Serving, AFailedEngineGivesErrorsAndAFailingExit) {
  ServerProcess server({"--watchdog-timeout=0.001"});
  const Json body = {{"prompt", std::vector<int>(ServerProcess::kContext - 1, 5)}, {"max_tokens", 1}};
  const Answer answer = server.post(kCompletions, body.dump());
  EXPECT_EQ(answer.status, 500);
  EXPECT_NE(answer.body.find("--watchdog-timeout"), std::string::npos) << answer.body;
  EXPECT_EQ(server.wait(), 1);
}

TEST(Serving, ADrainEndsAtItsDeadlineOrASecondSignal) {
  for (const bool second_signal : {false, true}) {
    ServerProcess server({second_signal ? "--shutdown-timeout=600" : "--shutdown-timeout=0"});
    Client client(server.port());
    client.begin_post(kCompletions, kEndless);
    ASSERT_TRUE(reaches(server, 1, 0));
    server.signal(SIGTERM);
    if (second_signal) server.signal(SIGINT);
    EXPECT_EQ(client.receive().status, 503);
    EXPECT_EQ(server.wait(), 0);
  }
}

}  // namespace
}  // namespace baleen
