// The flags about experts, the files that they name, and `baleen bench rebalance`.

#include <nlohmann/json.hpp>
#include <sstream>

#include "checkpoint/checkpoints.h"
#include "cli/commands.h"
#include "cli/program.h"
#include "text/matchers.h"

namespace baleen {
namespace {

using Json = nlohmann::json;
using Strings = std::vector<std::string>;
using testing::ElementsAre;
using testing::HasSubstr;

// The line is cut at spaces.
Settings serve(const std::string& line, const Strings& environment = {}) {
  std::istringstream stream(line);
  return parse_settings(all_commands().front(), Strings{std::istream_iterator<std::string>(stream), {}},
                        environment);
}

TEST(ExpertFlags, TakeAnSglangLine) {
  const Settings s = serve(
      "--tp 4 --ep 4 --enable-eplb --eplb-rebalance-num-iterations 50 --eplb-rebalance-layers-per-chunk 2 "
      "--eplb-min-rebalancing-utilization-threshold 0.9 --eplb-algorithm deepseek --ep-num-redundant-experts "
      "8 "
      "--init-expert-location trivial --ep-dispatch-algorithm static --expert-distribution-recorder-mode "
      "per_pass --expert-distribution-recorder-buffer-size -1",
      {"SGLANG_EXPERT_DISTRIBUTION_RECORDER_DIR=/dumps"});
  const ExpertOptions& experts = s.model.engine.experts;
  const RebalanceOptions rebalancing = experts.rebalancing.value();
  EXPECT_EQ(rebalancing.interval_steps, 50);
  EXPECT_FALSE(rebalancing.window_steps);
  EXPECT_EQ(rebalancing.layers_per_chunk, 2);
  EXPECT_EQ(rebalancing.balanced_enough, 0.9);
  EXPECT_FALSE(experts.keep_groups_on_nodes);
  EXPECT_EQ(experts.redundant, 8);
  EXPECT_EQ(experts.first, FirstPlacement::kTrivial);
  EXPECT_EQ(experts.choice, ReplicaChoice::kStatic);
  EXPECT_EQ(experts.recorder, RecorderMode::kPerPass);
  EXPECT_EQ(experts.recorder_steps, ExpertOptions::kAllSteps);
  EXPECT_EQ(s.dump_folder, "/dumps");
  EXPECT_THAT(s.notes, testing::IsEmpty());
}

TEST(ExpertFlags, TakeAVllmLine) {
  const std::string line =
      R"(-dp 4 -ep --enable-eplb --eplb-config {"num_redundant_experts":4,"use_async":true} )"
      "--expert-placement-strategy round_robin";
  const Settings s = serve(line);
  const ExpertOptions& experts = s.model.engine.experts;
  EXPECT_EQ(experts.redundant, 4);
  EXPECT_EQ(experts.first, FirstPlacement::kRoundRobin);
  EXPECT_EQ(experts.rebalancing.value().interval_steps, 3000);
  EXPECT_EQ(experts.rebalancing.value().window_steps, 1000);
  EXPECT_THAT(s.notes, ElementsAre(HasSubstr("--eplb-config.use_async has no effect")));

  const RebalanceOptions dotted = serve(line + " --eplb-config.window_size 10 --eplb-config.step_interval=20")
                                      .model.engine.experts.rebalancing.value();
  EXPECT_EQ(dotted.window_steps, 10);
  EXPECT_EQ(dotted.interval_steps, 20);
}

TEST(ExpertFlags, SayWhenTheyHaveNoEffect) {
  const Settings sliced = serve("-tp 2 --enable-eplb --init-expert-location absent.pt");
  EXPECT_THAT(sliced.notes, ElementsAre(HasSubstr("--init-expert-location has no effect"),
                                        HasSubstr("--enable-eplb has no effect")));
  const Settings fixed = serve("-dp 2 -ep --ep-dispatch-algorithm lp --eplb-config.step_interval 5");
  EXPECT_THAT(fixed.notes, ElementsAre(HasSubstr("even shares"), HasSubstr("only with --enable-eplb")));
  EXPECT_FALSE(fixed.model.engine.experts.rebalancing);
}

TEST(ExpertFlags, MistakesAreExplained) {
  for (const auto& [line, message] : std::initializer_list<std::pair<std::string, const char*>>{
           {"--ep-num-redundant-experts 2 --eplb-config.num_redundant_experts 4", "disagrees"},
           {"--ep-num-redundant-experts -2", "0 or more"},
           {"--eplb-config.window_size 0", "--eplb-config.window_size must be"},
           {"--eplb-min-rebalancing-utilization-threshold 90", "from 0 to 1"},
           {"--eplb-algorithm best", "one of auto"},
           {"--expert-placement-strategy random", "one of linear, round_robin"},
           {"--expert-distribution-recorder-mode all", "one of stat"},
           {"--init-expert-location absent.pt", "--init-expert-location: cannot read absent.pt"}}) {
    EXPECT_THAT([&] { serve("-dp 2 -ep --enable-eplb " + line); }, FailsWith<UsageError>(message));
  }
}

// The model has a dense layer, two with 32 experts, and a draft layer.
class ExpertFiles : public testing::Test {
 protected:
  static Json rows(int layers, int slots) {
    std::vector<int> row(slots);
    for (int slot = 0; slot < slots; ++slot) row[slot] = (slot + 5) % 32;
    return std::vector(layers, row);
  }
  static std::string placement(const Json& rows) { return Json{{"physical_to_logical_map", rows}}.dump(1); }
  static std::string counts(const Json& rows) { return Json{{"logical_count", rows}}.dump(1); }

