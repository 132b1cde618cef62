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

TEST(Flags, ChooseAGpuAndItsKernels) {
  EXPECT_EQ(serve("--device hip").model.device, DeviceChoice::kHip);
  EXPECT_EQ(serve("").model.kernels, KernelChoice::kAuto);
  EXPECT_EQ(serve("", {"BALEEN_KERNEL_SET=portable"}).model.kernels, KernelChoice::kPortable);
  EXPECT_EQ(serve("--kernel-set tuned", {"BALEEN_KERNEL_SET=portable"}).model.kernels, KernelChoice::kTuned);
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

TEST(Flags, ChooseThePromptAndItsParsersInEitherSpelling) {
  for (const char* parsers : {"deepseek_v4 --enable-auto-tool-choice --reasoning-parser deepseek_v4",
                              "deepseekv4 --reasoning-parser deepseek-v4"}) {
    const PromptOptions prompt =
        serve(std::string("--tokenizer-mode deepseek_v4 --tool-call-parser ") + parsers).text.prompt;
    EXPECT_EQ(prompt.encoder, CallSyntax::kDeepseekV4);
    EXPECT_EQ(prompt.calls, CallSyntax::kDeepseekV4);
    EXPECT_EQ(prompt.reasons, true);
  }
}

TEST(Flags, ChooseTheFormats) {
  EXPECT_EQ(serve("--quantization w8a8_int8").model.scheme, Scheme::kW8a8Int8);
  EXPECT_EQ(serve("-q fp8").model.scheme, Scheme::kFp8);
  EXPECT_EQ(serve("-q mxfp4").model.scheme, Scheme::kMxfp4);
  EXPECT_EQ(serve("-q compressed-tensors").model.scheme, Scheme::kCompressedTensors);
  EXPECT_EQ(serve("-q fp8 -q none").model.scheme, std::nullopt);
  for (const std::string type : {"fp8", "fp8_e4m3", "fp8_ds_mla", "auto", "bf16", "bfloat16"})
    EXPECT_EQ(serve("--kv-cache-dtype " + type).model.engine.fp8_cache, type.starts_with("fp8")) << type;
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
       {"--pipeline-parallel-size 2", "--attn-cp-size 2", "--data-parallel-rank 1", "--headless",
        "--kv-cache-dtype fp8_e5m2", "--dtype float16", "--quantization awq", "--load-format gguf",
        "--tokenizer-mode mistral", "--reasoning-parser granite", "--tool-call-parser hermes",
        "--speculative-algorithm EAGLE3", "--speculative-eagle-topk 2", "--additional-config.other 1",
        "--ep-dispatch-algorithm fake"}) {
    EXPECT_THAT([&] { serve(line); }, FailsWith<UsageError>(line + std::string(" is not supported: ")));
  }
  EXPECT_THAT([] { serve("-pp 2 --port x"); }, testing::AllOf(FailsWith("-pp 2"), FailsWith("--port")));
}

TEST(Flags, AskForDraftsInEitherSpelling) {
  EXPECT_EQ(serve("").model.drafts, 0);
  EXPECT_EQ(serve(R"(--speculative-config {"method":"deepseek_mtp"})").model.drafts, 1);
  EXPECT_EQ(serve(R"(--speculative-config {"method":"mtp","num_speculative_tokens":3})").model.drafts, 3);
  EXPECT_EQ(serve("--speculative-algo EAGLE --speculative-num-steps 2 --speculative-eagle-topk 1 "
                  "--speculative-num-draft-tokens 3")
                .model.drafts,
            2);
  EXPECT_THAT([] { serve("--speculative-algo NEXTN --speculative-num-steps 4"); },
              FailsWith("--speculative-num-steps"));
  EXPECT_THAT(
      [] { serve("--speculative-algo NEXTN --speculative-num-steps 2 --speculative-num-draft-tokens 2"); },
      FailsWith("give one"));
  EXPECT_THAT([] { serve(R"(--speculative-config {"method":"dspark"})"); }, FailsWith("own MTP layer"));
}

