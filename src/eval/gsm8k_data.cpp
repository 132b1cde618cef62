#include <algorithm>
#include <thread>

#include "checkpoint/hub/http.h"
#include "core/error.h"
#include "core/units.h"
#include "eval/gsm8k.h"

namespace baleen::eval {
namespace {

namespace fs = std::filesystem;

constexpr int kPageRows = 100;  // the most that the hub gives at once
constexpr int kMostShots = kPageRows;
constexpr int kMostRows = 100'000;
constexpr int kTries = 4;

Problem problem_of(const Json& row) {
  Problem problem{text_field(row, "question"), text_field(row, "answer")};
  problem.answer.erase(problem.answer.find_last_not_of(" \t\r\n") + 1);
  require(strict_answer(problem.answer).has_value(), "its answer has no \"#### \" with a number after it");
  return problem;
}

std::vector<Problem> read_problems(const fs::path& path) {
  std::vector<Problem> problems;
  for_each_line(path,
                [&](std::string_view line) { problems.push_back(problem_of(client::parse_json(line))); });
  require(!problems.empty(), "{} has no problems", path.string());
  return problems;
}

Json fetch_page(const HubSettings& viewer, std::string_view split, int offset) {
  const std::string path = fmt::format(
      "/rows?dataset=openai%2Fgsm8k&config=main&split={}&offset={}&length={}", split, offset, kPageRows);
  for (int tries = 1;; ++tries) {
    std::string body;
    const hub::HttpReply reply = hub::http_get(
        viewer, {.path = path, .stall_timeout = viewer.stall_timeout}, [&](std::string_view piece, bool) {
          require(body.append(piece).size() <= 16 * kMiB, "{} sent a page of over 16 MiB", viewer.endpoint);
        });
    if (reply.ok()) return client::parse_json(body);
    require(reply.worth_retrying() && tries < kTries,
            "cannot get GSM8K from {}: {}; give a local copy with --data", viewer.endpoint,
            reply.failure.empty() ? fmt::format("status {}", reply.status) : reply.failure);
    std::this_thread::sleep_for(viewer.retry_pause * tries);
  }
}

// The hub's files are Parquet, so the rows come from its data set viewer. They are kept for later runs.
fs::path fetch_split(const Gsm8kOptions& options, const Setting& setting, std::string_view split,
                     int most_rows) {
  HubSettings viewer = HubSettings::from_environment();
  viewer.endpoint = options.rows_url;
  viewer.token.clear();
  const fs::path path = viewer.cache.parent_path() / "baleen" / "gsm8k" / fmt::format("{}.jsonl", split);
  if (fs::exists(path)) return path;
  require(!viewer.offline, "GSM8K is not in {} and HF_HUB_OFFLINE is set; give a local copy with --data",
          path.parent_path().string());
  if (setting.note) setting.note(fmt::format("Fetching GSM8K's {} problems to {}", split, path.string()));
  std::string lines;
  for (int offset = 0, total = 1; offset < std::min(total, most_rows);) {
    const Json page = fetch_page(viewer, split, offset);
    const Json& rows = client::value_at(page, "/rows");
    const Json& count = client::value_at(page, "/num_rows_total");
    require(rows.is_array() && !rows.empty() && count.is_number_integer(), "{} sent no rows from {} on",
            viewer.endpoint, offset);
    total = count;
    for (const Json& row : rows) {
      const Problem problem = problem_of(client::value_at(row, "/row"));
      lines += dump({{"question", problem.question}, {"answer", problem.answer}}) + "\n";
      ++offset;
    }
  }
  fs::create_directories(path.parent_path());
  replace_file(path, lines);
  return path;
}

fs::path training_file_in(const fs::path& folder) {
  fs::path first;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (path.filename().string().starts_with("train") && path.extension() == ".jsonl" &&
        (first.empty() || path < first))
      first = path;
  }
  return first;
}

}  // namespace

Gsm8kData load_gsm8k(const Gsm8kOptions& options, const Setting& setting) {
  fs::path test = options.data;
  fs::path training = options.shot_data;
  if (test.empty()) {
    test = fetch_split(options, setting, "test", kMostRows);
    if (training.empty() && options.shots > 0) training = fetch_split(options, setting, "train", kMostShots);
  } else if (fs::is_directory(test)) {
    if (training.empty()) training = training_file_in(test);
    test /= "test.jsonl";
  }
  setting.check_outputs({test, training});

  Gsm8kData data{.problems = read_problems(test)};
  data.shots = training.empty() ? data.problems : read_problems(training);
  require(std::ssize(data.shots) >= options.shots + (training.empty() ? 1 : 0),
          "{} has {} problems, too few for --num-fewshot {}", (training.empty() ? test : training).string(),
          data.shots.size(), options.shots);
  data.shots.resize(options.shots);
  if (training.empty() && options.shots > 0) {
    data.problems.erase(data.problems.begin(), data.problems.begin() + options.shots);
    if (setting.note)
      setting.note(fmt::format(
          "Without --fewshot-data, the first {} problems are the shots, and are not asked", options.shots));
  }
  if (options.limit && *options.limit < std::ssize(data.problems)) data.problems.resize(*options.limit);
  return data;
}

}  // namespace baleen::eval
