// What `baleen launch` makes of recipes and variables. tests/e2e starts what it makes.

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>
#include <random>

#include "cli/launch/words.h"
#include "cli/program.h"

namespace baleen {
namespace {

using Json = nlohmann::json;
using launch::Words;
using testing::Contains;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;

constexpr std::string_view kRecipes = R"(# Three tiers.
_shared: &shared
  KV_BLOCK_SIZE: 32
  KV_CACHE_DTYPE: fp8
  OCTAL: 010
  SHARE: 0.80
  SWITCH: no
Base: &base
  env: *shared
  base_flags: --max-model-len 512
  dp_flags: >
    --max-num-seqs
    4
  prefill:
    tp: "--tensor-parallel-size 2 -ep"
    dp: ""
  decode:
    dp: [--max-num-seqs, 6]
Model:
  <<: *base
  env:
    <<: *shared
    KV_BLOCK_SIZE: "64"
    WIDE_EP: true
)";

std::string here(std::string_view path) { return std::filesystem::absolute(path); }

class Launch : public testing::Test {
 protected:
  std::string command(std::string_view recipes) const {
    return fmt::format("launch {} --device cpu --model-path {} ", files_.write("models.yaml", recipes),
                       here("models/test-model"));
  }
  Json dry_run(const std::string& flags, std::string_view variables = "",
               std::string_view recipes = kRecipes) const {
    return report_of(command(recipes) + flags, variables);
  }
  static Json report_of(const std::string& words, std::string_view variables = "") {
    return baleen::report_of(words + " --dry-run", "", variables);
  }
  static Words argv_of(const Json& report, std::string_view name) {
    for (const Json& each : report["commands"]) {
      if (each["name"] == name) return each["argv"];
    }
    return {};
  }

