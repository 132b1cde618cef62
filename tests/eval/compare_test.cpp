#include "eval/mock_server.h"

namespace baleen {
namespace {

using testing::HasSubstr;

MockServer::Script answering(const std::vector<std::string>& tokens, const std::vector<double>& logprobs) {
  return [=](const Json&) {
    return answer_of({{"logprobs", {{"tokens", tokens}, {"token_logprobs", logprobs}}}});
  };
}

TEST(Compare, CountsTokensAndGapsUpToTheParting) {
  const Files files;
  const MockServer own(answering({"a", "b", "c", "d"}, {-1, -2, -3, -4}));
  const MockServer other(answering({"a", "b", "x", "d"}, {-1, -2.25, -9, -9}));
  const std::string prompts =
      " --prompts " + files.write("prompts", "\xEF\xBB\xBFone\r\n\r\n{\"prompt\": \"t\\nwo\"}\r\n");
  ASSERT_EQ(other.ask("eval compare --save " + files.path("run.json") + prompts).status, 0);

  for (const std::string& against : {other.url() + prompts, files.path("run.json")}) {
    const Json report = Json::parse(own.ask("eval compare --json --against " + against).out);
    EXPECT_EQ(report["samples"][0]["prompt"], "one");
    EXPECT_EQ(report["samples"][1]["prompt"], "t\nwo");
    EXPECT_EQ(report["identical_prompts"], 0);
    EXPECT_EQ(report["identical_tokens"], 4);
    EXPECT_EQ(report["tokens"], 8);
    EXPECT_EQ(report["largest_gap"], 0.25);
    EXPECT_EQ(own.ask("eval compare --max-gap 1 --against " + against).status, 4);
    EXPECT_EQ(other.ask("eval compare --max-gap 0 --against " + against).status, 0);
  }
  expect_failure("eval niah --baseline " + files.path("run.json"), 1,
                 "is not a saved run of `baleen eval niah`");
}

TEST(Compare, NeverCallsMissingAnswersIdentical) {
  const MockServer server([](const Json&) { return answer_of({{"text", "a"}}); });
  const Outcome outcome = server.ask("eval compare --against " + server.url());
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.err, HasSubstr("no tokens with log-probabilities"));
}

}  // namespace
}  // namespace baleen
