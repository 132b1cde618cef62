// Greedy answers of two servers, token by token. Once they part, later tokens say nothing and are not
// compared.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "eval/files.h"
#include "eval/haystack.h"
#include "eval/progress.h"

namespace baleen::eval {
namespace {

constexpr std::string_view kCommand = "eval compare";
constexpr int kUsualTokens = 64;
constexpr int kUsualConcurrency = 8;

struct Sample {
  std::string prompt;
  std::vector<std::string> tokens;
  std::vector<double> logprobs;
  std::string error;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Sample, prompt, tokens, logprobs, error)

std::vector<std::string> usual_prompts() {
  std::vector<std::string> prompts = {
      "The largest animal that has ever lived is",
      "def median(values):\n    \"\"\"Returns the middle value.\"\"\"\n",
      "A ferry leaves at 9:40 and the crossing takes 95 minutes. It arrives at",
      "Pour faire du pain, il faut",
      "海洋覆盖了地球表面的",
      "SELECT port, COUNT(*) FROM voyages",
      "Dear harbour master,\n\nI am writing to",
      "1, 1, 2, 3, 5, 8,",
  };
  for (const int words : {100, 400, 1200}) prompts.push_back(Haystack(words, 0).user + "\n");
  return prompts;
}

void take_answer(const client::Reply& reply, Sample& sample) {
  sample.error = reply.error;
  if (!sample.error.empty()) return;
  const Json answer = reply.json();
  try {
    client::value_at(answer, "/choices/0/logprobs/tokens").get_to(sample.tokens);
    client::value_at(answer, "/choices/0/logprobs/token_logprobs").get_to(sample.logprobs);
  } catch (const Json::exception&) {
    sample.error = "the answer has no tokens with log-probabilities";
  }
  if (sample.tokens.size() != sample.logprobs.size())
    sample.error = "the answer lacks a log-probability for some tokens";
}

std::vector<Sample> ask(const Setting& setting, const client::Client& server,
                        std::span<const std::string> prompts, int max_tokens) {
  const auto count = static_cast<int>(prompts.size());
  std::vector<Sample> samples(count);
  Progress progress(setting, server.url(), count);
  server.run({.count = count,
              .concurrency = setting.concurrency.value_or(kUsualConcurrency),
              .make =
                  [&](int i) {
                    samples[i].prompt = prompts[i];
                    return client::Call{"/v1/completions", dump({{"model", server.model()},
                                                                 {"prompt", prompts[i]},
                                                                 {"temperature", 0},
                                                                 {"max_tokens", max_tokens},
                                                                 {"logprobs", 1}})};
                  },
              .take =
                  [&](int i, client::Reply& reply) {
                    take_answer(reply, samples[i]);
                    progress.advance(!samples[i].error.empty());
                  }});
  return samples;
}

struct Comparison {
  int prompts = 0;
  int identical_prompts = 0;
  size_t tokens = 0;
  size_t identical_tokens = 0;
  double largest_gap = 0;
  std::vector<std::string> partings;

  void add(size_t number, const Sample& own, const Sample& other) {
    const auto same =
        static_cast<size_t>(std::ranges::mismatch(own.tokens, other.tokens).in1 - own.tokens.begin());
    const size_t longer = std::max(own.tokens.size(), other.tokens.size());
    ++prompts;
    tokens += longer;
    identical_tokens += same;
    for (size_t i = 0; i < same; ++i)
      largest_gap = std::max(largest_gap, std::abs(own.logprobs[i] - other.logprobs[i]));
    const auto token_of = [&](const Sample& sample) {
      return same < sample.tokens.size()
                 ? fmt::format("{:?} ({:.4f})", sample.tokens[same], sample.logprobs[same])
                 : "the end";
    };
    if (same == longer) {
      ++identical_prompts;
    } else {
      partings.push_back(fmt::format("prompt {} parts at token {}: {} against {}", number, same + 1,
                                     token_of(own), token_of(other)));
    }
  }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Comparison, prompts, identical_prompts, tokens,
                                                  identical_tokens, largest_gap, partings)

Report report_of(Json run, const std::vector<Sample>& own, const std::vector<Sample>& other,
                 const CompareOptions& options) {
  constexpr size_t kShownPartings = 10;
  Report report;
  Comparison comparison;
  for (size_t i = 0; i < own.size(); ++i) {
    const std::string& error = own[i].error.empty() && !other.empty() ? other[i].error : own[i].error;
    if (error.empty() && !other.empty()) comparison.add(i + 1, own[i], other[i]);
    if (error.empty() || !report.reason.empty()) continue;
    report.verdict = Verdict::kNoResult;
    report.reason = fmt::format("prompt {} was not answered: {}", i + 1, printable(error));
  }
  if (other.empty()) {
    report.table =
        fmt::format("Answered {} of {} prompts.\n", std::ranges::count(own, "", &Sample::error), own.size());
  } else {
    run["against"] = options.against;
    run.update(Json(comparison));
    report.table = fmt::format(
        "Identical answers:    {} of {}\nIdentical tokens:     {} of {}\nLargest logprob gap:  {:.3g}\n",
        comparison.identical_prompts, comparison.prompts, comparison.identical_tokens, comparison.tokens,
        comparison.largest_gap);
    for (size_t i = 0; i < std::min(comparison.partings.size(), kShownPartings); ++i)
      report.table += fmt::format("  {}\n", comparison.partings[i]);
  }
  if (report.reason.empty() && options.max_gap &&
      (!comparison.partings.empty() || comparison.largest_gap > *options.max_gap)) {
    report.verdict = Verdict::kFailed;
    report.reason = comparison.partings.empty() ? fmt::format("the largest gap is over {}", *options.max_gap)
                                                : comparison.partings.front();
  }
  run["samples"] = own;
  report.json = dump(run, 1);
  return report;
}

}  // namespace

Report run_compare(const Setting& setting, const CompareOptions& options) {
  std::error_code absent;
  const bool saved = !options.against.empty() && (std::filesystem::exists(options.against, absent) ||
                                                  options.against.find(':') == std::string::npos);
  setting.check_outputs({options.prompts, saved ? options.against : ""});
  std::vector<std::string> prompts =
      options.prompts.empty() ? usual_prompts() : read_prompts(options.prompts);
  int max_tokens = options.max_tokens.value_or(kUsualTokens);
  std::vector<Sample> other;
  if (saved) {
    read_run(options.against, kCommand, [&](const Json& run) {
      run.at("samples").get_to(other);
      max_tokens = run.at("max_tokens");
    });
    std::vector<std::string> its_own;
    for (const Sample& sample : other) {
      require(!sample.error.empty() || sample.tokens.size() == sample.logprobs.size(),
              "{} is damaged: it lacks log-probabilities", options.against);
      its_own.push_back(sample.prompt);
    }
    require(!other.empty(), "{} is damaged: it has no samples", options.against);
    require((options.prompts.empty() || prompts == its_own) &&
                options.max_tokens.value_or(max_tokens) == max_tokens,
            "{} was saved with other prompts or another --max-tokens; leave those flags out",
            options.against);
    prompts = std::move(its_own);
  }

  const client::Client server = setting.connect();
  if (!saved && !options.against.empty()) {
    Setting second = setting;
    second.endpoint.url = options.against;
    other = ask(setting, second.connect(), prompts, max_tokens);
  }
  Json run = begin_run(kCommand, server.endpoint());
  run["max_tokens"] = max_tokens;
  return report_of(std::move(run), ask(setting, server, prompts, max_tokens), other, options);
}

}  // namespace baleen::eval
