// The recorder's counts against others that are made without it.

#include <gmock/gmock.h>

#include <numeric>
#include <set>

#include "ops/forwarding_stream.h"
#include "placement/files.h"
#include "ranks/experts.h"
#include "request/complete.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

constexpr int kLayers = 3;  // with experts
constexpr int kExperts = 32;
constexpr int kPicks = 8;

// They end by length, so no step computes a row that is then thrown away.
std::vector<Request> requests_of(int count) {
  Random random(count);
  std::vector<Request> requests;
  for (int i = 0; i < count; ++i) {
    Request& request =
        requests.emplace_back(Request{.sampling = {.seed = random.bits()}, .max_tokens = 3 + i});
    request.prompt.resize(i == 0 ? 150 : 1 + random.below(20));
    for (TokenId& token : request.prompt) token = random.below(512);
  }
  return requests;
}

int64_t total(const Counts& counts) { return std::reduce(counts.cells.begin(), counts.cells.end()); }

// The rows of each step have only the layers with experts.
void add_steps(Counts& sum, const std::vector<uint32_t>& steps) {
  const size_t cells = size_t{kLayers} * sum.width;
  for (size_t i = 0; i < steps.size(); ++i) sum.cells[sum.width + i % cells] += steps[i];
}

class Recorder : public BackendTest {
 protected:
  EngineOptions options(const Layout& layout, RecorderMode mode, int steps = 1000) const {
    EngineOptions chosen = small_steps(layout);
    chosen.prefix_caching = false;
    chosen.dual_batch = true;
    chosen.experts = {
        .file = std::make_shared<ExpertFile>(ExpertFile{"a test", random_placement(model_.config, 8, 1)}),
        .recorder = mode,
        .recorder_steps = steps};
    return chosen;
  }

  // From the picks that a server without a recorder reads back in every step.
  Counts count_from_the_router(const std::vector<Request>& requests) {
    EngineOptions plain = small_steps({});
    plain.prefix_caching = plain.graphs = false;
    Cluster cluster(GetParam(), model_, plain);
    auto counts = Counts::filled(1 + kLayers, kExperts);
    cluster.engine().observe_routing([&](const RoutingReport& report) {
      for (int layer = 0; layer < kLayers; ++layer) {
        for (const ExpertId pick : report.picks[layer]) ++counts[1 + layer][static_cast<size_t>(pick)];
      }
    });
    complete(cluster.engine(), requests);
    return counts;
  }

  static ExpertRecord record(Engine& engine, const std::vector<Request>& requests) {
    engine.experts()->start_recording();
    complete(engine, requests);
    engine.experts()->stop_recording();
    return engine.experts()->dump_record();
  }

  TinyModel model_{"v3_wide", kFewExperts};
  std::vector<Request> requests_ = requests_of(11);
};

TEST_P(Recorder, CountsTheRoutersPicksUnderGraphsAndNoPadding) {
  const Counts expected = count_from_the_router(requests_);
  int64_t rows = 0;
  for (const Request& request : requests_) rows += std::ssize(request.prompt) + request.max_tokens - 1;
  ASSERT_EQ(total(expected), rows * kLayers * kPicks);

  for (const Layout& layout : {Layout{}, Layout{.groups = 2}, Layout{.groups = 4, .nodes = 2}}) {
    Cluster cluster(GetParam(), model_, options(layout, RecorderMode::kStat));
    complete(cluster.engine(), requests_of(2));
    const ExpertRecord recorded = record(cluster.engine(), requests_);
    EXPECT_GT(count_steps(cluster.engine(), [](const StepKind& kind) { return kind.graph; }), 5);
    EXPECT_EQ(recorded.by_expert, expected);
    EXPECT_EQ(total(recorded.by_slot), total(expected));
    ASSERT_EQ(recorded.by_step.size(), recorded.steps * kLayers * kExperts);
    auto sum = Counts::filled(1 + kLayers, kExperts);
    add_steps(sum, recorded.by_step);
    EXPECT_EQ(sum, expected);
  }
}

TEST_P(Recorder, CountsEachRowOfAGroupOnce) {
  Cluster cluster(GetParam(), model_,
                  options({.groups = 2, .group_size = 2, .expert_slices = 2}, RecorderMode::kStatApprox,
                          ExpertOptions::kAllSteps));
  const ExpertRecord recorded = record(cluster.engine(), requests_);
  EXPECT_EQ(total(recorded.by_expert), total(count_from_the_router(requests_)));
  EXPECT_TRUE(recorded.by_step.empty());
  EXPECT_EQ(total(cluster.engine().experts()->stats().rows), 2 * total(recorded.by_expert));
}

