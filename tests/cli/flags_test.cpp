#include <iterator>
#include <sstream>

#include "checkpoint/checkpoints.h"
#include "cli/commands.h"
#include "text/matchers.h"
#include "text/text_file.h"

namespace baleen {
namespace {

using Strings = std::vector<std::string>;
using testing::ElementsAre;
using testing::HasSubstr;

// The line is cut at spaces.
Settings serve(const std::string& line, const Strings& environment = {}) {
  std::istringstream stream(line);
  const Strings words{std::istream_iterator<std::string>(stream), {}};
  return parse_settings(all_commands().front(), words, environment);
}

Settings with_file(std::string_view yaml, const std::string& line = "") {
  const TemporaryFolder folder;
  write_file(folder.path() / "serve.yaml", yaml);
  return serve(fmt::format("{} --config {}", line, (folder.path() / "serve.yaml").string()));
}

TEST(Flags, TakeAVllmLine) {
  const Settings s = serve(
      "a/b -tp 1 --max_model_len=32k --max-num-seqs 8 --max-num-batched-tokens 2K --kv-cache-memory-bytes "
      "1.5GiB "
      "--gpu-memory-utilization 0.5 --block-size 64 --no-enable-prefix-caching --no-async-scheduling --port "
      "0 "
      "--served-model-name x y --api-key k --load-format dummy --seed 3 --device cpu --activation-dtype fp8 "
      R"(--compilation-config {"mode":3,"cudagraph_mode":"NONE"} -cc.cudagraph_capture_sizes=[1,2] --trust-remote-code)");
  const EngineOptions& engine = s.model.engine;
  EXPECT_EQ(s.model.model, "a/b");
  EXPECT_EQ(engine.max_model_len, 32000);
  EXPECT_EQ(engine.max_num_seqs, 8);
  EXPECT_EQ(engine.max_num_batched_tokens, 2048);
  EXPECT_EQ(engine.kv_cache_bytes, 3 * kGiB / 2);
  EXPECT_EQ(engine.memory_utilization, 0.5);
  EXPECT_EQ(engine.page_size, 64);
  EXPECT_FALSE(engine.prefix_caching || engine.overlap_scheduling || engine.graphs);
  EXPECT_THAT(engine.graph_sizes, ElementsAre(1, 2));
  EXPECT_EQ(engine.activations, ActivationMode::kFp8);
  EXPECT_EQ(s.model.device, DeviceChoice::kCpu);
  EXPECT_TRUE(s.model.dummy_weights);
  EXPECT_EQ(s.model.seed, 3);
  EXPECT_EQ(s.server.port, 0);
  EXPECT_THAT(s.served_names, ElementsAre("x", "y"));
  EXPECT_THAT(s.server.api_keys, ElementsAre("k"));
  EXPECT_THAT(s.notes, ElementsAre(HasSubstr("-cc.mode has no effect"),
                                   HasSubstr("--trust-remote-code has no effect")));
}

TEST(Flags, TakeAnSglangLine) {
  const Settings s = serve(
      "--model-path a/b --tp 1 --ep 1 --context-len 4096 --mem-fraction-static 0.8 --max-total-tokens 1M "
      "--max-running-requests 4 --chunked-prefill-size -1 --cuda-graph-bs 8 16 24 --cuda-graph-max-bs 16 "
      "--disable-radix-cache --disable-overlap-schedule --moe-a2a-backend deepep --disaggregation-mode null");
  const EngineOptions& engine = s.model.engine;
  EXPECT_EQ(s.model.model, "a/b");
  EXPECT_EQ(engine.max_model_len, 4096);
  EXPECT_EQ(engine.static_fraction, 0.8);
  EXPECT_EQ(engine.kv_cache_tokens, 1 << 20);
  EXPECT_EQ(engine.max_num_seqs, 4);
  EXPECT_FALSE(engine.max_num_batched_tokens);
  EXPECT_THAT(engine.graph_sizes, ElementsAre(8, 16, 24));
  EXPECT_EQ(engine.max_graph_size, 16);
  EXPECT_FALSE(engine.prefix_caching || engine.overlap_scheduling);
  EXPECT_THAT(s.notes, ElementsAre(HasSubstr("--chunked-prefill-size"), HasSubstr("--moe-a2a-backend")));
}

TEST(Flags, TheLastValueWinsButListsAndObjectsAddUp) {
  const Settings s = serve(
      "-tp 8 -tp 1 --max-model-len 5 --context-length auto --disable-radix-cache "
      "--enable-prefix-caching=True "
      R"(--api-key a --api-key b --hf-overrides {"a":{"b":1},"n":null} --hf_overrides.a.c_d=False --hf-overrides.e text)");
  EXPECT_FALSE(s.model.engine.max_model_len);
  EXPECT_TRUE(s.model.engine.prefix_caching);
  EXPECT_THAT(s.server.api_keys, ElementsAre("a", "b"));
  EXPECT_EQ(s.model.config_overrides, R"({"a":{"b":1,"c_d":false},"n":null,"e":"text"})");
}

TEST(Flags, WhatWouldChangeAResultIsRefusedByName) {
  for (const char* line :
       {"--tensor-parallel-size 2", "--dp-size 2", "--ep-size 2", "--nnodes 2", "--headless",
        "--kv-cache-dtype fp8", "--dtype float16", "--quantization w8a8_int8", "--load-format gguf",
        "--tokenizer-mode deepseek_v32", "--reasoning-parser deepseek_r1", "--tool-call-parser kimi_k2",
        "--speculative-algorithm NEXTN", R"(--speculative-config {"method":"mtp"})",
        "--disaggregation-mode prefill", "--ep-dispatch-algorithm fake"}) {
    EXPECT_THAT([&] { serve(line); }, FailsWith<UsageError>(line + std::string(" is not supported: ")));
  }
  EXPECT_THAT([] { serve("--additional-config.afd.role=ffn"); }, FailsWith("--additional-config.afd"));
  EXPECT_THAT([] { serve("-tp 2 --port x"); }, testing::AllOf(FailsWith("-tp 2"), FailsWith("--port")));
}

TEST(Flags, MistakesAreExplained) {
  for (const auto& [line, message] : std::initializer_list<std::pair<std::string, const char*>>{
           {"--max-modle-len 3", "did you mean --max-model-len?"},
           {"--max-num 3", "--max-num could mean --max-num-batched-tokens, --max-num-seqs"},
           {"--port", "--port needs a value"},
           {"--host --port 1", "--host needs a value"},
           {"--port 65536", "from 0 to 65535"},
           {"--max-num-seqs 1.5", "whole number"},
           {"--max-model-len 9G", "from 1 to 2147483647"},
           {"--kv-cache-memory-bytes 4GiBs", "whole number"},
           {"--gpu-memory-utilization 90", "from 0 to 1"},
           {"--gpu-memory-utilization nan", "from 0 to 1"},
           {"--device tpu", "one of auto, cpu, cuda"},
           {"--enforce-eager=maybe", "true or false"},
           {"--api-key=", "cannot be empty"},
           {"--port.x=1", "has no key"},
           {"--hf-overrides {a:1}", "a JSON object"},
           {"--hf-overrides " + std::string(99, '['), "nested"},
           {"a/b c/d", "more than one MODEL"},
           {"--served-model-name x a/b", "put MODEL before it"},
           {"--enable-deterministic-inference --reuse-generated-kv", "rule out"},
       }) {
    EXPECT_THAT([&] { serve(line); }, FailsWith<UsageError>(message));
  }
}

TEST(Flags, KeysComeFromTheEnvironmentUnlessGiven) {
  const Strings environment{"VLLM_API_KEY=v", "BALEEN_API_KEY=", "BALEEN_ADMIN_API_KEY=a=b", "VLLM_USE_V1=1",
                            "ODD"};
  const Settings s = serve("", environment);
  EXPECT_THAT(s.server.api_keys, ElementsAre("v"));
  EXPECT_EQ(s.server.admin_api_key, "a=b");
  EXPECT_THAT(s.notes, ElementsAre("These variables have no effect here: VLLM_USE_V1"));
  EXPECT_THAT(serve("--api-key k", environment).server.api_keys, ElementsAre("k"));
}

TEST(ConfigFile, IsOverriddenByTheCommandLine) {
  const Settings s = with_file(
      "\uFEFF# a recipe\r\nmodel: a/b\r\nport: 1\r\ntensor_parallel_size: 8\r\nenforce-eager: yes\r\n"
      "enable-prefix-caching: false\r\napi-key: [a, b]\r\nserved-model-name:\r\n  - x\r\n  - y\r\n"
      "hf-overrides:\r\n  a: {b: 1, c: '1', d: 2.0, e: [off, ~, 1e-6, text]}\r\n",
      "--port 2 -tp 1 --api-key c --hf-overrides.a.b=5");
  EXPECT_EQ(s.model.model, "a/b");
  EXPECT_EQ(s.server.port, 2);
  EXPECT_FALSE(s.model.engine.graphs || s.model.engine.prefix_caching);
  EXPECT_THAT(s.server.api_keys, ElementsAre("c"));
  EXPECT_THAT(s.served_names, ElementsAre("x", "y"));
  EXPECT_EQ(s.model.config_overrides, R"({"a":{"b":5,"c":"1","d":2.0,"e":[false,null,1e-06,"text"]}})");
}

TEST(ConfigFile, FaultsNameTheLine) {
  for (const auto& [yaml, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"host: a\nprot: 1", "line 2: unknown flag --prot; did you mean --port?"},
           {"\nport: x", "line 2) must be a whole number"},
           {"port: 1\nport: 2", "line 2) is given twice"},
           {"port: [1, 2]", "needs one value"},
           {"api-key:", "line 1: the value is missing"},
           {"api-key: []", "cannot be empty"},
           {"# nothing\n", "sets no flag"},
           {"host: a\rprot: 1", "line 2: unknown flag"},
           {"- port", "expected one mapping"},
           {"port: 1\n---\nhost: a", "expected one mapping"},
           {"port: [1\n", "serve.yaml, line "},
           {"config: other.yaml", "cannot name another file"},
           {"hf-overrides: &a {b: *a}", "nested too deeply"},
       }) {
    EXPECT_THAT([&] { with_file(yaml); }, FailsWith(message)) << yaml;
  }
  EXPECT_THAT([] { serve("--config no/such.yaml"); }, FailsWith("cannot read no/such.yaml"));
}

TEST(OptionTable, EveryFlagIsInTheHelpAndEveryHonouredOneInTheManual) {
  const std::string manual = read_text_file("docs/cli.md", kMiB);
  for (const Command& command : all_commands()) {
    EXPECT_NO_THROW(parse_settings(command, {}));  // which finds a spelling that is used twice
    const std::string help = help_text(command);
    for (const FlagGroup& group : command.groups) {
      for (const Flag& flag : group.flags) {
        for (const std::string_view name : flag.spellings()) {
          EXPECT_NE(help.find(name), std::string::npos) << name;
          EXPECT_TRUE(flag.status != Flag::Status::kHonoured ||
                      manual.find(fmt::format("`{}`", name)) != std::string::npos)
              << name;
        }
      }
    }
  }
}

}  // namespace
}  // namespace baleen
