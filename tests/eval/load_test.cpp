// What `bench serve` sends and counts. scripts/check_load_test.py checks its times.

#include <fmt/format.h>

#include <set>

#include "eval/load.h"
#include "eval/mock_server.h"

namespace baleen {
namespace {

using testing::HasSubstr;

http::Response stream_of(const Json& request, bool whole = true) {
  const int tokens = request["max_tokens"];
  std::string events = ": a comment\r\n\r\n";
  const auto add = [&](const Json& event) { events += fmt::format("data: {}\r\n\r\n", event.dump()); };
  const bool chats = request.contains("messages");
  if (chats) add({{"choices", {{{"delta", {{"role", "assistant"}, {"content", ""}}}}}}});
  for (int i = 0; i < tokens; i += 2)
    add({{"choices", {chats ? Json{{"delta", {{"content", "ab"}}}} : Json{{"text", "ab"}}}}});
  if (!whole) return {.body = events};
  add({{"choices", {{{"finish_reason", "length"}}}}});
  add({{"choices", Json::array()}, {"usage", {{"prompt_tokens", 7}, {"completion_tokens", tokens}}}});
  return {.body = events + "data: [DONE]\r\n\r\n"};
}

http::Response stream(const Json& request) { return stream_of(request); }

TEST(Spread, InterpolatesBetweenRanks) {
  const eval::Spread spread = eval::Spread::of({110, 1, 3, 10});
  EXPECT_DOUBLE_EQ(spread.mean, 31);
  EXPECT_DOUBLE_EQ(spread.median, 6.5);
  EXPECT_NEAR(spread.p99, 107, 1e-9);
}

TEST(BenchServe, CountsFailuresApart) {
  for (const std::string route : {"", " --chat"}) {
    int asked = 0;
    const MockServer server(
        [&](const Json& request) { return ++asked % 5 == 0 ? overload() : stream_of(request, asked != 2); });
    const Outcome outcome = server.ask("bench serve --json --num-prompts 10 --output-len 8" + route);
    const Json result = Json::parse(outcome.out)["results"][0];
    EXPECT_EQ(result["completed"], 7);
    EXPECT_EQ(result["failed"], 3);
    EXPECT_EQ(result["failures"]["the stream ended before its answer did"], 1);
    EXPECT_EQ(result["input_tokens"], 7 * 7);
    EXPECT_EQ(result["output_tokens"], 7 * 8);
    EXPECT_EQ(result["ttft_ms"]["count"], 7);
    EXPECT_EQ(result["itl_ms"]["count"], 7 * 3);
  }
  EXPECT_EQ(MockServer([](const Json&) { return overload(); }).ask("bench serve --num-prompts 2").status, 3);
}

TEST(BenchServe, SweepsWithPromptsThatNeverRepeat) {
  const MockServer server(stream);
  const Outcome outcome = server.ask(
      "bench serve --json --num-prompts 5 --input-len 20,30 --max-concurrency 1,4 --random-vocab 100");
  EXPECT_EQ(Json::parse(outcome.out)["results"].size(), 4);
  const std::vector<Json> requests = server.requests();
  EXPECT_EQ(std::set(requests.begin(), requests.end()).size(), 1 + 4 * 5);
  EXPECT_EQ(requests.back()["prompt"].size(), 30);
}

TEST(BenchServe, SendsNoFasterThanItsRate) {
  const Outcome outcome =
      MockServer(stream).ask("bench serve --json --num-prompts 50 --request-rate 100 --seed 1");
  EXPECT_LT(Json::parse(outcome.out)["results"][0]["requests_per_second"], 150);
}

TEST(BenchServe, SetsTwoSavedRunsSideBySide) {
  const Files files;
  const std::string before = files.path("before.json");
  ASSERT_EQ(MockServer(stream)
                .ask(fmt::format("bench serve --prompts {} --save {}", files.write("prompts", "one\ntwo\n"),
                                 before))
                .status,
            0);
  Json after = Json::parse(files.read("before.json"));
  EXPECT_EQ(after["results"][0]["completed"], 2);
  Json& speed = after["results"][0]["output_tokens_per_second"];
  speed = 1.5 * speed.get<double>();
  const Outcome outcome =
      run(fmt::format("bench serve --show {} --baseline {} --plot {}",
                      files.write("after.json", after.dump()), before, files.path("plot.svg")));
  EXPECT_THAT(outcome.out, testing::ContainsRegex("Output tokens a second.*\\+50.0%"));
  EXPECT_THAT(files.read("plot.svg"), HasSubstr("<circle"));
  after["results"][0].erase("ttft_ms");
  expect_failure("bench serve --show " + files.write("after.json", after.dump()), 1, "after.json is damaged");
}

}  // namespace
}  // namespace baleen
