// Drives the built program, through pipes and through a pseudo-terminal.

#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <nlohmann/json.hpp>
#include <thread>

#include "checkpoint/checkpoints.h"
#include "cli/program.h"
#include "cli/settings.h"
#include "text/matchers.h"
#include "text/tiny_tokenizer.h"

namespace baleen {
namespace {

using testing::HasSubstr;
using testing::Not;

// A child whose terminal the test holds.
class Session {
 public:
  explicit Session(const std::string& arguments) {
    const std::string command = fmt::format("exec '{}' {}", BALEEN_PROGRAM, arguments);
    child_ = forkpty(&terminal_, nullptr, nullptr, nullptr);
    if (child_ == 0) _exit(execl("/bin/sh", "sh", "-c", command.c_str(), nullptr));
    require(child_ > 0, "there is no pseudo-terminal");
  }
  ~Session() {
    if (child_ > 0) {
      kill(child_, SIGKILL);
      wait();
    }
    close(terminal_);
  }

  void type(std::string_view keys) const {
    require(write(terminal_, keys.data(), keys.size()) > 0, "cannot type");
  }

  // Reads past the next `text`, and then on until `more` bytes have come.
  void await(std::string_view text, size_t more = 0) {
    while (seen_.find(text) == std::string::npos || seen_.size() < seen_.find(text) + text.size() + more) {
      pollfd ready{.fd = terminal_, .events = POLLIN};
      char byte = 0;
      require(poll(&ready, 1, 120'000) > 0 && read(terminal_, &byte, 1) == 1, "no {:?} in {:?}", text, seen_);
      seen_ += byte;
    }
    seen_.clear();
  }

  int wait() {
    int status = 0;
    waitpid(std::exchange(child_, 0), &status, 0);
    return status;
  }

 private:
  pid_t child_;
  int terminal_ = -1;
  std::string seen_;
};

class Program : public testing::Test {
 protected:
  Program() {
    write_file(model_ / "config.json", tiny_config_json("llama"));
    TinyTokenizer::write(model_);
  }

  std::string model_flags() const {
    return fmt::format("'{}' --load-format dummy --device cpu --threads 1 --max-total-tokens 4096",
                       model_.string());
  }

  // Each line gets the flags that make it one of two nodes.
  std::array<Outcome, 2> run_nodes(const std::string& first, const std::string& second) const {
    const uint16_t port = Server({.port = 0, .handle_signals = false}, quiet_).port();
    const auto node = [&](const std::string& line, int index) {
      return run(
          fmt::format("{} --nnodes 2 --node-rank {} --master-port {} --dist-timeout 60", line, index, port));
    };
    auto other = std::async(std::launch::async, node, second, 1);
    return {node(first, 0), other.get()};
  }

  static std::string moe_flags() {
    return fmt::format(
        "'{}' --load-format dummy --device cpu --threads 1 --max-total-tokens 4096 --watchdog-timeout 60",
        std::filesystem::absolute(tiny_model_folder("v3")).string());
  }

  const TemporaryFolder folder_;
  const std::filesystem::path model_ = folder_.path() / "model";
  const Log quiet_{{.level = LogLevel::kOff}};
};

TEST_F(Program, SaysWhatItIs) {
  EXPECT_THAT(run("--version").out, testing::MatchesRegex("baleen [0-9]+\\.[0-9]+\\.[0-9]+\\+[0-9a-f]+\n"));
  EXPECT_THAT(run("bench model --help").out, HasSubstr("--batch-sizes"));
  expect_failure("", 2, "Usage");
  expect_failure("serv", 2, "did you mean serve?");
  expect_failure("chat --url localhost:1 --threads 2", 2, "--threads is for loading");
}

TEST_F(Program, RefusesBeforeLoadingWeights) {
  const Server taken({.port = 0, .handle_signals = false}, quiet_);
  expect_failure(fmt::format("serve {} --port {}", model_flags(), taken.port()), 1,
                 std::to_string(taken.port()));

  const std::string serve = "serve " + model_flags() + " --port 0 ";
  expect_failure(serve + "-pp 2", 2, "-pp 2 is not supported");
  expect_failure("bench model " + model_flags() + " -dp 2", 2, "--data-parallel-size must be 1");
  expect_failure("chat " + model_flags() + " -dp 2 --nnodes 2", 2, "chat runs on one node");
  expect_failure(serve + "--quantization awq", 2, "--quantization awq is not supported");
  expect_failure(serve + "--chat-template '{% raw %}'", 1, "'raw' is not supported");
  expect_failure(serve + "--hf-overrides.vocab_size=256", 1, "do not belong together");
  expect_failure(serve + "--tokenizer .", 1, "has no tokenizer.json");
  write_file(model_ / "tokenizer.json", "{");
  expect_failure(serve + "--log-format json", 1, "tokenizer.json: not JSON");
  EXPECT_THAT(run(serve + "--log-format json").err, testing::MatchesRegex("(\\{[^\n]*\\}\n)+"));
}

TEST_F(Program, StopsCleanlyWhenItsLogIsClosedOrFull) {
  const std::string command = fmt::format("exec '{}' serve {} --port 0", BALEEN_PROGRAM, model_flags());
  for (const bool closed : {true, false}) {
    int ends[2] = {};
    ASSERT_EQ(pipe2(ends, O_CLOEXEC), 0);
    const std::string filling(fcntl(ends[0], F_GETPIPE_SZ), 'x');
    const pid_t child = fork();
    if (child == 0) {
      dup2(ends[1], STDERR_FILENO);
      alarm(120);  // turns a hang into a failure
      _exit(execl("/bin/sh", "sh", "-c", command.c_str(), nullptr));
    }
    ASSERT_GT(child, 0);
    std::string log;
    pollfd ready{.fd = ends[0], .events = POLLIN};
    for (char byte = 0; !log.ends_with("startup complete.\n"); log += byte) {
      ASSERT_TRUE(poll(&ready, 1, 120'000) > 0 && read(ends[0], &byte, 1) == 1) << log;
    }
    if (closed) {
      close(std::exchange(ends[0], -1));
    } else {
      ASSERT_EQ(write(ends[1], filling.data(), filling.size()), std::ssize(filling));
    }
    kill(child, SIGTERM);
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0) << (closed ? "closed" : "full");
    for (const int end : ends) close(end);
  }
}

TEST_F(Program, ABf16ConversionIsNotTakenForFp8) {
  write_checkpoint(model_, tiny_config_json("v3_fp8", R"({"quantization_config": null})"), 1);
  write_file(model_ / "config.json", tiny_config_json("v3_fp8"));
  const std::string serve = fmt::format("serve '{}' --device cpu --port 0 ", model_.string());
  expect_failure(serve + "--quantization fp8", 1, "whose weights are bf16");
  expect_failure(serve + "--activation-dtype fp8", 1, "needs FP8 weights");
}

TEST_F(Program, DummyWeightsTakeEachFormatAndCache) {
  const std::string chat = "chat --temperature 0 --max-tokens 2 " + model_flags();
  for (const auto& [flags, logged] : std::initializer_list<std::pair<const char*, const char*>>{
           {" -q fp8 --kv-cache-dtype fp8", "weights fp8; activations bf16; KV cache fp8"},
           {" -q w8a8_int8 --block-size 1", "weights int8; activations int8; KV cache bf16"},
           {" -q w8a8_int8 --activation-dtype bf16", "weights bf16; activations bf16"},
           {" -q mxfp4 --kv-cache-dtype fp8_e4m3 --block-size 256", "mxfp4"},
           {" -q compressed-tensors", "int4"},
       }) {
    const Outcome outcome = run(chat + flags, "Hello\n");
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr(logged));
  }
}

TEST_F(Program, SamplingDefaultsAndEndTokensReachTheServer) {
  write_file(model_ / "generation_config.json", R"({"do_sample": true, "temperature": 0.5, "top_k": 7})");
  const ModelOptions options{.model = model_,
                             .dummy_weights = true,
                             .seed = 5,
                             .device = DeviceChoice::kCpu,
                             .threads = 1,
                             .engine = {.kv_cache_tokens = 64}};
  for (const bool own : {true, false}) {
    const PreparedModel prepared =
        prepare_model(options, {.model_sampling = own, .generation_overrides = R"({"top_k": 9})"}, quiet_);
    const auto engine = load_engine(prepared, quiet_);
    const ServedModel served = served_model(prepared, *engine);
    EXPECT_EQ(served.sampling.temperature, own ? 0.5F : 1.0F);
    EXPECT_EQ(served.sampling.top_k, 9);
    EXPECT_EQ(served.seed, 5);
    EXPECT_THAT(served.end_tokens, testing::ElementsAre(1, TinyTokenizer::kEos));
  }
}

TEST_F(Program, ChatsAlikeInProcessAndThroughAServer) {
  const std::string chat = "chat --system S --temperature 0 --max-tokens 24 ";
  const std::string input = "\uFEFFHello\r\nHello\r\n/reset\r\nHello";
  const Outcome local = run(chat + model_flags(), input);
  ASSERT_EQ(local.status, 0) << local.err;
  const std::string first = run(chat + model_flags(), "Hello\n").out;
  ASSERT_GT(first.size(), 4);
  EXPECT_THAT(local.out, testing::AllOf(testing::StartsWith(first), testing::EndsWith(first)));
  EXPECT_NE(local.out, first + first + first);

  const PreparedModel prepared = prepare_model({.model = model_,
                                                .dummy_weights = true,
                                                .device = DeviceChoice::kCpu,
                                                .threads = 1,
                                                .engine = {.kv_cache_tokens = 4096}},
                                               {}, quiet_);
  const auto engine = load_engine(prepared, quiet_);
  const ServedModel served = served_model(prepared, *engine);
  Server server({.port = 0, .api_keys = {"key"}, .handle_signals = false}, quiet_);
  const std::string remote = chat + "--url " + server.url();
  const std::jthread serving([&](const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [&] { server.stop(); });
    server.run(served);
  });
  while (run(remote + " --api-key key").err.find("answered 503") != std::string::npos)
    std::this_thread::yield();

  EXPECT_EQ(run(remote + "/v1/ --api-key key", input).out, local.out);
  expect_failure(remote + " --api-key wrong", 1, "answered 401");
  EXPECT_THAT(run(remote + " --api-key key other", input).err, HasSubstr("answered 404"));
}

TEST_F(Program, ChatsAlikeOnSeveralRanks) {
  const std::string chat = "chat --temperature 0 --max-tokens 8 " + model_flags();
  const Outcome many = run(chat + " -dp 2", "Hello\n");
  EXPECT_EQ(many.status, 0) << many.err;
  EXPECT_EQ(many.out, run(chat, "Hello\n").out);
  EXPECT_THAT(many.err, HasSubstr("Layout: 2 ranks"));
}

TEST_F(Program, VerifiesALayout) {
  const Outcome outcome = run("verify " + moe_flags() + " -dp 2 -ep --deepep-mode normal --json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto report = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(report["same"], true);
  EXPECT_EQ(report["reference"]["ranks"], 1);
  EXPECT_EQ(report["steps"][0]["exchange"], "high-throughput");
  EXPECT_THAT(outcome.err, HasSubstr("--deepep-mode normal"));
  EXPECT_THAT(outcome.err, HasSubstr("Probe: every pair of ranks passed in high-throughput mode"));
}

TEST_F(Program, VerifiesOnNodesWhoseReferenceNeedsBoth) {
  const std::string line = "verify " + moe_flags() + " -tp 2 -ep";
  const auto [first, second] = run_nodes(line, line);
  EXPECT_EQ(first.status, 0) << first.err;
  EXPECT_EQ(second.status, 0) << second.err;
  EXPECT_THAT(first.out, HasSubstr("SAME"));
  EXPECT_THAT(first.out, HasSubstr("it is its own reference"));
  EXPECT_EQ(second.out, "");
}

TEST_F(Program, NodesThatDifferBothSayHow) {
  const std::filesystem::path other = folder_.path() / "other";
  write_checkpoint(model_, tiny_config_json("v3"), 1);
  write_checkpoint(other, tiny_config_json("v3", R"({"routed_scaling_factor": 7})"), 2);
  const auto line = [](const std::filesystem::path& model, int page_size) {
    return fmt::format("serve '{}' --device cpu --port 0 --skip-tokenizer-init -dp 2 -ep --block-size {}",
                       model.string(), page_size);
  };
  for (const Outcome& outcome : run_nodes(line(model_, 16), line(other, 32))) {
    EXPECT_EQ(outcome.status, 1);
    for (const char* term : {"the weights", "routed_scaling_factor", "--block-size"}) {
      EXPECT_THAT(outcome.err, HasSubstr(term));
    }
    EXPECT_THAT(outcome.err, Not(testing::AnyOf(HasSubstr("--max-num-seqs"), HasSubstr("Loaded"))));
  }
}

TEST_F(Program, BenchesTheExchange) {
  expect_failure("bench exchange a/b", 2, "takes no MODEL");
  const Outcome outcome = run(
      "bench exchange --device cpu --modes low_latency --ranks 2 4 --nodes 2 --tokens 3 --hidden-size 128 "
      "--repeats 1 --json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto cases = nlohmann::json::parse(outcome.out)["cases"];
  ASSERT_EQ(cases.size(), 2U);
  EXPECT_EQ(cases[1]["ranks"], 4);
}

TEST_F(Program, BenchTransferAndBenchRouteReportWhatTheyMoved) {
  const Outcome transfer =
      run("bench transfer --device cpu --prompt-tokens 100 --layers 40 --repeats 1 --json");
  ASSERT_EQ(transfer.status, 0) << transfer.err;
  EXPECT_EQ(nlohmann::json::parse(transfer.out)["bytes"], 112 * 40 * 576 * 2);
  const Outcome route = run("bench route --requests 3 --streams 20 --stream-tokens 2");
  EXPECT_EQ(route.status, 0) << route.err;
  EXPECT_THAT(route.out, HasSubstr("20 streams of 2 tokens"));
  expect_failure("route --prefill ftp://localhost", 2, "--prefill");
}

TEST_F(Program, PlansEachSideByItself) {
  const auto weights_of = [](const std::string& role) {
    const Outcome outcome = run("plan " + moe_flags() + " --json --additional-config.afd.role=" + role);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return nlohmann::json::parse(outcome.out)["weights"];
  };
  EXPECT_EQ(weights_of("attention")["routed_experts"], 0);
  EXPECT_GT(weights_of("ffn")["routed_experts"], 0);
  EXPECT_EQ(weights_of("ffn")["shared_experts"], 0);
}

TEST_F(Program, BenchesExperts) {
  expect_failure("bench experts --formats fp4", 2, "--formats");
  const Outcome outcome =
      run("bench experts --device cpu --formats int8 mxfp4 --expert-widths 96 --tokens 3 --hidden-size 64 "
          "--experts 8 "
          "--repeats 1 --json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto cases = nlohmann::json::parse(outcome.out)["cases"];
  ASSERT_EQ(cases.size(), 2U);
  EXPECT_EQ(cases[1]["format"], "mxfp4");
  EXPECT_EQ(cases[1]["rows_per_expert"], 3 * 6 / 8.0);
}

TEST_F(Program, BenchesOverlap) {
  const std::string bench =
      "bench overlap " + moe_flags() +
      " -dp 2 -ep --dbo-decode-token-threshold 4 --dbo-prefill-token-threshold 32 "
      "--prefill-tokens 32 --prompt-tokens 4 --decode-steps 2 --prefill-steps 1 --batch-size ";
  expect_failure(bench + "3", 1, "would not be split");
  expect_failure("bench overlap " + moe_flags(), 2, "two nodes or more");
  const Outcome outcome = run(bench + "4 --json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto report = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(report["same_bits"], true);
  ASSERT_EQ(report["cases"].size(), 2U);
  for (const auto& timed : report["cases"]) {
    EXPECT_EQ(timed["steps"], "low-latency, split, eager");
    EXPECT_DOUBLE_EQ(timed["layer_bytes"].get<double>() / timed["layer_seconds"].get<double>(),
                     timed["bandwidth"]["bytes_per_second"].get<double>());
  }
}

TEST_F(Program, ComparesItsKernelsAtStartUpWhenAsked) {
  const std::string plan =
      "plan " + std::filesystem::absolute("models/test-model").string() + " --device cpu";
  const Outcome outcome = run(plan + " --check-kernels");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, testing::HasSubstr("agree with the CPU's"));
  EXPECT_THAT(run(plan).err, testing::Not(testing::HasSubstr("Kernels:")));
}

TEST_F(Program, RefusesAnAmdGpuThatItWasNotBuiltFor) {
  expect_failure("verify --kernels --device hip", 1,
                 "--device hip cannot be used: this build has no HIP back end");
  expect_failure("verify some/model --kernels", 2, "takes no model");
}

TEST_F(Program, ChatSurvivesCtrlC) {
  // Greedy with random weights falls into a cycle, so this answer would run to the end of the context.
  Session session("chat --temperature 0 --max-model-len 60000 --hf-overrides.max_position_embeddings=60000 " +
                  model_flags() + " --max-total-tokens 60000");
  session.await("\n> ");
  session.type("Hello\n");
  session.await("Hello\r\n", 1);
  session.type("\x03");
  session.await("[stopped]");
  session.await("> ");
  session.type("half a line\x03");
  session.await("> ");
  session.type("/quit\n");
  EXPECT_EQ(session.wait(), 0);
}

}  // namespace
}  // namespace baleen