TEST(Flags, ChooseAPartInHandOffsInEitherSpelling) {
  const Settings prefill = serve("--disaggregation-mode prefill --disaggregation-bootstrap-port 9000");
  EXPECT_TRUE(prefill.model.engine.hand_off.gives && !prefill.model.engine.hand_off.takes);
  EXPECT_EQ(prefill.model.hand_off.port, 9000);
  const HandOffOptions decode =
      serve(R"(--kv-transfer-config {"kv_connector":"NixlConnector","kv_role":"kv_consumer",)"
            R"("kv_load_failure_policy":"recompute","kv_connector_extra_config":{"kv_lease_duration":5}})")
          .model.engine.hand_off;
  EXPECT_TRUE(decode.takes && decode.recompute && !decode.gives);
  EXPECT_EQ(decode.lease_seconds, 5);
}

TEST(Flags, PutAttentionAndExpertsOnSidesOfTheirOwn) {
  const std::string sizes =
      R"( -ep --additional-config {"afd":{"num_attention_ranks":8,"num_ffn_ranks":4,"num_ffn_nodes":2}} --additional-config.afd.)";
  const Layout expected{.groups = 4, .group_size = 2, .nodes = 3, .ffn_ranks = 4, .ffn_nodes = 2};
  const ModelOptions attention = serve("-tp 2 -dp 4" + sizes + "role=attention").model;
  EXPECT_EQ(attention.engine.layout, expected);
  EXPECT_EQ(std::pair(attention.node.index, attention.node.port), std::pair(0, 1239));
  for (const std::string line : {"-tp 2", "-tp 2 -dp 4", "-tp 2 -dp 2 --nnodes 2 --headless"}) {
    const ModelOptions ffn = serve(line + " --node-rank 1" + sizes + "afd_role=ffn").model;
    EXPECT_EQ(ffn.engine.layout, expected) << line;
    EXPECT_EQ(std::pair(ffn.node.index, ffn.engine.side), std::pair(2, Side::kFfn));
  }
  for (const auto& [line, message] : std::initializer_list<std::pair<std::string, const char*>>{
           {sizes + "port=1", "needs a role"},
           {sizes + "rol=ffn", "afd.rol is not a key"},
           {sizes + "async=true", "is not supported"},
           {"-dp 3" + sizes + "role=ffn", "num_attention_ranks 8 disagrees"},
           {"--nnodes 4" + sizes + "role=ffn", "each side counts its own nodes"},
       }) {
    EXPECT_THAT([&] { serve(line); }, FailsWith<UsageError>(message));
  }
}

