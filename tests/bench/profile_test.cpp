#include "profile/profile.h"

#include <gmock/gmock.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "checkpoint/checkpoints.h"
#include "core/error.h"
#include "ops/step_listener.h"
#include "support/backends.h"
#include "support/random.h"
#include "support/workbench.h"

namespace baleen::test {
namespace {

using Json = nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Timeline : public BackendTest {
 protected:
  // Each step has a stamp for its start, its two operations and its results. Every other one replays a graph,
  // if the device has them.
  static void run_steps(Profile& profile, int rank, int steps) {
    const std::unique_ptr<Backend> backend = profile.watch(make_backend(GetParam()), rank);
    const auto weight = backend->pack_matrix(random_weight({DType::kBf16, 64, 128}, 1));
    Workbench bench(*backend);
    const Operand input = bench.input_operand(random_activations(3, 128, 2), false);
    const Matrix out = bench.output(3, 64, DType::kF32);
    const float* bias = bench.array(std::vector(64, 1.0F));
    const Scratch scratch = bench.scratch(backend->linear_scratch_bytes(weight->shape, 3));
    Stream& stream = bench.stream();
    const auto enqueue = [&] {
      stream.linear({input, weight.get(), out, scratch});
      stream.add_bias({out, bias});
    };
    enqueue();  // outside any step
    const std::unique_ptr<Graph> graph = backend->traits().graphs ? stream.capture(enqueue) : nullptr;
    auto& listener = dynamic_cast<StepListener&>(stream);
    for (int step = 0; step < steps; ++step) {
      listener.begin_step("trial");
      if (graph && step % 2 == 1) {
        stream.replay(*graph);
      } else {
        enqueue();
      }
      listener.end_step();
    }
    bench.finish();
  }

  Json spans_of(const Profile& profile, int rank) const {
    profile.write();
    const Json file = Json::parse(std::ifstream(path_));
    EXPECT_EQ(file["version"], 1);
    Json spans = Json::array();
    for (const Json& event : file["traceEvents"]) {
      if (event["ph"] == "X" && event["pid"] == rank) spans.push_back(event);
    }
    return spans;
  }

  TemporaryFolder folder_;
  std::filesystem::path path_ = folder_.path() / "trace.json";
};

TEST_P(Timeline, FillsEachStepWithItsOperationsInOrder) {
  Profile profile(path_);
  run_steps(profile, 5, 1);
  run_steps(profile, 2, 4);
  EXPECT_EQ(spans_of(profile, 5).size(), 4U);
  const Json spans = spans_of(profile, 2);
  ASSERT_EQ(spans.size(), 16U);
  constexpr double kRounding = 0.002;
  double end = 0;
  for (size_t first = 0; first < spans.size(); first += 4) {
    const Json& step = spans[first];
    EXPECT_EQ(step["name"], "trial");
    EXPECT_GE(step["ts"], end - kRounding);
    EXPECT_GT(step["dur"], 0);
    end = step["ts"];
    for (size_t i = first; const char* name : {"linear", "add_bias", "results"}) {
      const Json& span = spans[++i];
      EXPECT_EQ(span["name"], name);
      EXPECT_NEAR(span["ts"], end, kRounding);
      EXPECT_GE(span["dur"], 0);
      end = span["ts"].get<double>() + span["dur"].get<double>();
    }
    EXPECT_NEAR(end, step["ts"].get<double>() + step["dur"].get<double>(), kRounding);
  }
  EXPECT_THAT(profile.summary(), ElementsAre(testing::StartsWith("trial, 4 at ")));
}

TEST_P(Timeline, KeepsWholeStepsUntilItIsFullAndSaysSo) {
  Profile profile(path_, 11);
  run_steps(profile, 0, 7);
  EXPECT_EQ(spans_of(profile, 0).size(), 8U);
  EXPECT_THAT(profile.summary(),
              ElementsAre(HasSubstr("trial, 2 at "), HasSubstr("the last 5 steps are left out")));
}

BALEEN_ON_TUNED_BACKENDS(Timeline);

TEST(ProfileFile, IsCheckedAtOnceAndReplacedOnlyAtTheEnd) {
  const TemporaryFolder folder;
  EXPECT_THAT([&] { return Profile(folder.path()); }, ThrowsMessage<Error>(HasSubstr("is not a plain file")));
  EXPECT_THAT([&] { return Profile(folder.path() / "absent" / "trace.json"); },
              ThrowsMessage<Error>(HasSubstr("cannot be written: No such file")));

  const std::filesystem::path path = folder.path() / "trace.json";
  write_file(path, "1");
  const Profile profile(path);
  EXPECT_EQ(Json::parse(std::ifstream(path)), 1);
  profile.write();
  EXPECT_EQ(Json::parse(std::ifstream(path))["traceEvents"], Json::array());
  EXPECT_THAT(profile.summary(), ElementsAre("no step was run"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace baleen::test
