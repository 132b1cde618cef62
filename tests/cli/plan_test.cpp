// `baleen plan`, and what `serve` makes of the same lines.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "checkpoint/checkpoints.h"
#include "cli/program.h"
#include "core/units.h"

namespace baleen {
namespace {

using Json = nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;

std::string model(std::string_view name) {
  return fmt::format("'{}' ", (std::filesystem::absolute("bench") / name).string());
}

// The exit status must agree with the report, and the report with itself.
Json plan(const std::string& line) {
  const Outcome outcome = run("plan " + line + " --json");
  const Json report = Json::parse(outcome.out, nullptr, false);
  if (!report.is_object()) throw std::runtime_error(line + ": " + outcome.err);
  EXPECT_EQ(outcome.status, report["fits"] == true ? 0 : 1) << line;
  size_t sum = 0;
  for (const std::string part :
       {"weights", "kv_cache", "workspace", "exchange", "expert_upkeep", "graph", "driver"})
    sum += report.at(part + "_bytes").get<size_t>();
  EXPECT_EQ(report["total_bytes"], sum);
  return report;
}

const char* const kV4ProLine =
    "-tp 8 --kv-cache-dtype fp8 --block-size 256 --gpu-memory-utilization 0.9 --max-num-seqs 512 "
    "--max-num-batched-tokens 16384 --max-model-len 1048576 --distributed-executor-backend mp "
    R"(--compilation-config '{"mode": 3, "cudagraph_mode": "FULL_DECODE_ONLY"}' --no-enable-prefix-caching )";

TEST(PlanCommand, FitsV4ProFromAVllmLine) {
  const std::string line = model("deepseek-v4-pro") + kV4ProLine + "--gpu-memory 192GiB";
  const Json report = plan(line);
  EXPECT_EQ(report["fits"], true);
  EXPECT_EQ(report["servable"], true);
  EXPECT_LE(report["weights_bytes"], 103.54 * kGiB);
  EXPECT_LE(report["total_bytes"], 0.9 * 192 * kGiB);
  EXPECT_GE(report["kv_cache_tokens"], 1 << 20);

  const std::string table = run("plan " + line).out;
  for (const std::string name :
       {"Weights", "  routed experts", "KV cache", "Workspace", "Exchange buffers", "Graphs", "Driver and"})
    EXPECT_THAT(table, testing::ContainsRegex("\n" + name + "[a-z ]* [0-9.]+ [MG]iB  [^ \n]+\n"));
  EXPECT_THAT(table, HasSubstr("a context of 1048576 tokens"));
}

TEST(PlanCommand, FitsV3FromAnSglangLine) {
  const Json report =
      plan(model("deepseek-v3") +
           "--tp-size 16 --dp-size 2 --enable-dp-attention --ep-size 16 --moe-a2a-backend deepep "
           "--deepep-mode low_latency --quantization w8a8_int8 --mem-fraction-static 0.9 "
           "--max-running-requests 512 --chunked-prefill-size 32768 --cuda-graph-bs 8 16 24 32 "
           "--disable-radix-cache --trust-remote-code --gpu-memory 64GiB");
  EXPECT_EQ(report["fits"], true);
  EXPECT_EQ(report["flags"], "-tp 8 -dp 2 -ep");
  EXPECT_EQ(report["max_num_seqs"], 256);
  EXPECT_NEAR(report["weights_bytes"].get<double>() + report["kv_cache_bytes"].get<double>(), 0.9 * 64 * kGiB,
              2.0 * kMiB);
}

TEST(PlanCommand, SaysHowLongAContextFitsWhateverWasAskedFor) {
  const std::string line = model("deepseek-v3") + "-tp 8 --gpu-memory 100GiB --max-model-len ";
  const int longest = plan(line + "auto")["max_model_len"];
  EXPECT_THAT(run("plan " + line + "4096").out, HasSubstr(fmt::format("up to {} would fit", longest)));
  const Json beyond = plan(line + std::to_string(longest + 1));
  EXPECT_EQ(beyond["fits"], false);
  EXPECT_EQ(beyond["longest_model_len"], longest);
}

TEST(PlanCommand, WhatItOffersInsteadFits) {
  struct Case {
    std::string layout;
    std::string flags;
    std::string offered;
  };
  for (const auto& [layout, flags, offered] : std::vector<Case>{
           {"-tp 8", "--gpu-memory 102GiB --max-model-len 163840", "--kv-cache-dtype fp8"},
           {"-tp 8", "--gpu-memory 90GiB", "--gpu-memory-utilization"},
           {"-tp 8", "--gpu-memory 90GiB --mem-fraction-static 0.8", "--mem-fraction-static"},
           {"-tp 8", "--gpu-memory 141GiB --kv-cache-memory-bytes 100GiB", "--kv-cache-memory-bytes"},
           {"-tp 8", "--gpu-memory 141GiB --max-total-tokens 1000 --max-model-len 2000",
            "--max-total-tokens"},
           {"-tp 8", "--gpu-memory 80GiB", "--nnodes 2"},
           {"", "--gpu-memory 141GiB", "-tp"},
       }) {
    SCOPED_TRACE(flags);
    const std::string line = model("deepseek-v3") + flags;
    const Json refused = plan(line + " " + layout);
    EXPECT_EQ(refused["fits"], false);
    EXPECT_GT(refused["weights_bytes"], 78 * kGiB);
    EXPECT_THAT(refused["remedies"].dump(), HasSubstr(offered));
    for (const Json& remedy : refused["remedies"]) {
      const Json changed = plan(fmt::format("{} {} {}", line, remedy["replaces_layout"] == true ? "" : layout,
                                            remedy["flags"].get<std::string>()));
      EXPECT_EQ(changed["fits"], true) << remedy;
      EXPECT_EQ(changed["kv_cache_tokens"], remedy["kv_cache_tokens"]) << remedy;
    }
  }
}

TEST(PlanCommand, ListsTheLayoutsThatFitByTheirCache) {
  const std::string line = model("deepseek-v3") + "--gpu-memory 80GiB ";
  const Json layouts = plan(line + "--gpus 16")["layouts"];
  ASSERT_GT(layouts.size(), 2U);
  for (size_t i = 1; i < layouts.size(); ++i)
    EXPECT_GE(layouts[i - 1]["total_kv_cache_tokens"], layouts[i]["total_kv_cache_tokens"]);
  for (const Json& listed : {layouts.front(), layouts.back()}) {
    const Json alone = plan(line + listed["flags"].get<std::string>());
    EXPECT_EQ(alone["fits"], true);
    EXPECT_EQ(alone["total_kv_cache_tokens"], listed["total_kv_cache_tokens"]);
  }

  EXPECT_EQ(plan(line + "--gpus 16 --enable-dp-attention")["layouts"], layouts);
  EXPECT_EQ(plan(tiny_model_folder("llama").string() + " --gpu-memory 80GiB --gpus 3")["flags"],
            "-tp 1 -dp 3");
  EXPECT_TRUE(plan(line + "--gpus 4")["layouts"].empty());
  EXPECT_THAT(run("plan " + line + "--gpus 4").out, HasSubstr("No layout of 4 GPUs fits"));
  expect_failure("plan " + line + "--gpus 4 -tp 8", 2, "--gpus 4 disagrees");
}

TEST(PlanCommand, NamesWhatItCannotPlan) {
  const TemporaryFolder folder;
  const std::string line = fmt::format("plan '{}' --gpu-memory 80GiB", folder.path().string());
  expect_failure(line, 1, "config.json");
  write_file(folder.path() / "config.json", R"({"model_type": "kimi_k3", "text_config": {}})");
  expect_failure(line, 1, "Kimi-K3");
  expect_failure(line + " --gpu-memory 80", 2, "--gpu-memory");
  expect_failure("plan " + model("deepseek-v3") + "--gpu-memory 80GiB -tp 3", 1, "tp=3 does not divide");
}

TEST(PlanCommand, CountsTheDraftLayerOnlyWhenAskedAndRefusesDsparkByName) {
  const std::string line = model("deepseek-v4-pro") + "-tp 8 --gpu-memory 192GiB ";
  const std::string drafts = "--speculative-config.method mtp ";
  const std::string dspark = "--hf-overrides.dspark_block_size 5 ";
  const Json plain = plan(line)["weights_bytes"];
  EXPECT_GT(plan(line + drafts)["weights_bytes"], plain.get<size_t>() + kGiB);
  EXPECT_EQ(plan(line + dspark)["weights_bytes"], plain);
  expect_failure("plan " + line + dspark + drafts, 1, "DSpark");
  expect_failure("plan " + model("deepseek-v2-lite") + "--gpu-memory 80GiB " + drafts, 1, "MTP");
  expect_failure("bench model " + model("deepseek-v3") + drafts, 2, "without drafts");
}

TEST(Serve, RefusesWhatDoesNotFitWithWhatWould) {
  const Outcome outcome =
      run(fmt::format("serve '{}' --load-format dummy --skip-tokenizer-init --device cpu --port 0 "
                      "--max-total-tokens 1000 --max-model-len 1000",
                      tiny_model_folder("v3").string()));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("The plan: weights"), HasSubstr("--max-model-len 992"),
                                 HasSubstr("--max-total-tokens 1008"), testing::Not(HasSubstr("Loaded"))));
}

}  // namespace
}  // namespace baleen
