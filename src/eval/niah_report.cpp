#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "eval/niah.h"
#include "eval/svg.h"

namespace baleen::eval {
namespace {

const char* outcome_of(const NiahTrial& trial) {
  return trial.recall ? "answered" : trial.timed_out ? "timeout" : "error";
}

Json json_of(const NiahTrial& trial) {
  Json json = {
      {"seed", trial.seed}, {"outcome", outcome_of(trial)}, {"score", nullptr}, {"seconds", trial.seconds}};
  if (trial.recall) {
    json.update({{"score", trial.recall->score()},
                 {"needles", trial.needles},
                 {"found", trial.recall->found},
                 {"invented", trial.recall->invented},
                 {"answer", trial.answer},
                 {"prompt_tokens", trial.prompt_tokens}});
  } else {
    json["error"] = trial.error;
  }
  return json;
}

// How the length compares with the baseline's, over the seeds that both answered.
Json change_from(const NiahLength& length, std::span<const NiahLength> baseline) {
  const auto old = std::ranges::find(baseline, length.words, &NiahLength::words);
  if (old == baseline.end()) return nullptr;
  int both = 0;
  int same = 0;
  double before = 0;
  double after = 0;
  for (const NiahTrial& trial : length.trials) {
    const auto earlier = std::ranges::find(old->trials, trial.seed, &NiahTrial::seed);
    if (earlier == old->trials.end()) continue;
    const std::optional<Recall>& recall = earlier->recall;
    if (!recall || !trial.recall) continue;
    ++both;
    same += earlier->answer == trial.answer ? 1 : 0;
    before += recall->score();
    after += trial.recall->score();
  }
  if (both == 0) return nullptr;
  return {{"mean", before / both},
          {"change", (after - before) / both},
          {"compared", both},
          {"same_answers", same}};
}

std::string row_of(const NiahLength& length, const Json& change) {
  std::vector<std::string> scores;
  double seconds = 0;
  int tokens = 0;
  for (const NiahTrial& trial : length.trials) {
    scores.push_back(trial.recall ? std::to_string(trial.recall->score()) : outcome_of(trial));
    seconds = std::max(seconds, trial.seconds);
    tokens = std::max(tokens, trial.prompt_tokens);
  }
  const std::optional<double> mean = length.mean();
  std::string row =
      fmt::format("{:>8}{:>9}{:>7}{:>10.1f} s   {}", length.words, tokens > 0 ? std::to_string(tokens) : "-",
                  mean ? fmt::format("{:.1f}", *mean) : "-", seconds, fmt::join(scores, " "));
  if (change.is_null()) return row + "\n";
  return fmt::format("{}   (baseline {:.1f}, {:+.1f}; {} of {} answers the same)\n", row,
                     change["mean"].get<double>(), change["change"].get<double>(),
                     change["same_answers"].get<int>(), change["compared"].get<int>());
}

std::string heat_map(const std::string& model, std::span<const NiahLength> lengths) {
  constexpr double kLeft = 90, kTop = 44, kWidth = 90, kHeight = 28;
  const double right = kLeft + kWidth * static_cast<double>(lengths.size());
  const double bottom = kTop + kHeight * kNeedles;
  Svg svg(static_cast<int>(std::max(right + 30, 480.0)), static_cast<int>(bottom + 56),
          fmt::format("Needles found, by depth: {:.40}", model));
  svg.text((kLeft + right) / 2, bottom + 42, "words");
  for (int depth = 0; depth < kNeedles; ++depth)
    svg.text(kLeft - 8, kTop + kHeight * depth + 19, fmt::format("{} to {}%", 10 * depth, 10 * depth + 10),
             "end");
  for (double x = kLeft; const NiahLength& length : lengths) {
    svg.text(x + kWidth / 2, bottom + 20, std::to_string(length.words));
    for (int depth = 0; depth < kNeedles; ++depth) {
      int answered = 0;
      int found = 0;
      for (const NiahTrial& trial : length.trials) {
        answered += trial.recall ? 1 : 0;
        found += trial.recall && trial.recall->found[depth] ? 1 : 0;
      }
      // From orange for none to blue for all.
      const auto shade = [&](double none, double all) {
        return std::lround(std::lerp(none, all, 1.0 * found / answered));
      };
      svg.box(x, kTop + kHeight * depth, kWidth - 2, kHeight - 2,
              answered == 0
                  ? "#ddd"
                  : fmt::format("#{:02x}{:02x}{:02x}", shade(245, 125), shade(140, 185), shade(70, 235)));
      svg.text(x + kWidth / 2, kTop + kHeight * depth + 18,
               answered == 0 ? "no result" : fmt::format("{} of {}", found, answered));
    }
    x += kWidth;
  }
  return svg.finish();
}

std::pair<Verdict, std::string> judge(std::span<const NiahLength> lengths, double min_score) {
  for (const NiahLength& length : lengths) {
    if (!length.mean())
      return {Verdict::kNoResult, fmt::format("there is no result at {} words", length.words)};
  }
  for (const NiahLength& length : lengths) {
    if (const double mean = length.mean().value_or(0); mean < min_score)
      return {Verdict::kFailed,
              fmt::format("the mean at {} words is {:.2f}, under {}", length.words, mean, min_score)};
    for (const NiahTrial& trial : length.trials) {
      if (trial.recall && trial.recall->score() == 0)
        return {Verdict::kFailed, fmt::format("seed {} scored zero at {} words", trial.seed, length.words)};
    }
  }
  return {};
}

}  // namespace

std::optional<double> NiahLength::mean() const {
  double sum = 0;
  int answered = 0;
  for (const NiahTrial& trial : trials) {
    sum += trial.recall ? trial.recall->score() : 0;
    answered += trial.recall ? 1 : 0;
  }
  return answered > 0 ? std::optional(sum / answered) : std::nullopt;
}

std::vector<NiahLength> read_niah_baseline(const std::filesystem::path& path) {
  std::vector<NiahLength> lengths;
  read_run(path, kNiahCommand, [&](const Json& run) {
    for (const Json& length : run.at("lengths")) {
      lengths.push_back({length.at("words")});
      for (const Json& trial : length.at("trials")) {
        if (trial.at("outcome") != "answered") continue;
        lengths.back().trials.push_back(
            {.seed = trial.at("seed"),
             .recall = Recall{trial.at("found"), std::vector<std::string_view>(trial.at("invented").size())},
             .answer = trial.at("answer")});
      }
    }
  });
  return lengths;
}

Report report_niah(Json run, std::span<const NiahLength> lengths, std::span<const NiahLength> baseline,
                   double min_score) {
  Report report{.svg = heat_map(run["model"], lengths)};
  std::tie(report.verdict, report.reason) = judge(lengths, min_score);
  run.update({{"passed", report.verdict == Verdict::kPassed},
              {"exit_status", report.verdict},
              {"reason", report.reason},
              {"min_score", min_score}});
  report.table = fmt::format("{:>8}{:>9}{:>7}{:>12}   {}\n", "words", "tokens", "mean", "slowest",
                             "scores of 10, by seed");
  std::set<std::string> errors;
  for (const NiahLength& length : lengths) {
    const std::optional<double> mean = length.mean();
    Json json = {{"words", length.words},
                 {"mean", mean ? Json(*mean) : Json()},
                 {"baseline", change_from(length, baseline)}};
    for (const NiahTrial& trial : length.trials) {
      json["trials"].push_back(json_of(trial));
      if (!trial.recall) errors.insert(printable(trial.error));
    }
    report.table += row_of(length, json["baseline"]);
    run["lengths"].push_back(std::move(json));
  }
  for (const std::string& error : errors) report.table += fmt::format("Not answered: {}\n", error);
  report.table += report.verdict == Verdict::kPassed
                      ? "\nPASS\n"
                      : fmt::format("\n{}: {}\n", report.verdict == Verdict::kFailed ? "FAIL" : "NO RESULT",
                                    report.reason);
  report.json = dump(run, 1);
  return report;
}

}  // namespace baleen::eval