TEST(Flags, MistakesAreExplained) {
  for (const auto& [line, message] : std::initializer_list<std::pair<std::string, const char*>>{
           {"--max-modle-len 3", "did you mean --max-model-len?"},
           {"--max-num 3", "--max-num could mean --max-num-batched-tokens, --max-num-seqs"},
           {"--disaggregation-mode decode --kv-transfer-config.kv_role=kv_producer", "disagrees with"},
           {"--kv-transfer-config.kv_connector=NixlConnector", "needs a kv_role"},
           {"--disaggregation-mode decode --disaggregation-allowed-peers 10.0.0.0/33", "allowed-peers"},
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

// A launch gives the router and the benchmark the servers' variables too.
TEST(Flags, OnlyACommandWithAModelRemarksOnThePeersVariables) {
  const Strings environment{"VLLM_USE_V1=1", "VLLM_ALL2ALL_BACKEND=mori_low_latency"};
  for (const Command& command : all_commands())
    EXPECT_EQ(parse_settings(command, {}, environment).notes.empty(), !command.takes_model) << command.name;
}

TEST(RankFlags, BothPeersSizesGiveTheLayout) {
  for (const auto& [line, layout] : std::initializer_list<std::pair<const char*, Layout>>{
           {"", {1, 1, 1, 1}},
           {"-tp 8 -dp 2", {2, 8, 16, 1}},
           {"--tp-size 16 --dp-size 2 --enable-dp-attention", {2, 8, 16, 1}},
           {"--tensor-parallel-size 16 --data-parallel-size 2 --enable-dp-attention", {2, 8, 16, 1}},
           {"--tensor-parallel-size 8 --data-parallel-size 2 --enable-expert-parallel", {2, 8, 1, 1}},
           {"--tp 16 --dp 2 --enable-dp-attention --ep 4", {2, 8, 4, 1}},
           {"--tp 16 --dp 2 --enable-dp-attention --ep 4 --moe-a2a-backend deepep", {2, 8, 1, 1}},
           {"--tp 8 --enable-deepep-moe", {1, 8, 1, 1}},
           {"--tp 8 --moe-a2a-backend none", {1, 8, 8, 1}},
           {"-tp 8 --enable-dp-attention", {1, 8, 8, 1}},
           {"-dp 4 --all2all-backend deepep_low_latency", {4, 1, 4, 1}},
           {"-tp 4 -dp 2 --ep-size 2", {2, 4, 4, 1}},
           {"--tp-size 4 --dp-size 2", {2, 4, 8, 1}},
           {"--tp-size 4 --dp-size 2 --ep-size 2", {2, 4, 2, 1}},
           {"--dp-size 4 --ep-size 4", {4, 1, 1, 1}},
           {"-tp 16 --nnodes 2", {1, 16, 16, 2}},
           {"-tp 8 -dp 2 --nnodes 4 -dpl 1", {2, 8, 16, 4}},
           {"-dp 32 -ep --data-parallel-size-local 8", {32, 1, 1, 4}},
       }) {
    EXPECT_EQ(serve(line).model.engine.layout, layout) << line;
  }
}

TEST(RankFlags, SglangsLimitsAreSharedByTheGroups) {
  const auto limits = [](const std::string& line) {
    const EngineOptions engine = serve(line).model.engine;
    return std::pair(engine.max_num_seqs.value(), engine.max_num_batched_tokens.value());
  };
  const std::string totals = " --max-running-requests 64 --chunked-prefill-size 4096";
  EXPECT_EQ(limits("--tp 8 --dp 4 --enable-dp-attention" + totals), std::pair(16, 1024));
  EXPECT_EQ(limits("-dp 4" + totals), std::pair(16, 1024));
  EXPECT_EQ(limits("--dp-size 4" + totals), std::pair(64, 4096));
  EXPECT_EQ(limits("-dp 4" + totals + " --max-num-seqs 64 --max-num-batched-tokens 4096"),
            std::pair(64, 4096));
}

TEST(RankFlags, ChooseTheExchange) {
  const auto mode = [](const std::string& line, const Strings& environment = {}) {
    return serve("-dp 2 " + line, environment).model.engine.exchange_mode;
  };
  EXPECT_EQ(mode("--moe-a2a-backend deepep"), std::nullopt);
  EXPECT_EQ(mode("--all2all-backend pplx"), std::nullopt);
  EXPECT_EQ(mode("--all2all-backend mori_low_latency --deepep-mode auto"), ExchangeMode::kLowLatency);
  EXPECT_EQ(mode("--deepep-mode normal"), ExchangeMode::kHighThroughput);
  const Strings variable{"VLLM_ALL2ALL_BACKEND=deepep_high_throughput"};
  EXPECT_EQ(mode("", variable), ExchangeMode::kHighThroughput);
  EXPECT_THAT(
      [&] { mode("--deepep-mode low_latency", variable); },
      FailsWith<UsageError>("deepep_high_throughput and --deepep-mode low_latency ask for different"));

  const Settings s =
      serve("-dp 2 --enable-dbo --dbo-decode-token-threshold 4 --dbo-prefill-token-threshold 9",
            {"SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK=7"});
  const EngineOptions& engine = s.model.engine;
  EXPECT_TRUE(engine.dual_batch);
  EXPECT_THAT(
      (std::vector{engine.dual_batch_decode_rows, engine.dual_batch_prefill_rows, engine.low_latency_rows}),
      ElementsAre(4, 9, 7));
  EXPECT_THAT(s.notes, ElementsAre());
}

TEST(RankFlags, PlaceTheNode) {
  for (const auto& [line, place] : std::initializer_list<std::pair<const char*, const char*>>{
           {"-tp 4 --nnodes 2", "0 127.0.0.1 29501"},
           {"-tp 4 --nnodes 2 --node-rank 1 --master-addr head --master-port 5 --headless", "1 head 5"},
           {"--tp 4 --nnodes 4 --node-rank 3 --dist-init-addr 10.0.0.1:5000", "3 10.0.0.1 5000"},
           {"--tp 4 --nnodes 2 --dist-init-addr [fd00::1]:7", "0 fd00::1 7"},
           {"--tp 4 --nnodes 2 --master-addr ::1", "0 ::1 29501"},
           {"-tp 2 -dp 6 -dpl 2 --data-parallel-start-rank 4 --data-parallel-address head "
            "--data-parallel-rpc-port 13345 --headless",
            "2 head 13345"},
       }) {
    const NodeOptions node = serve(line).model.node;
    EXPECT_EQ(fmt::format("{} {} {}", node.index, node.address, node.port), place);
  }
  EXPECT_EQ(serve("-tp 2 --nnodes 2 --dist-timeout 5").model.node.meeting_seconds, 5);
}

TEST(RankFlags, WhatIsAmbiguousOrAtOddsIsRefused) {
  for (const auto& [line, message] : std::initializer_list<std::pair<std::string, const char*>>{
           {"-tp 8 -dp 2 --enable-dp-attention", "-tp 8 is ambiguous"},
           {"--data-parallel-size 2 --max-running-requests 8", "--max-running-requests 8 is ambiguous"},
           {"--data-parallel-size 2 -tp 4 --ep 2", "--ep 2 is ambiguous"},
           {"--dp-size 4 --tp-size 2 --enable-dp-attention", "--dp-size 4 does not divide 2"},
           {"-tp 0", "from 1 to 256"},
           {"-tp 32 -dp 32", "1024 ranks"},
           {"--ep-size 2", "--ep-size 2 must divide the number of ranks, which is 1"},
           {"-tp 4 -ep --ep-size 2", "give one"},
           {"-dp 4 --max-running-requests 3", "leaves some nothing"},
           {"-dp 2 --all2all-backend deepep_lowlatency", "--all2all-backend must be"},
           {"-dp 4 --nnodes 3", "--nnodes 3 must divide"},
           {"-dp 4 --nnodes 2 --node-rank 2", "needs --nnodes 3"},
           {"-dp 4 --nnodes 2 --headless", "this is node 0"},
           {"-dp 4 -dpl 0", "as many groups"},
           {"-dp 4 -dpl 3", "as many groups"},
           {"-dp 4 -dpl 1 --nnodes 2", "disagrees"},
           {"-dp 4 -dpl 2 -dpr 1", "not where a node begins"},
           {"-dp 4 -dpl 2 -dpr 2 --node-rank 0", "not where a node begins"},
           {"-dp 4 -dpl 2 --data-parallel-hybrid-lb", "node 0 takes the requests"},
           {"-dp 4 --data-parallel-rank 0", "node 0 takes the requests"},
           {"-dp 2 -n 2 --dist-init-addr a:1 --master-port 2", "different ports"},
           {"-dp 2 -n 2 --dist-init-addr a:b", "the port of --dist-init-addr must be"},
           {"-dp 2 -n 2 --dist-init-addr :1", "HOST or HOST:PORT"},
       }) {
    EXPECT_THAT([&] { serve(line); }, FailsWith<UsageError>(message)) << line;
  }
}

TEST(RankFlags, OneRankReadsNoneOfTheirValues) {
  const Settings s = serve(
      "-tp 1 -dp 1 --ep 1 --nnodes 1 --node-rank 0 -dpl 1 --data-parallel-start-rank 0 --data-parallel-rank "
      "0 "
      "--no-headless --enable-dp-attention -ep --data-parallel-hybrid-lb --master-addr a:b --master-port x "
      "--dist-timeout 0 --all2all-backend x --moe-a2a-backend x --deepep-mode x --enable-dbo "
      "--dbo-decode-token-threshold -1",
      {"VLLM_ALL2ALL_BACKEND=x", "SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK=x"});
  EXPECT_EQ(s.model.engine.layout, Layout{});
  EXPECT_FALSE(s.model.engine.dual_batch);
  EXPECT_THAT(s.notes, testing::AllOf(testing::SizeIs(13), testing::Each(HasSubstr("has no effect here"))));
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

TEST(OptionTable, TheReferencePageIsCurrent) {
  EXPECT_EQ(read_text_file("docs/flags.md", kMiB), flag_reference(all_commands()))
      << "run: ./run --flags > docs/flags.md";
}

TEST(OptionTable, EveryFlagIsInTheHelpAndTheReference) {
  const std::string reference = flag_reference(all_commands());
  for (const Command& command : all_commands()) {
    EXPECT_NO_THROW(parse_settings(command, {}));  // which finds a spelling that is used twice
    const std::string help = help_text(command);
    for (const FlagGroup& group : command.groups) {
      for (const Flag& flag : group.flags) {
        for (const std::string_view name : flag.spellings()) {
          EXPECT_NE(help.find(name), std::string::npos) << name;
          EXPECT_NE(reference.find(fmt::format("`{}`", name)), std::string::npos) << name;
        }
      }
    }
  }
}

}  // namespace
}  // namespace baleen
