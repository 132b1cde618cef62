// `bench kernels`, `bench rank`, the projection that `plan` makes from its times, and --profile.

#include <nlohmann/json.hpp>
#include <set>

#include "cli/program.h"
#include "text/matchers.h"

namespace baleen {
namespace {

using Json = nlohmann::json;
using testing::HasSubstr;

// It has 3 layers of 128, of which 2 have 32 experts in 8 groups. A token picks 8 from 4 groups.
std::string model() { return fmt::format("'{}'", tiny_model_folder("v3").string()); }

std::string bench_rank(std::string_view flags) {
  return fmt::format(
      "bench rank {} --device cpu --threads 1 --prefill-tokens 40 --prompt-tokens 24 --decode-steps 2 "
      "--repeats 1 {}",
      model(), flags);
}

TEST(BenchKernels, ReportsTheCasesThatWereAskedFor) {
  expect_failure("bench kernels --operations fft", 2, "--operations takes");
  const Json report =
      report_of("bench kernels --device cpu --shapes v3 v4-pro --operations route --rows 3 --repeats 1");
  EXPECT_EQ(report["version"], 1);
  ASSERT_EQ(report["cases"].size(), 2U);
  EXPECT_EQ(report["cases"][0]["shape"], "8 of 256");
  EXPECT_EQ(report["cases"][1]["bytes"], 3 * 384 * 4);
  EXPECT_EQ(report["cases"][1]["right"], true);
}

// Under an even load a rank's experts get as many picks as its own rows make.
TEST(BenchRank, ServesItsShareOfEveryRanksPicks) {
  const Json report = report_of(bench_rank("-dp 8 -ep --batch-sizes 1 30"));
  EXPECT_THAT(report["note"].get<std::string>(), HasSubstr("The network is left out"));
  EXPECT_EQ(report["experts_per_rank"], 4);
  const Json& cases = report["cases"];
  ASSERT_EQ(cases.size(), 3U);
  EXPECT_EQ(cases[0]["phase"], "prefill");
  EXPECT_EQ(cases[0]["requests"], 2);
  EXPECT_NEAR(cases[0]["picks_received"], 40 * 8, 64);
  EXPECT_NEAR(cases[2]["picks_received"], 30 * 8, 56);
  EXPECT_DOUBLE_EQ(cases[2]["tokens_per_second_per_gpu"], 30 / cases[2]["seconds"].get<double>());
}

TEST(BenchRank, TakesDraftsAndRedundantExperts) {
  const Json report =
      report_of(bench_rank("-dp 12 -ep --ep-num-redundant-experts 4 --batch-sizes 3 "
                           "--speculative-config.method=mtp --speculative-config.num_speculative_tokens=1"));
  EXPECT_EQ(report["experts_per_rank"], 3);
  const Json& decode = report["cases"][1];
  EXPECT_EQ(decode["rows"], 6);
  EXPECT_DOUBLE_EQ(decode["tokens_per_second_per_gpu"], 3 / decode["seconds"].get<double>());
}

TEST(BenchRank, RefusesALayoutThatItCannotPlay) {
  for (const char* layout : {"", "-tp 2 -dp 2 -ep", "-dp 2"})
    expect_failure(bench_rank(layout), 2, "as in -dp 32 -ep");
}

class Projection : public testing::Test {
 protected:
  std::string line(const std::string& text, std::string_view flags = "--link-bandwidth 1MB") const {
    return fmt::format("plan {} --rank-times '{}' {}", model(), files_.write("times.json", text), flags);
  }