  Files files_;
};

TEST(LaunchWords, AreSplitAndQuotedAsAShellDoes) {
  EXPECT_EQ(launch::split_words(R"( a\ b'c "d' "$(e) \" \f"  '' #g)"),
            (Words{R"(a bc "d)", R"($(e) " \f)", "", "#g"}));
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const std::string_view letters = "a '\"\\$`\n;*~#";
  Words words(200);
  for (std::string& word : words) {
    while (random() % 6 != 0) word += letters[random() % letters.size()];
  }
  EXPECT_EQ(launch::split_words(launch::quoted(words)), words);
  const Files files;
  ASSERT_EQ(std::system(fmt::format("printf '%s|' {} >{}", launch::quoted(words), files.path("out")).c_str()),
            0);
  std::string expected;
  for (const std::string& word : words) expected += word + "|";
  EXPECT_EQ(files.read("out"), expected);
}

TEST_F(Launch, RanksTheThreeTiers) {
  const Json report = dry_run("--model Model -e SHARE=1 -e KV_CACHE_DTYPE -e HF_TOKEN=hush",
                              "KV_BLOCK_SIZE=8 KV_CACHE_DTYPE=auto MAX_MODEL_LEN=300");
  const auto from = [](const char* tier, const char* value) {
    return Json{{"value", value}, {"from", tier}};
  };
  EXPECT_EQ(report["env"], (Json{{"KV_BLOCK_SIZE", from("recipe", "64")},
                                 {"KV_CACHE_DTYPE", from("submission", "auto")},
                                 {"OCTAL", from("recipe", "010")},
                                 {"SHARE", from("submission", "1")},
                                 {"SWITCH", from("recipe", "no")},
                                 {"WIDE_EP", from("recipe", "true")},
                                 {"HF_TOKEN", from("submission", "(hidden)")}}));
  EXPECT_THAT(report.dump(), Not(HasSubstr("hush")));
  EXPECT_THAT(argv_of(report, "decode-0-node-0"), IsSupersetOf({"--block-size=64", "--kv-cache-dtype=auto"}));
  EXPECT_EQ(report["roles"]["prefill"]["plan"]["max_model_len"], 300);
  EXPECT_EQ(report["roles"]["prefill"]["plan"]["max_num_seqs"], 4);
  EXPECT_EQ(report["roles"]["decode"]["plan"]["max_num_seqs"], 6);
  EXPECT_THAT(run(command(kRecipes) + "--model Base --dry-run").out,
              AllOf(testing::ContainsRegex("SHARE=0.80 +# recipe: .*models.yaml, line 6"),
                    HasSubstr("It fits"), HasSubstr("baleen route")));
}

TEST_F(Launch, ReadsFilesAsPeopleSaveThem) {
  const Json clean = dry_run("--model Model");
  for (const std::string_view ending : {"\r\n", "\r"}) {
    std::string saved = "\xEF\xBB\xBF";
    for (const char c : kRecipes) saved += c == '\n' ? ending : std::string_view(&c, 1);
    const Json report = dry_run("--model Model", "", saved);
    EXPECT_EQ(report["env"], clean["env"]);
    EXPECT_EQ(report["roles"]["decode"]["flags"], clean["roles"]["decode"]["flags"]);
  }
}

TEST_F(Launch, NamesTheLineOfAWrongRecipe) {
  for (const auto& [recipes, message] : std::vector<std::pair<std::string, std::string>>{
           {"m:\n  env: {}\n  base_flag: x\n", "line 3: unknown key base_flag; did you mean base_flags?"},
           {"m:\n  prefill:\n    ep: x\n", "line 3: unknown key ep"},
           {"m:\n  env:\n    A: 1\n    A: 2\n", "line 4: A is given twice"},
           {"m:\n  env:\n    A B: 1\n", "line 3: \"A B\" is not a variable's name"},
           {"m:\n  env:\n    A: {b: 1}\n", "line 3: the value must be text"},
           {"m:\n  env:\n    A: \"\\0\"\n", "line 3: the value has a null"},
           {"m:\n  env: [A]\n", "line 2: env must be a mapping"},
           {"m:\n  env: *absent\n", "line 2: not YAML"},
           {"m: &m\n  <<: *m\n", "line 2: a recipe may take up to 256 merges"},
           {"_version: 2\nm:\n", "line 1: this baleen reads recipes of _version 1"},
           {"m:\n\n  base_flags: --seed 'x\n", "line 3: a ' is never closed"},
           {"m:\n  base_flags: --max-modle-len 5\n", "line 2): unknown flag --max-modle-len"},
           {"m:\n  base_flags: --api-key k\n", "line 2): launch sets --api-key itself"},
           {"m:\n  base_flags: --seed 1 2\n", "line 2): \"2\" would be a second model"},
           {"m:\n  env:\n    KV_BLOCK_SIZE: big\n", "line 3): --block-size"},
           {"m:\n  env:\n    WIDE_EP: perhaps\n", "line 3)"},
           {"m:\n  base_flags: -tp 2 --ep-size 3\n", "line 2)"},
           {"a:\nb:\n_c:\n", "has a, b"},
           {"", "has no recipes"},
       }) {
    expect_failure(command(recipes) + "--dry-run", 2, message);
  }
}

TEST_F(Launch, LaysOutTopologies) {
  const auto shape = [&](const std::string& flags, std::string_view variables = "") {
    const Json roles = dry_run(flags, variables)["roles"];
    std::string text;
    for (const Json& role : {roles["prefill"], roles["decode"]})
      text += fmt::format("[{}x{} dp{} tp{}]", role["servers"].dump(), role["nodes"].dump(),
                          role["dp_size"].dump(), role["tp_size"].dump());
    return text;
  };
  EXPECT_EQ(shape("--model Model --topology 2p/4d"), "[1x2 dp4 tp1][1x4 dp8 tp1]");
  EXPECT_EQ(shape("--model Model --topology 3x1P2x2D --ranks-per-node 4", "EP_TP_SIZE=2"),
            "[3x1 dp2 tp2][2x2 dp4 tp2]");
  EXPECT_EQ(shape("--model Base", "xP=2 yD=3"), "[2x1 dp1 tp2][3x1 dp1 tp1]");
  for (const char* wrong : {"2P", "0P1D", "2D2P", "1P1D1", "99999999999P1D", "200x2P1D"})
    expect_failure(command(kRecipes) + "--model Model --topology " + wrong, 2, "--topology");
  expect_failure(command(kRecipes) + "--model Model --topology 3P1D -e PREFILL_DP_SIZE=32", 2,
                 "do not go evenly");
  expect_failure(command(kRecipes) + "--model Model --dry-run -e KV_CACHE_MEMORY_BYTES=900GiB", 1,
                 "does not fit");
  expect_failure(command(kRecipes) + "--model Model --benchmark niah -e NIAH_WORDS=x", 2, "NIAH_WORDS");
}

TEST_F(Launch, TakesTheOldVariables) {
  const std::string old =
      "MODEL_NAME=DeepSeek-V3 BENCHMARK_SCRIPT=niah CONNECTOR=moriio WIDE_EP=1 EP_BACKEND=mori "
      "PREFILL_DP_SIZE=32 MODEL_PATH=" +
      here("bench/deepseek-v3");
  const auto modes = [&](const std::string& flags, const std::string& more = "") {
    const Json roles = report_of("launch --slurm --device cuda " + flags, old + " " + more)["roles"];
    return roles["prefill"]["exchange_mode"].get<std::string>() + " " +
           roles["decode"]["exchange_mode"].get<std::string>();
  };
  EXPECT_EQ(modes(""), "high_throughput low_latency");
  EXPECT_EQ(modes("", "PREFILL_MORI_BACKEND=mori_low_latency"), "low_latency low_latency");
  EXPECT_EQ(modes("", "VLLM_ALL2ALL_BACKEND=mori_high_throughput"), "high_throughput high_throughput");
  EXPECT_EQ(modes("-e VLLM_ALL2ALL_BACKEND=mori_low_latency -e DECODE_MORI_BACKEND=mori_high_throughput"),
            "low_latency high_throughput");

  const Outcome outcome =
      run("launch --slurm --device cuda --dry-run --json -e 'CUDAGRAPH_CAPTURE_SIZES=2 4 8' -e "
          "GPU_MEMORY_UTILIZATION=0.85",
          "", old);
  EXPECT_THAT(
      outcome.err,
      HasSubstr("prefill: 1 server of 4 nodes, 32 ranks wide (dp 32, tp 1); exchange high_throughput"));
  const Json report = Json::parse(outcome.out);
  EXPECT_THAT(argv_of(report, "job"), IsSupersetOf({"sbatch", "--nodes=5", "--gpus-per-node=8"}));
  EXPECT_THAT(argv_of(report, "benchmark"), Contains("niah"));
  EXPECT_THAT(
      argv_of(report, "prefill-0-node-3"),
      IsSupersetOf({"srun", "--compilation-config.cudagraph_mode=NONE", "--gpu-memory-utilization=0.85"}));
  EXPECT_EQ(report["roles"]["prefill"]["plan"]["graph_bytes"], 0);
  EXPECT_GT(report["roles"]["decode"]["plan"]["graph_bytes"], 0);
}

TEST_F(Launch, TheBuiltInRecipesFitTheirGpus) {
  for (const auto& [name, ranks] :
       {std::pair{"V3-1P1D", 8}, {"V3-2P2D", 16}, {"V3-4P4D", 32}, {"V4-Pro", 16}}) {
    const Json report =
        report_of(fmt::format("launch --slurm --device cuda --model DeepSeek-{} --model-path {}", name,
                              here(name[1] == '3' ? "bench/deepseek-v3" : "bench/deepseek-v4-pro")));
    for (const Json& role : report["roles"]) {
      EXPECT_EQ(role["ranks"], ranks);
      EXPECT_EQ(role["plan"]["fits"], true);
    }
  }
}

TEST_F(Launch, DividesThisMachineAmongTheNodes) {
  const Json report = dry_run("--model Model --topology 2P2D");
  const Json alone = Json::parse(run("plan --device cpu --json " + here("models/test-model")).out);
  EXPECT_LE(8 * report["roles"]["decode"]["plan"]["device_bytes"].get<int64_t>(), alone["device_bytes"]);
}

TEST_F(Launch, PassesAnAmdDeviceOnToItsServers) {
  const Json report =
      report_of("launch --slurm --device hip --model DeepSeek-V3 --model-path " + here("bench/deepseek-v3"));
  EXPECT_EQ(report["device"], "hip");
  EXPECT_THAT(report.dump(),
              testing::AllOf(HasSubstr("--device=hip"), testing::Not(HasSubstr("--device=cuda"))));
}

TEST_F(Launch, WritesManifestsThatNameEachOtherAndHoldNoSecret) {
  const std::string flags =
      "--model Model --topology 2P1D --image baleen:1 --api-key hush --benchmark niah -e 'A=$(POD_IP)' "
      "--device cuda "
      "--model-volume weights:/models --kubernetes " +
      files_.path("out");
  const Outcome outcome = run(command(kRecipes) + flags);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const YAML::Node secret = YAML::Load(files_.read("out/secret.yaml"));
  EXPECT_EQ(std::filesystem::status(files_.path("out/secret.yaml")).permissions(),
            std::filesystem::perms{0600});
  EXPECT_EQ(secret["stringData"]["BALEEN_API_KEY"].Scalar(), "hush");
  const std::string text = files_.read("out/baleen.yaml");
  for (const auto& entry : secret["stringData"]) EXPECT_THAT(text, Not(HasSubstr(entry.second.Scalar())));
  EXPECT_THAT(text, AllOf(HasSubstr(R"-("$$(POD_IP)")-"), HasSubstr(R"-("--master-addr=$(POD_IP)")-"),
                          HasSubstr(R"("010")"), HasSubstr("nvidia.com/gpu: 8")));

  std::map<std::string, Words> names;
  for (const YAML::Node& object : YAML::LoadAll(text))
    names[object["kind"].Scalar()].push_back(object["metadata"]["name"].Scalar());
  EXPECT_EQ(names["Service"],
            (Words{"baleen-model-prefill-0", "baleen-model-decode-0", "baleen-model-router"}));
  EXPECT_EQ(names["Deployment"].size(), 4);
  EXPECT_EQ(names["Job"].size(), 1);
  for (const char* word :
       {"--master-addr=baleen-model-prefill-0", "--disaggregation-allowed-peers=baleen-model-prefill-0",
        "--decode=http://baleen-model-decode-0:8000", "--base-url=http://baleen-model-router:8000"}) {
    EXPECT_THAT(text, HasSubstr(fmt::format("\"{}\"", word)));
  }
}

}  // namespace
}  // namespace baleen
