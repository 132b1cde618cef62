#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "eval/load.h"
#include "eval/svg.h"

namespace baleen::eval {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LoadPoint, input_length, output_length, concurrency, request_rate)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Spread, count, mean, median, p99)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LoadResult, point, completed, failed, failures, seconds, input_tokens,
                                   cached_tokens, output_tokens, requests_per_second, input_tokens_per_second,
                                   output_tokens_per_second, ttft_ms, tpot_ms, itl_ms, latency_ms)

namespace {

std::string load_of(const LoadPoint& point) {
  const std::string rate = point.request_rate > 0 ? fmt::format("{:g} a second", point.request_rate) : "";
  if (point.concurrency == 0) return rate.empty() ? "all at once" : rate;
  return fmt::format("{} at once{}{}", point.concurrency, rate.empty() ? "" : ", ", rate);
}

std::string title_of(const LoadPoint& point) {
  return fmt::format("{} in, {} out; {}",
                     point.input_length > 0 ? std::to_string(point.input_length) : "a file's prompts",
                     point.output_length, load_of(point));
}

constexpr std::array kSpreads = {
    std::pair{"TTFT", &LoadResult::ttft_ms}, std::pair{"TPOT", &LoadResult::tpot_ms},
    std::pair{"ITL", &LoadResult::itl_ms}, std::pair{"Latency", &LoadResult::latency_ms}};

std::string table_of(const LoadResult& result) {
  std::string text = fmt::format(
      "{}\n{} completed and {} failed in {:.2f} s: {:.2f} requests, {:.1f} input and {:.1f} output tokens a "
      "second\n",
      title_of(result.point), result.completed, result.failed, result.seconds, result.requests_per_second,
      result.input_tokens_per_second, result.output_tokens_per_second);
  if (result.cached_tokens > 0)
    text += fmt::format("{} of {} input tokens came from the server's cache\n", result.cached_tokens,
                        result.input_tokens);
  for (const auto& [why, count] : result.failures)
    text += fmt::format("{} failed: {}\n", count, printable(why));
  text += fmt::format("{:<10}{:>12}{:>12}{:>12}\n", "ms", "mean", "median", "P99");
  for (const auto& [name, member] : kSpreads) {
    if (const Spread& spread = result.*member; spread.count > 0)
      text += fmt::format("{:<10}{:12.2f}{:12.2f}{:12.2f}\n", name, spread.mean, spread.median, spread.p99);
  }
  return text;
}

std::string change_table(const LoadResult& before, const LoadResult& after) {
  std::string text =
      fmt::format("{}\n{:<24}{:>12}{:>12}{:>10}\n", title_of(after.point), "", "before", "after", "change");
  const auto row = [&](const std::string& name, double old, double now, int digits = 2) {
    text += fmt::format("{:<24}{:12.{}f}{:12.{}f}{:>10}\n", name, old, digits, now, digits,
                        old > 0 ? fmt::format("{:+.1f}%", 100 * (now / old - 1)) : "-");
  };
  row("Failed", before.failed, after.failed, 0);
  row("Requests a second", before.requests_per_second, after.requests_per_second);
  row("Input tokens a second", before.input_tokens_per_second, after.input_tokens_per_second);
  row("Output tokens a second", before.output_tokens_per_second, after.output_tokens_per_second);
  for (const auto& [name, member] : kSpreads) {
    if ((before.*member).count == 0 || (after.*member).count == 0) continue;
    for (const auto& [figure, part] :
         {std::pair{"mean", &Spread::mean}, {"median", &Spread::median}, {"P99", &Spread::p99}})
      row(fmt::format("{} {}, ms", name, figure), before.*member.*part, after.*member.*part);
  }
  return text;
}

// An axis of five even steps, each 1, 2 or 5 times a power of ten.
double axis_end(double largest) {
  const double least = std::max(largest / 5, 1e-9);
  const double power = std::pow(10, std::floor(std::log10(least)));
  return 5 * power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

// Median latency against throughput: one panel for the first token, and one for each later.
std::string plot(const LoadRun& run, std::span<const LoadResult> baseline) {
  constexpr double kPanel = 460, kLeft = 70, kTop = 70, kWidth = 360, kHeight = 280;
  Svg svg(2 * static_cast<int>(kPanel), 420,
          fmt::format("Latency against throughput: {:.60}", client::text_at(run.heading, "/model")));
  if (!baseline.empty()) svg.text(2 * kPanel - 30, 24, "dashed: before", "end", "#777");
  const std::array<std::span<const LoadResult>, 2> runs = {baseline, run.results};
  for (double left = kLeft; const auto& [name, member] : std::span(kSpreads).first(2)) {
    double x_end = 0;
    double y_end = 0;
    for (const auto results : runs) {
      for (const LoadResult& result : results) {
        x_end = std::max(x_end, axis_end(result.output_tokens_per_second));
        y_end = std::max(y_end, axis_end((result.*member).median));
      }
    }
    svg.text(left, kTop - 16, fmt::format("Median {}, ms", name), "start");
    svg.text(left + kWidth / 2, kTop + kHeight + 44, "output tokens a second");
    for (int step = 0; step <= 5; ++step) {
      const double y = kTop + kHeight * (1 - step / 5.0);
      svg.line(left, y, left + kWidth, y, "#ddd");
      svg.text(left - 8, y + 4, fmt::format("{:g}", y_end * step / 5), "end");
      svg.text(left + kWidth * step / 5, kTop + kHeight + 20, fmt::format("{:g}", x_end * step / 5));
    }
    const auto place = [&](const LoadResult& result) {
      return std::pair(left + kWidth * result.output_tokens_per_second / x_end,
                       kTop + kHeight * (1 - (result.*member).median / y_end));
    };
    for (const bool old : {true, false}) {
      const LoadResult* last = nullptr;
      for (const LoadResult& result : runs[old ? 0 : 1]) {
        if ((result.*member).count == 0) continue;
        const char* colour = old ? "#777" : "#2166ac";
        const auto [x, y] = place(result);
        if (last != nullptr && last->point.input_length == result.point.input_length &&
            last->point.output_length == result.point.output_length)
          svg.line(place(*last).first, place(*last).second, x, y, colour, old);
        svg.dot(x, y, colour);
        if (!old) svg.text(x, y - 8, load_of(result.point), "middle", colour);
        last = &result;
      }
    }
    left += kPanel;
  }
  return svg.finish();
}

}  // namespace

LoadRun read_load_run(const std::filesystem::path& path) {
  LoadRun run;
  read_run(path, kLoadCommand, [&](const Json& saved) { run = {saved, saved.at("results")}; });
  require(!run.results.empty(), "{} is damaged: it has no results", path.string());
  run.heading.erase("baseline");
  return run;
}

Report report_load(const LoadRun& run, std::span<const LoadResult> baseline) {
  Report report{.svg = plot(run, baseline)};
  Json json = run.heading;
  json["results"] = run.results;
  if (!baseline.empty()) json["baseline"] = std::vector(baseline.begin(), baseline.end());
  for (const LoadResult& result : run.results) {
    const auto before = std::ranges::find(baseline, result.point, &LoadResult::point);
    if (!report.table.empty()) report.table += "\n";
    report.table += before != baseline.end() ? change_table(*before, result) : table_of(result);
    if (before == baseline.end() && !baseline.empty())
      report.table += "The baseline has no run with these lengths and this load.\n";
    if (result.completed > 0) continue;
    report.verdict = Verdict::kNoResult;
    report.reason = fmt::format("every request failed at {}", title_of(result.point));
  }
  report.json = dump(json, 1);
  return report;
}

}  // namespace baleen::eval