  // As version 1 wrote it.
  Json times_ = Json::parse(R"({
    "version": 1, "benchmark": "rank", "device": "a GPU", "model_type": "deepseek_v3", "layers": 3, "hidden": 128,
    "ranks": 16, "experts_per_rank": 2, "drafts": 0, "prompt_tokens": 1000, "token_bytes": 100, "reply_bytes": 300,
    "cases": [
      {"phase": "prefill", "requests": 4, "rows": 4000, "seconds": 0.5, "bound_seconds": 0.1, "picks_received": 1},
      {"phase": "decode", "requests": 100, "rows": 100, "seconds": 0.05, "bound_seconds": 0.01, "picks_received": 1},
      {"phase": "decode", "requests": 10, "rows": 10, "seconds": 0.02, "bound_seconds": 0.01, "picks_received": 1}]})");
  Files files_;
};

// A request takes 1/8 s of a prefill GPU and 1/4 s of a decode GPU.
TEST_F(Projection, BalancesThePhasesWithinOneNode) {
  const Json report = report_of(line(times_.dump(), "--link-bandwidth 1MB --gpus-per-node 16"));
  EXPECT_EQ(report["projection"], true);
  EXPECT_EQ(report["link_bytes_per_token_and_layer"], 0);
  EXPECT_EQ(report["decode"]["rows"], 100);
  EXPECT_DOUBLE_EQ(report["prefill_to_decode_gpus"], 0.5);
  EXPECT_EQ(report["gpus"], 24);
  EXPECT_DOUBLE_EQ(report["requests_per_second"], 64);
}

// The other node has half of the 4 kept groups, and a kept group has no pick 495 times in 12,870. All 4 are
// at home once in 70.
TEST_F(Projection, CountsWhatCrossesBetweenTwoNodes) {
  const Json report = report_of(line(times_.dump()));
  const double bytes = report["link_bytes_per_token_and_layer"];
  EXPECT_NEAR(bytes, 300 * 2 * (1 - 495 / 12870.0) + 100 * 69 / 70.0, 15);
  const double link_seconds = bytes * 4000 * 2 / 1e6;
  const Json& prefill = report["prefill"];
  EXPECT_DOUBLE_EQ(prefill["tokens_per_second_per_gpu"], 4000 / (0.5 + link_seconds));
  EXPECT_DOUBLE_EQ(prefill["tokens_per_second_per_gpu_if_link_hidden"], 4000 / link_seconds);
}

TEST_F(Projection, ReadsWhatTheBenchmarkPrintsHoweverItWasSaved) {
  const std::string printed = run(bench_rank("-dp 16 -ep --batch-sizes 2 --json")).out;
  const Outcome clean = run(line(printed));
  EXPECT_THAT(clean.out, HasSubstr("This is a projection, not a measurement")) << clean.err;
  std::string saved = "\xEF\xBB\xBF";
  for (const char c : printed) saved += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_EQ(run(line(saved)).out, clean.out);
}

TEST_F(Projection, RefusesTimesThatItCannotUse) {
  const auto expect_refused = [&](const char* key, const Json& value, const std::string& message) {
    Json changed = times_;
    changed[key] = value;
    expect_failure(line(changed.dump()), 1, message);
  };
  expect_refused("version", 2, "a later baleen wrote it");
  expect_refused("benchmark", "model", "is not what `baleen bench rank --json` prints");
  expect_refused("layers", 61, "with 61 layers of 128, and the model is");
  expect_refused("ranks", 0, "ranks");
  expect_refused("cases", Json::array({times_["cases"][0]}), "has no time for decode");
  expect_refused("cases", Json::array({7}), "times.json");
  expect_failure(line("{"), 1, "times.json");
  expect_failure(line(times_.dump(), ""), 2, "needs --link-bandwidth");
  expect_failure("plan " + model() + " --link-bandwidth 1GB", 2, "needs --rank-times");
}

TEST(Profile, HasEveryRanksStepsOperationsAndExchanges) {
  const Files files;
  const std::string verify =
      "verify " + model() + " --load-format dummy --device cpu --max-total-tokens 4096 -dp 2 -ep --profile ";
  expect_failure(verify + files.path("absent/trace.json"), 1, "cannot be written");
  const Outcome outcome = run(verify + files.path("trace.json"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("Profile: "));
  const Json trace = Json::parse(files.read("trace.json"));
  std::set<std::string> seen;
  for (const Json& event : trace["traceEvents"]) {
    if (event["ph"] == "X" && event["pid"] == 1)
      seen.insert({event["cat"].get<std::string>(), event["name"].get<std::string>()});
  }
  EXPECT_THAT(
      seen, testing::IsSupersetOf({"step", "latent_attention", "experts", "exchange", "dispatch", "settle"}));
}

}  // namespace
}  // namespace baleen
