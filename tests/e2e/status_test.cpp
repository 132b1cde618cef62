// What the dashboard is made of. test_dashboard.py opens it in a browser.

#include <csignal>

#include "core/units.h"
#include "e2e/fleet.h"

namespace baleen {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr std::string_view kKey = "Authorization: Bearer secret\r\n";
constexpr std::string_view kRequest = R"({"prompt": [5, 6, 7], "max_tokens": 4, "ignore_eos": true})";

int64_t sum_of(const Json& items, const char* key = nullptr) {
  int64_t sum = 0;
  for (const Json& item : items) sum += (key != nullptr ? item.at(key) : item).get<int64_t>();
  return sum;
}

TEST(Status, CountsTokensAndPicksAndNeedsTheKey) {
  const ServerProcess server(Words{"-dp=2", "-ep", "--api-key=secret"});
  EXPECT_EQ(server.get("/status").status, 401);
  const Answer page = server.get("/");
  EXPECT_EQ(page.headers.at("content-type"), "text/html; charset=utf-8");
  EXPECT_THAT(page.headers.at("content-security-policy"), HasSubstr("default-src 'none'"));
  EXPECT_EQ(server.get("/dashboard/watch.js").status, 200);

  ASSERT_EQ(server.post("/v1/completions", kRequest, kKey).status, 200);
  // The last token goes through no layer.
  const int picks = 6 * Json::parse(Launch().config_json())["num_experts_per_tok"].get<int>();
  Json status;
  ASSERT_TRUE(eventually([&] {
    status = server.get("/status", kKey).json();
    return sum_of(status["experts"]["picks"][0]) >= picks;
  }));
  EXPECT_EQ(sum_of(status["experts"]["picks"][0]), picks);
  EXPECT_EQ(sum_of(status["ranks"], "expert_rows"), picks * status["experts"]["picks"].size());
  EXPECT_EQ(sum_of(status["groups"], "prompt_tokens"), 3);
  EXPECT_EQ(sum_of(status["groups"], "generated_tokens"), 4);
  EXPECT_EQ(sum_of(status["groups"], "first_tokens"), 1);
  EXPECT_EQ(status["ranks"][1]["group"], 1);
  EXPECT_EQ(status["failure"], nullptr);
  EXPECT_THAT(server.log(), HasSubstr("in all " + format_bytes(sum_of(status["memory"]["parts"], "bytes"))));
}

TEST(Status, LeavesOutExpertsThatAreNotCounted) {
  const Json status = ServerProcess(Words{"--no-enable-expert-distribution-metrics"}).get("/status").json();
  EXPECT_FALSE(status.contains("experts"));
  EXPECT_EQ(status["ranks"][0]["expert_rows"], nullptr);
}

TEST(Status, ARouterGathersItsServersAndOutlastsAFrozenOne) {
  Fleet fleet;
  const ServerProcess& prefill = fleet.add("prefill");
  fleet.add("decode");
  const ServerProcess& router = fleet.route();
  EXPECT_THAT(router.get("/").body, HasSubstr("<title>baleen</title>"));
  ASSERT_EQ(router.post("/v1/completions", kRequest).status, 200);
  Answer answer;
  const auto answers = [&](int server) { return answer.json()["servers"][server]["status"].is_object(); };
  ASSERT_TRUE(eventually([&] { return answer = router.get("/status"), answers(0) && answers(1); }));
  EXPECT_THAT(answer.body, Not(HasSubstr("127.0.0.1")));
  EXPECT_EQ(answer.json()["servers"][1]["role"], "decode");
  EXPECT_EQ(answer.json()["servers"][1]["status"]["groups"][0]["generated_tokens"], 4);

  prefill.signal(SIGSTOP);
  EXPECT_TRUE(eventually([&] { return answer = router.get("/status"), !answers(0) && answers(1); }));
}

}  // namespace
}  // namespace baleen
