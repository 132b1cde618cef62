#include <algorithm>

#include "cli/flags.h"

namespace baleen {
namespace {

constexpr int kMostRequests = 1'000'000;
constexpr int kMostTokens = 1 << 24;
constexpr double kLongestSeconds = 7 * 86400;

// In order, and each once.
std::vector<int> distinct(const Argument& a, int min, int max) {
  std::vector<int> numbers;
  for (const int number : a.integers(min)) {
    if (number > max) a.invalid(fmt::format("whole numbers from {} to {}", min, max));
    if (std::ranges::count(numbers, number) == 0) numbers.push_back(number);
  }
  return numbers;
}

std::vector<double> rates_in(const Argument& a) {
  std::vector<double> rates;
  for (const std::string& value : a.texts()) {
    for (size_t begin = 0, end = 0; (begin = value.find_first_not_of(", ", end)) != std::string::npos;) {
      end = value.find_first_of(", ", begin);
      const Argument one{a.name, {value.substr(begin, end - begin)}};
      rates.push_back(one.is({"inf"}) ? 0 : one.real(1e-3, 1e6));
    }
  }
  return rates;
}

Flag concurrency_flag(std::string_view help) {
  return {"--concurrency --num-concurrent", "N", help,
          [](auto& a, auto& s) { s.eval.setting.concurrency = a.integer(1, kMostRequests); }};
}

Flag baseline_flag() {
  return {"--baseline", "FILE", "Compare with a saved run",
          [](auto& a, auto& s) { s.eval.setting.baseline = a.text(); }};
}

Flag prompts_flag(std::filesystem::path& (*place)(Settings&)) {
  return {"--prompts --dataset-path", "FILE", "A prompt on each line, as text or as JSON with a prompt",
          [place](auto& a, auto& s) { place(s) = a.text(); }};
}

}  // namespace

FlagGroup client_flags() {
  return {"Client",
          {
              {"--base-url --url", "URL", "The server, with or without /v1 (default http://127.0.0.1:8000)",
               [](auto& a, auto& s) { s.eval.setting.endpoint.url = a.text(); }},
              {"--model", "NAME", "Default: the first that the server lists",
               [](auto& a, auto& s) { s.eval.setting.endpoint.model = a.text(); }},
              {"--api-key", "KEY", "Also BALEEN_API_KEY, VLLM_API_KEY or OPENAI_API_KEY",
               [](auto& a, auto& s) { s.server.api_keys = {a.text()}; }},
              {"--insecure", "", "Accept any HTTPS certificate; SSL_CERT_FILE names those to trust",
               [](auto& a, auto& s) { s.eval.setting.endpoint.insecure = a.on(); }},
              {"--timeout", "SECONDS", "For each request (default 1800)",
               [](auto& a, auto& s) {
                 s.eval.setting.endpoint.timeout_seconds = a.real(0.001, kLongestSeconds);
               }},
              {"--ready-timeout", "SECONDS",
               "Wait so long for the server to be ready (default: --timeout for eval niah, and otherwise 0)",
               [](auto& a, auto& s) { s.eval.setting.ready_seconds = a.real(0, kLongestSeconds); }},
              {"--save", "FILE", "Write the run as --json prints it",
               [](auto& a, auto& s) { s.eval.setting.save = a.text(); }},
              json_flag(),
          }};
}

FlagGroup niah_flags() {
  using eval::NiahOptions;
  return {"Needles in a haystack",
          {
              {"--words", "N...", "Lengths, 10 to 4,000,000 (default 2000,8000,20000,35000)",
               [](auto& a, auto& s) {
                 s.eval.niah.words = distinct(a, NiahOptions::kFewestWords, NiahOptions::kMostWords);
                 s.eval.niah.tokens.clear();
               }},
              {"--tokens", "N...", "Lengths in the server's tokens, in place of --words",
               [](auto& a, auto& s) { s.eval.niah.tokens = distinct(a, 100, NiahOptions::kMostWords); }},
              {"--seeds", "N...", "A haystack of each length for each (default 0,1,2)",
               [](auto& a, auto& s) { s.eval.niah.seeds = distinct(a, 0, INT32_MAX); }},
              {"--min-score", "X", "The lowest mean of a length that passes (default 8)",
               [](auto& a, auto& s) { s.eval.niah.min_score = a.real(0, 10); }},
              {"--max-tokens", "N", "Of an answer (default 2048)",
               [](auto& a, auto& s) { s.eval.niah.max_tokens = a.integer(1, kMostTokens); }},
              {"--warmup", "", "First send one prompt of each length (on by default)",
               [](auto& a, auto& s) { s.eval.niah.warm_up = a.on(); }},
              concurrency_flag("Requests at once (default 1)"),
              baseline_flag(),
              {"--heatmap --svg", "FILE", "Write an SVG of the needles found, by length and depth",
               [](auto& a, auto& s) { s.eval.setting.picture = a.text(); }},
          }};
}

FlagGroup gsm8k_flags() {
  return {"GSM8K",
          {
              {"--data --data-path", "PATH",
               "JSON lines with question and answer, or a folder with test.jsonl and train*.jsonl (default: "
               "from the hub)",
               [](auto& a, auto& s) { s.eval.gsm8k.data = a.text(); }},
              {"--fewshot-data", "FILE", "The shots are its first problems",
               [](auto& a, auto& s) { s.eval.gsm8k.shot_data = a.text(); }},
              {"--num-fewshot --num-shots", "N", "Worked problems before each question (default 5)",
               [](auto& a, auto& s) { s.eval.gsm8k.shots = a.integer(0, 100); }},
              {"--limit --num-questions", "N", "Ask only the first so many",
               [](auto& a, auto& s) { s.eval.gsm8k.limit = a.integer(1); }},
              {"--max-tokens", "N", "Of an answer (default 256)",
               [](auto& a, auto& s) { s.eval.gsm8k.max_tokens = a.integer(1, kMostTokens); }},
              {"--min-accuracy", "X", "Exit with 4 if the flexible accuracy is lower",
               [](auto& a, auto& s) { s.eval.gsm8k.min_accuracy = a.real(0, 1); }},
              {"--dataset-server", "URL", "A mirror of the hub's data set viewer",
               [](auto& a, auto& s) { s.eval.gsm8k.rows_url = a.text(); }},
              concurrency_flag("Requests at once (default 32)"),
          }};
}

FlagGroup compare_flags() {
  return {"Comparison",
          {
              {"--against --baseline", "URL|FILE", "A second server, which gets the same key, or a saved run",
               [](auto& a, auto& s) { s.eval.compare.against = a.text(); }},
              prompts_flag([](Settings& s) -> auto& { return s.eval.compare.prompts; }),
              {"--max-tokens", "N", "Of an answer (default 64)",
               [](auto& a, auto& s) { s.eval.compare.max_tokens = a.integer(1, kMostTokens); }},
              {"--max-gap", "X", "Exit with 4 if any token differs, or a log-probability by more than this",
               [](auto& a, auto& s) { s.eval.compare.max_gap = a.real(0, 1000); }},
              concurrency_flag("Requests at once (default 8)"),
          }};
}

FlagGroup load_flags() {
  return {
      "Load test",
      {
          {"--input-len --random-input-len", "N...", "Words in a random prompt (default 512)",
           [](auto& a, auto& s) { s.eval.load.input_lengths = distinct(a, 1, kMostTokens); }},
          {"--output-len --random-output-len", "N...", "Tokens in an answer (default 128)",
           [](auto& a, auto& s) { s.eval.load.output_lengths = distinct(a, 1, kMostTokens); }},
          {"--max-concurrency --concurrency", "N...", "Requests at once (default: no limit)",
           [](auto& a, auto& s) { s.eval.load.concurrencies = distinct(a, 1, kMostRequests); }},
          {"--request-rate", "X...", "Requests a second, at random times (default inf)",
           [](auto& a, auto& s) { s.eval.load.rates = rates_in(a); }},
          {"--num-prompts", "N",
           "Requests in each run (default: a file's prompts, or 4 times the concurrency and at least 100)",
           [](auto& a, auto& s) { s.eval.load.requests = a.integer(1, kMostRequests); }},
          prompts_flag([](Settings& s) -> auto& { return s.eval.load.prompts; }),
          {"--random-vocab", "N",
           "Send random token ids below this in place of words, so that lengths are exact",
           [](auto& a, auto& s) { s.eval.load.vocabulary = a.integer(1); }},
          {"--seed", "N", "Default: a new one, so that a second run does not find its prompts in a cache",
           [](auto& a, auto& s) { s.eval.load.seed = a.size(0); }},
          {"--chat", "", "Use the chat route", [](auto& a, auto& s) { s.eval.load.chat = a.on(); }},
          baseline_flag(),
          {"--show", "FILE", "Report a saved run, and send nothing",
           [](auto& a, auto& s) { s.eval.load.saved = a.text(); }},
          {"--plot --svg", "FILE", "Write an SVG of latency against throughput",
           [](auto& a, auto& s) { s.eval.setting.picture = a.text(); }},
      }};
}

}  // namespace baleen
