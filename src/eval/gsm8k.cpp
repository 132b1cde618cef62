#include "eval/gsm8k.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "eval/progress.h"

namespace baleen::eval {
namespace {

constexpr int kUsualConcurrency = 32;
constexpr std::array<std::string_view, 3> kStops = {"Question:", "</s>", "<|im_end|>"};
constexpr std::array kFilters = {std::pair{"strict", strict_answer}, std::pair{"flexible", flexible_answer}};

std::string asking(const Problem& problem) { return fmt::format("Question: {}\nAnswer:", problem.question); }

Json grade(const Problem& problem, const client::Reply& reply) {
  const Json answer = reply.json();
  Json sample = {{"expected", bare_answer(problem.answer)}};
  if (!reply.error.empty() || !client::value_at(answer, "/choices/0/text").is_string() ||
      client::text_at(answer, "/choices/0/finish_reason") == "abort") {
    sample["error"] = reply.error.empty() ? "the answer is not a whole completion" : reply.error;
    return sample;
  }
  std::string text = client::text_at(answer, "/choices/0/text");
  for (const std::string_view stop : kStops) text.resize(std::min(text.find(stop), text.size()));
  for (const auto& [name, filter] : kFilters) {
    const std::optional<std::string_view> given = filter(text);
    sample[name] = {{"answer", given ? Json(*given) : Json()},
                    {"right", given && bare_answer(*given) == bare_answer(problem.answer)}};
  }
  sample["text"] = text;
  return sample;
}

Report report_of(Json run, const std::vector<Json>& samples, const Gsm8kOptions& options) {
  const auto unanswered = [](const Json& sample) { return sample.contains("error"); };
  const ptrdiff_t failed = std::ranges::count_if(samples, unanswered);
  const ptrdiff_t answered = std::ssize(samples) - failed;
  run.update({{"num_fewshot", options.shots},
              {"problems", samples.size()},
              {"answered", answered},
              {"failed", failed}});
  Report report{
      .table = fmt::format("GSM8K with {} shots: {} problems answered, and {} not\n\n{:<10}{:>10}{:>16}\n",
                           options.shots, answered, failed, "match", "accuracy", "standard error")};
  for (const auto& [name, filter] : kFilters) {
    const auto right = std::ranges::count_if(
        samples, [&](const Json& sample) { return !unanswered(sample) && sample[name]["right"] == true; });
    const double accuracy = static_cast<double>(right) / static_cast<double>(answered);
    const double error = std::sqrt(accuracy * (1 - accuracy) / static_cast<double>(answered - 1));
    run[name] = {{"right", right}, {"accuracy", accuracy}, {"standard_error", error}};
    const auto cell = [](double value) { return std::isnan(value) ? "-" : fmt::format("{:.4f}", value); };
    report.table += fmt::format("{:<10}{:>10}{:>16}\n", name, cell(accuracy), cell(error));
  }
  if (failed > 0) {
    report.verdict = Verdict::kNoResult;
    report.reason = fmt::format("{} problems were not answered, the first because {}", failed,
                                printable(std::ranges::find_if(samples, unanswered)->at("error")));
  } else if (const double accuracy = run["flexible"]["accuracy"]; accuracy < options.min_accuracy) {
    report.verdict = Verdict::kFailed;
    report.reason = fmt::format("the flexible accuracy is {:.4f}, under {}", accuracy, options.min_accuracy);
  }
  run["samples"] = samples;
  report.json = dump(run, 1);
  return report;
}

}  // namespace

Report run_gsm8k(const Setting& setting, const Gsm8kOptions& options) {
  const Gsm8kData data = load_gsm8k(options, setting);
  std::string shots;
  for (const Problem& shot : data.shots) shots += fmt::format("{} {}\n\n", asking(shot), shot.answer);

  const client::Client server = setting.connect();
  const auto count = static_cast<int>(data.problems.size());
  std::vector<Json> samples(count);
  Progress progress(setting, "GSM8K", count);
  server.run({.count = count,
              .concurrency = setting.concurrency.value_or(kUsualConcurrency),
              .make =
                  [&](int i) {
                    return client::Call{"/v1/completions", dump({{"model", server.model()},
                                                                 {"prompt", shots + asking(data.problems[i])},
                                                                 {"temperature", 0},
                                                                 {"max_tokens", options.max_tokens},
                                                                 {"stop", kStops}})};
                  },
              .take =
                  [&](int i, client::Reply& reply) {
                    samples[i] = grade(data.problems[i], reply);
                    progress.advance(samples[i].contains("error"));
                  }});
  return report_of(begin_run("eval gsm8k", server.endpoint()), samples, options);
}

}  // namespace baleen::eval
