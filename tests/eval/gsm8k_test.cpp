#include <fmt/format.h>

#include "eval/gsm8k.h"
#include "eval/mock_server.h"

namespace baleen {
namespace {

using testing::HasSubstr;

Json problem(int number) {
  return {{"question", fmt::format("Twice {}?", number)},
          {"answer", fmt::format("Add them.\n#### {}", 2 * number)}};
}

std::string problems(int first, int count, std::string_view ending = "\n") {
  std::string text;
  for (int number = first; number < first + count; ++number)
    text.append(problem(number).dump()).append(ending);
  return text;
}

// Right in form for 1, right only in substance for 2 and 3, and otherwise wrong.
http::Response solve(const Json& request) {
  const std::string prompt = request["prompt"];
  const int number = std::stoi(prompt.substr(prompt.rfind("Twice") + 5));
  return answer_of({{"text", number == 1 ? "#### 2\n\nQuestion: 9"
                                         : fmt::format("It is ${}.", number < 4 ? 2 * number : 0)}});
}

TEST(Gsm8kAnswers, AreFoundAsLmEvalFindsThem) {
  EXPECT_EQ(eval::strict_answer("#### x #### -1,200.5 and #### 7"), "-1,200.5");
  EXPECT_EQ(eval::strict_answer("####7"), std::nullopt);
  EXPECT_EQ(eval::flexible_answer("3 cost $1,200."), "$1,200.");
  EXPECT_EQ(eval::flexible_answer("So 5-3"), "-3");
  EXPECT_EQ(eval::flexible_answer("7, I think..."), "...");
  EXPECT_EQ(eval::flexible_answer("None."), std::nullopt);
  EXPECT_EQ(eval::bare_answer("So.\n#### $1,200."), "1200");
}

TEST(Gsm8k, GivesBothMatchesWithTheirErrors) {
  const Files files;
  files.write("data/test.jsonl", problems(1, 6));
  files.write("data/train.jsonl", problems(50, 3));
  const MockServer server(solve);
  const std::string command =
      "eval gsm8k --num-fewshot 1 --limit 4 --concurrency 1 --data " + files.path("data");
  const Json report = Json::parse(server.ask(command + " --json").out);
  EXPECT_EQ(report["strict"], Json({{"right", 1}, {"accuracy", 0.25}, {"standard_error", 0.25}}));
  EXPECT_EQ(report["flexible"]["accuracy"], 0.75);
  EXPECT_EQ(server.requests()[0]["prompt"],
            "Question: Twice 50?\nAnswer: Add them.\n#### 100\n\nQuestion: Twice 1?\nAnswer:");
  EXPECT_EQ(server.ask(command + " --min-accuracy 0.8").status, 4);

  const Outcome failed = MockServer([](const Json&) { return overload(); }).ask(command);
  EXPECT_EQ(failed.status, 3);
  EXPECT_THAT(failed.err, HasSubstr("too busy"));
}

TEST(Gsm8k, ReadsFilesAsPeopleSaveThemAndNamesABadLine) {
  const Files files;
  const MockServer server(solve);
  const auto report = [&](const std::string& text) {
    return server.ask("eval gsm8k --json --num-fewshot 1 --data " + files.write("test.jsonl", text));
  };
  const Outcome clean = report(problems(1, 4));
  EXPECT_EQ(Json::parse(clean.out)["problems"], 3);
  EXPECT_EQ(report("\xEF\xBB\xBF" + problems(1, 4, "\r\n \r\n")).out, clean.out);
  EXPECT_EQ(report("\n" + problems(1, 3, "\r") + problems(4, 1, "")).out, clean.out);
  EXPECT_THAT(report(problems(1, 2, "\r\n\r\n") + "{\"question\": 1").err,
              HasSubstr("test.jsonl, line 5: it is not a JSON object"));
  EXPECT_THAT(report(R"({"question": "Why?", "answer": "7"})").err, HasSubstr("line 1: its answer has no"));
  EXPECT_THAT(report(std::string(100'000, '[')).err, HasSubstr("line 1"));
}

TEST(Gsm8k, FetchesTheHubsRowsOnce) {
  const Files home;
  const MockServer viewer([](const Json&) {
    return http::Response{
        .body = Json{{"num_rows_total", 4}, {"rows", {{{"row", problem(1)}}, {{"row", problem(2)}}}}}.dump()};
  });
  for (int round = 0; round < 2; ++round) {
    const Outcome outcome =
        MockServer(solve).ask("eval gsm8k --json --num-fewshot 2 --dataset-server " + viewer.url(),
                              "HF_HUB_OFFLINE=0 HF_HUB_CACHE=" + home.path("hub"));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(Json::parse(outcome.out)["problems"], 4);
    EXPECT_EQ(viewer.requests().size(), 4);
  }
}

}  // namespace
}  // namespace baleen