TEST_P(Recorder, KeepsTheLatestStepsAndOnlyWhileItRuns) {
  const std::vector<Request> one = {{.prompt = {3, 4, 5}, .sampling = {.temperature = 0}, .max_tokens = 230}};
  const ExpertRecord all =
      record(Cluster(GetParam(), model_, options({.groups = 2}, RecorderMode::kStat)).engine(), one);
  Cluster cluster(GetParam(), model_, options({.groups = 2}, RecorderMode::kStat, 7));
  const ExpertRecord latest = record(cluster.engine(), one);
  EXPECT_EQ(latest.steps, 230);
  EXPECT_EQ(latest.by_expert, all.by_expert);
  EXPECT_EQ(latest.by_step, std::vector(all.by_step.end() - 7 * kLayers * kExperts, all.by_step.end()));

  ExpertService& experts = *cluster.engine().experts();
  const auto steps_of_a_dump = [&] {
    complete(cluster.engine(), {{.prompt = {3}, .max_tokens = 2}});
    const ExpertRecord dumped = experts.dump_record();
    EXPECT_EQ(dumped.by_step.size(), dumped.steps * kLayers * kExperts);
    return dumped.steps;
  };
  EXPECT_EQ(steps_of_a_dump(), 0);
  experts.start_recording();
  EXPECT_EQ(steps_of_a_dump(), 2);
  EXPECT_EQ(steps_of_a_dump(), 2) << "a dump empties the record, and does not stop it";
}

TEST_P(Recorder, GivesEachTokenWithItsPicks) {
  Cluster cluster(GetParam(), model_, options({.groups = 4, .nodes = 2}, RecorderMode::kPerToken));
  ExpertService& experts = *cluster.engine().experts();
  experts.start_recording();
  const std::vector<Update> results = complete(cluster.engine(), requests_);
  const ExpertRecord recorded = experts.dump_record();

  std::multiset<TokenId> expected;
  for (size_t i = 0; i < results.size(); ++i) {
    expected.insert(requests_[i].prompt.begin(), requests_[i].prompt.end());
    for (size_t t = 0; t + 1 < results[i].tokens.size(); ++t) expected.insert(results[i].tokens[t].token);
  }
  std::multiset<TokenId> tokens;
  auto by_expert = Counts::filled(1 + kLayers, kExperts);
  auto by_slot = Counts::filled(1 + kLayers, kExperts + 8);
  ASSERT_EQ(recorded.passes.size(), 4U);
  for (const std::vector<PassRecord>& passes : recorded.passes) {
    EXPECT_EQ(std::ssize(passes), recorded.steps);
    for (const PassRecord& pass : passes) {
      tokens.insert(pass.tokens.begin(), pass.tokens.end());
      add_steps(by_slot, pass.by_slot);
      ASSERT_EQ(pass.picks.size(), pass.tokens.size() * kLayers * kPicks);
      for (size_t i = 0; i < pass.picks.size(); ++i)
        ++by_expert[static_cast<int>(1 + i / (pass.tokens.size() * kPicks))]
                   [static_cast<size_t>(pass.picks[i])];
    }
  }
  EXPECT_EQ(tokens, expected);
  EXPECT_EQ(by_expert, count_from_the_router(requests_));
  EXPECT_EQ(by_slot, recorded.by_slot);
}

BALEEN_ON_TUNED_BACKENDS(Recorder);

// Counts the picks that its rank's experts are given, where the host can read them.
class ServingStream final : public ForwardingStream {
 public:
  ServingStream(std::unique_ptr<Stream> inner, std::span<int64_t> served)
      : ForwardingStream(std::move(inner)), served_(served) {}

  void experts(const ExpertsArgs& args) override {
    for (const ExpertId slot : std::span(args.picks, *args.list.count)) {
      if (slot != ExpertId::kNone) ++served_[static_cast<size_t>(slot)];
    }
    inner_->experts(args);
  }

 private:
  std::span<int64_t> served_;
};

using HostRecorder = Recorder;
TEST_P(HostRecorder, CountsForEachSlotWhatItsHolderServes) {
  for (const ReplicaChoice choice : {ReplicaChoice::kDynamic, ReplicaChoice::kStatic}) {
    auto served = Counts::filled(4, 10);  // by rank, over the layers
    EngineOptions chosen = options({.groups = 4, .nodes = 2}, RecorderMode::kPerPass);
    chosen.experts.choice = choice;
    Cluster cluster(GetParam(), model_, chosen, {.graphs = false, .wrap_stream = [&](int rank, auto stream) {
                                                   return std::make_unique<ServingStream>(std::move(stream),
                                                                                          served[rank]);
                                                 }});
    const ExpertRecord recorded = record(cluster.engine(), requests_);
    auto counted = Counts::filled(4, 10);
    for (size_t i = 0; i < recorded.by_slot.cells.size(); ++i)
      counted.cells[i % 40] += recorded.by_slot.cells[i];
    EXPECT_EQ(counted, served);
  }
}
BALEEN_ON_BACKENDS(HostRecorder, std::vector<std::string>{"cpu"});

}  // namespace
}  // namespace baleen::test
