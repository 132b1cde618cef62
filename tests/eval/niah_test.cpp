#include <fmt/ranges.h>

#include <set>

#include "eval/haystack.h"
#include "eval/mock_server.h"

namespace baleen {
namespace {

using eval::Haystack;
using testing::HasSubstr;
using testing::Not;

std::vector<std::string> animals_in(const Json& request) {
  const std::string text = " " + request["messages"][1]["content"].get<std::string>();
  std::vector<std::string> found;
  for (const std::string& name : eval::needle_pool()) {
    if (text.find(" " + name + " ") != std::string::npos || text.find(" " + name + ".") != std::string::npos)
      found.push_back(name);
  }
  return found;
}

http::Response saying(std::span<const std::string> names, const char* field = "content") {
  return answer_of({{"message", {{field, fmt::format("{}", fmt::join(names, ", "))}}}});
}

http::Response recall_all(const Json& request) { return saying(animals_in(request)); }

bool is_long(const Json& request) {
  return request["messages"][1]["content"].get<std::string>().size() > 5000;
}

TEST(Haystack, HasTenNeedlesOfItsSeedAcrossItsLength) {
  EXPECT_GE(eval::needle_pool().size(), 100);
  std::set<std::string_view> drawn;
  for (int seed = 0; seed < 100; ++seed) {
    const Haystack haystack(10 + 7 * seed, seed);
    EXPECT_EQ(std::ranges::count(haystack.user.substr(0, haystack.user.find('.')), ' '), 9 + 7 * seed);
    EXPECT_EQ(animals_in({{"messages", {nullptr, {{"content", haystack.user}}}}}).size(), 10);
    EXPECT_EQ(haystack.needles, Haystack(2000, seed).needles);
    drawn.insert(haystack.needles.begin(), haystack.needles.end());
  }
  EXPECT_GE(drawn.size(), 100);
}

TEST(Recall, CountsWholeNamesAndTakesOffInventedOnes) {
  constexpr std::array<std::string_view, 10> kNeedles = {"crow", "deer", "eel", "elk",  "emu",
                                                         "fox",  "lion", "owl", "toad", "wolf"};
  const auto score = [&](std::string_view answer) { return eval::Recall::of(kNeedles, answer).score(); };
  EXPECT_EQ(score("1. **Crow**\n2. FOXES, owls; owl"), 3);
  EXPECT_EQ(score("crowd, steel, million, bowl"), 0);
  EXPECT_EQ(score("crow, elk, emu, reindeer"), 2);
  EXPECT_EQ(score("crow, zebra, tiger"), 0);
}

TEST(Niah, WaitsWarmsUpAndPasses) {
  MockServer server(recall_all);
  server.checks_until_ready = 2;
  const Outcome outcome =
      run(fmt::format("eval niah --base-url {}/v1/ --json --concurrency 4", server.url()));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("Waiting"));
  const Json lengths = Json::parse(outcome.out)["lengths"];
  EXPECT_EQ(lengths[3]["words"], 35000);
  for (const Json& length : lengths) EXPECT_EQ(length["mean"], 10);
  const std::vector<Json> requests = server.requests();
  ASSERT_EQ(requests.size(), 4 + 12);
  EXPECT_EQ(requests.front()["max_tokens"], 8);
  EXPECT_EQ(requests.back()["max_tokens"], 2048);
  EXPECT_EQ(requests.back()["model"], "<mock>");
}

TEST(Niah, NeitherTheWholePoolNorTenFixedNamesPass) {
  const Haystack first(100, 0);
  for (const auto& names : {std::vector(eval::needle_pool().begin(), eval::needle_pool().end()),
                            std::vector<std::string>(first.needles.begin(), first.needles.end())}) {
    const Outcome outcome =
        MockServer([&](const Json&) { return saying(names); }).ask("eval niah --words 100");
    EXPECT_EQ(outcome.status, 4);
    EXPECT_THAT(outcome.out, HasSubstr("FAIL: the mean at 100 words"));
  }
}

TEST(Niah, OneZeroFailsWhateverTheMean) {
  int asked = 0;
  const MockServer server([&](const Json& request) {
    return ++asked == 2 ? saying({}) : saying(animals_in(request), "reasoning");
  });
  const Outcome outcome = server.ask("eval niah --words 100 --no-warmup --min-score 5");
  EXPECT_EQ(outcome.status, 4);
  EXPECT_THAT(outcome.err, HasSubstr("seed 1 scored zero"));
}

TEST(Niah, TellsTimeoutsAndErrorsFromWrongAnswers) {
  int asked = 0;
  const MockServer server([&](const Json& request) {
    if (is_long(request)) return http::Response{0};
    return ++asked == 1 ? overload() : recall_all(request);
  });
  const Outcome outcome =
      server.ask("eval niah --words 100,2000 --no-warmup --timeout 3 --concurrency 6 --json");
  EXPECT_EQ(outcome.status, 3);
  const Json lengths = Json::parse(outcome.out)["lengths"];
  EXPECT_EQ(lengths[0]["mean"], 10);
  EXPECT_THAT(lengths[0].dump(), HasSubstr("too busy"));
  EXPECT_EQ(lengths[1]["mean"], nullptr);
  EXPECT_EQ(lengths[1]["trials"][2]["outcome"], "timeout");
}

TEST(Niah, TakesTheVariablesUnlessAFlagIsGiven) {
  const MockServer server(recall_all);
  const std::string variables = fmt::format(
      "NIAH_URL={}/v1/chat/completions NIAH_WORDS='50, 60' NIAH_SEEDS=4 NIAH_WARMUP=0 NIAH_MAXTOK=9 "
      "NIAH_MODEL=m",
      server.url());
  ASSERT_EQ(run("eval niah --max-tokens 77", "", variables).status, 0);
  ASSERT_EQ(server.requests().size(), 2);
  EXPECT_EQ(server.requests()[1]["messages"][1]["content"], Haystack(60, 4).user);
  EXPECT_EQ(server.requests()[1]["max_tokens"], 77);
  EXPECT_EQ(server.requests()[1]["model"], "m");
  EXPECT_THAT(run("eval niah", "", "NIAH_WORDS=many").err, HasSubstr("NIAH_WORDS"));
}

TEST(Niah, ComparesWithABaselineAndDrawsAHeatMap) {
  const Files files;
  const std::string saved = files.path("run.json");
  ASSERT_EQ(MockServer(recall_all).ask("eval niah --words 100 --save " + saved).status, 0);
  const MockServer worse([](const Json& request) {
    const std::vector<std::string> all = animals_in(request);
    return saying(std::span(all).first(9));
  });
  const std::string command = "eval niah --words 100 --baseline " + saved;
  EXPECT_THAT(worse.ask(command + " --heatmap " + files.path("map.svg")).out,
              HasSubstr("baseline 10.0, -1.0; 0 of 3 answers the same"));
  EXPECT_THAT(files.read("map.svg"), AllOf(HasSubstr("3 of 3"), HasSubstr("mock"), Not(HasSubstr("<mock>"))));

  expect_failure(command + " --save " + saved, 1, "would be written over");
  expect_failure("eval niah --save " + files.path("absent/run.json"), 1, "cannot write");
  files.write("run.json", merged(files.read("run.json"), R"({"version": 2})"));
  expect_failure(command, 1, "has version 2");
}

}  // namespace
}  // namespace baleen