  std::string with_file(std::string_view text) {
    const std::filesystem::path path = folder_.path() / "experts.json";
    write_file(path, text);
    return fmt::format(" --init-expert-location '{}' ", path.string());
  }

  const std::string model_ =
      fmt::format(" '{}' --load-format dummy ", std::filesystem::absolute(tiny_model_folder("v3")).string());
  const std::string on_cpu_ = model_ + "--device cpu --threads 1 --max-total-tokens 4096 -dp 2 -ep ";
  const TemporaryFolder folder_;
};

TEST_F(ExpertFiles, FaultsAreNamedByServeAndPlan) {
  const auto changed = [](const Json& cell) {
    Json all = rows(3, 32);
    all[2][7] = cell;
    return all;
  };
  Json ragged = rows(3, 32);
  ragged[1].erase(0);
  for (const auto& [text, status, message] : std::initializer_list<std::tuple<std::string, int, const char*>>{
           {placement(changed(32)), 1, "layer 2, slot 7 has expert 32"},
           {placement(changed(0)), 1, "layer 2 has no slot for expert 12, while slots 7 and 27"},
           {placement(ragged), 2, "layer 1"},
           {placement(rows(2, 32)), 1, "has 2 rows"},
           {placement(rows(5, 32)), 1, "has 5 rows"},
           {placement(rows(3, 33)), 1, "--ep-num-redundant-experts 0 or 2"},
           {counts(changed(-1)), 2, "layer 2, expert 7"},
           {counts(changed("many")), 2, "layer 2, expert 7"},
           {counts(rows(3, 16)), 1, "counts for 16 experts"}}) {
    for (const std::string command : {"serve --port 0 --skip-tokenizer-init", "plan"})
      expect_failure(command + on_cpu_ + with_file(text), status, message);
  }
}

TEST_F(ExpertFiles, OrdinaryVariantsReadAlike) {
  const auto planned = [&](const std::string& flag) {
    const Outcome outcome = run("plan" + on_cpu_ + flag);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  };
  std::string windows = "\uFEFF";
  for (const char c : placement(rows(3, 36))) windows += c == '\n' ? "\r\n" : std::string(1, c);
  for (const std::string& text : {placement(rows(3, 36)), placement(rows(4, 36)), windows})
    EXPECT_THAT(planned(with_file(text)), HasSubstr("experts.json; 4 redundant"));
  EXPECT_THAT(planned("--init-expert-location '" + placement(rows(3, 36)) + "'"), HasSubstr("4 redundant"));

  Json idle = rows(4, 32);
  idle[1] = std::vector(32, 0);
  EXPECT_THAT(planned(with_file(counts(idle))), HasSubstr("balanced for the load in"));
}

TEST_F(ExpertFiles, ASearchListsOnlyLayoutsThatCanPlaceThem) {
  const std::string search =
      "plan" + model_ + "--hf-overrides.moe_intermediate_size=256 --gpus 4 --gpu-memory 80GiB --json ";
  const Outcome outcome = run(search + "--ep-num-redundant-experts 2");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json layouts = Json::parse(outcome.out)["layouts"];
  EXPECT_FALSE(layouts.empty());
  for (const Json& each : layouts) EXPECT_EQ(each["layout"]["expert_slices"], 2) << each["flags"];
  expect_failure(search + with_file(placement(rows(2, 32))), 1, "has 2 rows");
}

TEST_F(ExpertFiles, VerifyComparesAPlacementWithOneRank) {
  const Outcome outcome = run("verify" + on_cpu_ + with_file(placement(rows(4, 36))) +
                              "--enable-eplb --eplb-rebalance-num-iterations 2 --json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(Json::parse(outcome.out)["reference"]["ranks"], 1);
  EXPECT_THAT(outcome.err, HasSubstr("Experts: placed as in"));
}

TEST_F(ExpertFiles, TheBenchmarkMovesEveryExpertWithinANodeAndBetweenTwo) {
  expect_failure("bench rebalance" + model_, 2, "needs expert parallelism");
  for (const char* nodes : {"1", "2"}) {
    const Outcome outcome = run("bench rebalance" + on_cpu_ + "--max-total-tokens 64k --batch-size 2 " +
                                "--decode-steps 2 --repeats 2 --json --nnodes " + nodes);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const Json report = Json::parse(outcome.out);
    const ModelConfig config = tiny_config("v3");
    EXPECT_EQ(report["move"]["experts"], 2 * 32);
    EXPECT_GE(report["move"]["bytes"], 2 * 32 * 3 * config.hidden * config.moe->expert_width * 2);
    EXPECT_EQ(report["same_bits"], true);
    EXPECT_GT(report["compared_tokens"], 4 * report["move"]["steps"].get<int>());
    EXPECT_GT(report["recorder"]["on_seconds"], 0);
  }
}

}  // namespace
}  // namespace baleen
