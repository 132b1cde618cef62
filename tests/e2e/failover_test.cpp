// Servers die, freeze and send damaged KV under load.

#include <gmock/gmock.h>

#include <atomic>
#include <csignal>
#include <future>

#include "e2e/fleet.h"

namespace baleen {
namespace {

using testing::HasSubstr;

constexpr int kRequests = 200;

// The same model, as any server of these tests runs it.
Launch usual() {
  return {{"--max-num-seqs=8", "--max-total-tokens=32768", "--disaggregation-silence-timeout=3"}};
}

Launch faulty(const char* fault) {
  Launch launch = usual();
  launch.program = BALEEN_FAULTY_SERVER;
  launch.environment = {fmt::format("FAULT={}", fault)};
  return launch;
}

// A path and a body. A few prompts take several parcels.
std::pair<std::string, std::string> mixed_request(int i) {
  std::string text = fmt::format("Whale {} sings", i);
  if (i % 40 == 21) {
    for (int word = 0; word < 250; ++word) text += fmt::format(" {}", word * i % 1000);
  }
  const Json variations[] = {
      {{"temperature", 0}},
      {{"top_p", 0.9}, {"temperature", 1.3}},
      {{"frequency_penalty", 1.5}, {"presence_penalty", -1}, {"repetition_penalty", 1.4}},
      {{"n", 2}, {"stop", {"e", "\n"}}, {"min_tokens", 6}},
      {{"stream", false}},
  };
  Json body = {{"max_tokens", 16 + i % 17},
               {"seed", i},
               {"stream", true},
               {"ignore_eos", true},
               {"return_token_ids", true}};
  body.update(variations[i % 5]);
  if (body["stream"]) body["stream_options"] = {{"include_usage", true}};
  if (i % 3 != 0) {
    body.update({{"prompt", text}, {"logprobs", 2}, {"echo", i % 7 == 0}});
    return {"/v1/completions", body.dump()};
  }
  body.update({{"messages", {{{"role", "user"}, {"content", text}}}}, {"logprobs", true}});
  return {"/v1/chat/completions", body.dump()};
}

// Text and lists are joined, so that it does not matter where a stream was cut into events.
void join(Json& whole, const Json& part) {
  if (part.is_object()) {
    for (const auto& [key, value] : part.items()) join(whole[key], value);
  } else if (part.is_string() && whole.is_string()) {
    whole = whole.get<std::string>() + part.get<std::string>();
  } else if (part.is_array() && whole.is_array()) {
    whole.insert(whole.end(), part.begin(), part.end());
  } else if (!part.is_null()) {
    whole = part;
  }
}

// Each client's choices, count of tokens and error. `heard` is told how many have heard anything, as each
// does.
Json ask_all(const ServerProcess& server, const std::function<void(int)>& heard = [](int) {}) {
  std::atomic<int> count = 0;
  const auto ask = [&](int i) {
    const auto [path, body] = mixed_request(i);
    Json result;
    const auto take = [&](const Json& event) {
      if (event.contains("error")) result["error"] = event["error"]["message"];
      if (!event.value("usage", Json()).is_null()) result["tokens"] = event["usage"]["completion_tokens"];
      for (const Json& choice : event.value("choices", Json::array()))
        join(result[choice["index"].dump()], choice);
    };
    Client client(server.port());
    client.begin_post(path, body);
    Answer answer = client.receive_head();
    if (!answer.headers["content-type"].starts_with("text/event-stream")) {
      take(client.receive_body(answer).json());
      heard(++count);
      return result;
    }
    while (const std::optional<std::string> event = client.receive_event()) {
      if (result.is_null()) heard(++count);
      if (*event != "[DONE]") take(Json::parse(*event));
    }
    return result;
  };
  std::vector<std::future<Json>> pending;
  for (int i = 0; i < kRequests; ++i) pending.push_back(std::async(std::launch::async, ask, i));
  Json all;
  for (std::future<Json>& each : pending) all.push_back(each.get());
  return all;
}

class Failover : public testing::TestWithParam<int> {
 protected:
  const Json expected_ = ask_all(Cluster(1, usual()).front());
  const Words patience_ = {"--health-check-timeout=3", "--retry-timeout=1"};
  Fleet fleet_;
};

TEST_P(Failover, WithSparesEveryClientGetsTheWholeAnswer) {
  ServerProcess& cut = fleet_.add("prefill", faulty("cut"));
  const ServerProcess* lost[] = {&fleet_.add("prefill", usual()), &fleet_.add("decode", usual())};
  const ServerProcess* spares[] = {&fleet_.add("prefill", usual()), &fleet_.add("decode", usual())};
  const ServerProcess& router = fleet_.route(patience_);
  const Json answers = ask_all(router, [&](int count) {
    if (count == 30) lost[0]->signal(GetParam());
    if (count == 70) lost[1]->signal(GetParam());
  });
  EXPECT_EQ(difference(expected_, answers), "");
  EXPECT_EQ(cut.wait(), 128 + SIGKILL);
  EXPECT_GT(router.metric("baleen:router_retries_total"), 0);
  for (const ServerProcess* spare : spares) EXPECT_TRUE(falls_idle(*spare));
  if (GetParam() != SIGSTOP) return;
  for (const ServerProcess* frozen : lost) frozen->signal(SIGCONT);
  for (const ServerProcess* frozen : lost) EXPECT_TRUE(falls_idle(*frozen));
}

TEST_P(Failover, StreamsGoOnFromTheirLastToken) {
  // A signal may find its server between streams. Such a round must be right too, but does not count.
  constexpr int kMostRounds = 8;
  for (const char* role : {"decode", "worker"}) {
    bool resumed = false;
    for (int round = 0; round < kMostRounds && !resumed; ++round) {
      Fleet fleet;
      if (role == std::string_view("decode")) fleet.add("prefill", usual());
      const ServerProcess* lost[] = {&fleet.add(role, usual()), &fleet.add(role, usual())};
      fleet.add(role, usual());
      const ServerProcess& router = fleet.route(patience_);
      const Json answers = ask_all(router, [&](int count) {
        if (count == 40 || count == 80) lost[count / 80]->signal(GetParam());
      });
      ASSERT_EQ(difference(expected_, answers), "") << role;
      resumed = router.metric("baleen:router_resumed_total") > 0;
    }
    EXPECT_TRUE(resumed) << role;
  }
}

TEST_P(Failover, WithoutASpareTheRestGetAClearError) {
  for (const char* role : {"prefill", "decode"}) {
    Fleet fleet;
    const ServerProcess* servers[] = {&fleet.add("prefill", usual()), &fleet.add("decode", usual())};
    const bool decode = role == std::string_view("decode");
    const ServerProcess& router = fleet.route(patience_);
    const Json answers = ask_all(router, [&](int count) {
      if (count == 30) servers[decode]->signal(GetParam());
    });
    int errors = 0;
    for (int i = 0; i < kRequests; ++i) {
      if (!answers[i].contains("error")) {
        EXPECT_EQ(difference(expected_[i], answers[i]), "") << i;
      } else {
        ++errors;
        EXPECT_THAT(answers[i]["error"].get<std::string>(), HasSubstr(servers[decode]->url()));
      }
    }
    EXPECT_GT(errors, 0);
    EXPECT_EQ(router.get("/health").status, 503);
    EXPECT_TRUE(falls_idle(*servers[!decode]));
  }
}

INSTANTIATE_TEST_SUITE_P(, Failover, testing::Values(SIGKILL, SIGSTOP),
                         [](const auto& test) { return test.param == SIGKILL ? "killed" : "frozen"; });

// The bias makes "a" and "b" common, and the bytes of an "é", so that cuts fall within stops and characters.
TEST(Resuming, AfterAnyTokenGivesTheVeryEventsThatWouldHaveFollowed) {
  const ServerProcess server;
  const Json sampling = R"({"stop": ["abba"], "frequency_penalty": 0.1, "ignore_eos": true,
                            "logit_bias": {"97": 12, "98": 12, "195": 11, "169": 11}})"_json;
  const std::pair<const char*, Json> requests[] = {
      {"/v1/completions", {{"prompt", "q"}, {"echo", true}, {"logprobs", 1}, {"max_tokens", 30}}},
      {"/v1/chat/completions", {{"messages", {{{"role", "user"}, {"content", "q"}}}}, {"max_tokens", 30}}},
      {"/generate", {{"text", "q"}, {"sampling_params", sampling}}},
      {"/generate",
       {{"text", "q"}, {"sampling_params", sampling}, {"return_logprob", true}, {"logprob_start_len", 0}}},
  };
  for (auto [path, body] : requests) {
    body.update(sampling);
    body.update({{"stream", true}, {"return_token_ids", true}});
    const auto events_of = [&] {
      std::vector<Json> events =
          server.post(path, body.dump(), "x-request-id: r\r\nx-baleen-seed: 2\r\nx-baleen-created: 1\r\n")
              .events();
      for (Json& event : events) {
        if (event.contains("meta_info")) event["meta_info"].erase("e2e_latency");
      }
      return events;
    };
    // Those of /generate each hold the whole answer so far, and some may be skipped.
    const std::vector<Json> all = events_of();
    const bool cumulative = all.back().contains("output_ids");
    Json ids = all.back().value("output_ids", Json::array());
    for (size_t i = 0; !cumulative && i < all.size(); ++i)
      ids.push_back(all[i]["choices"][0]["token_ids"][0]);
    ASSERT_GT(ids.size(), 5) << path;
    for (ptrdiff_t sent = 1; sent < std::ssize(ids); ++sent) {
      body["resume"] = {{{"token_ids", std::vector<int>(ids.begin(), ids.begin() + sent)}}};
      const std::vector<Json> rest = events_of();
      ASSERT_EQ(cumulative ? difference(all.back(), rest.back())
                           : difference(std::vector(all.begin() + sent, all.end()), rest),
                "")
          << path << " after " << sent;
    }
  }
}

TEST(DamagedKv, IsFetchedAgainAndNeverDecodedFrom) {
  Fleet fleet;
  const ServerProcess& prefill = fleet.add("prefill", faulty("damage"));
  const ServerProcess& decode = fleet.add("decode", usual());
  const ServerProcess& router = fleet.route();
  const std::string body = Json({{"prompt", std::vector(1000, 5)}, {"seed", 1}, {"logprobs", 1}}).dump();
  const Json routed = choices_of(router.post(kCompletions, body));
  EXPECT_EQ(routed, choices_of(prefill.post(kCompletions, body)));
  EXPECT_EQ(decode.metric("baleen:hand_off_failed_total"), 1);
  EXPECT_THAT(router.log(), HasSubstr("was damaged on its way"));
}

}  // namespace
}  // namespace baleen
