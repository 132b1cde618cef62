#include "reference/expected.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <sstream>

#include "checkpoint/file.h"
#include "core/units.h"
#include "request/complete.h"

namespace baleen::test {
namespace {

constexpr std::string_view kFormat = "1";

float median_of(std::vector<float> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

float distance(float a, float b) { return std::isnan(a - b) ? INFINITY : std::abs(a - b); }

float error_of(const TokenLogprob& expected, const ScoredToken& actual) {
  if (actual.token == expected.token) return distance(actual.logprob, expected.logprob);
  const auto found = std::ranges::find(actual.top, expected.token, &TokenLogprob::token);
  return found == actual.top.end() ? INFINITY : distance(found->logprob, expected.logprob);
}

void add_position(Errors& errors, const ScoredToken& expected, const ScoredToken& actual) {
  errors.tokens.push_back(error_of({expected.token, expected.logprob}, actual));
  for (const TokenLogprob& alternative : expected.top)
    errors.alternatives.push_back(error_of(alternative, actual));
}

std::vector<TokenId> first_tokens(const Expected& expected, size_t count) {
  return {expected.tokens.begin(), expected.tokens.begin() + static_cast<ptrdiff_t>(count)};
}

}  // namespace

Expected read_expected(std::string_view name) {
  const std::string path = fmt::format("tests/reference/expected/{}.txt", name);
  std::istringstream file(read_file(path, kMiB));
  std::map<std::string, std::string> heading;
  Expected expected;
  for (std::string line; std::getline(file, line);) {
    std::istringstream row(line);
    std::string key;
    if (int count = 0; line.starts_with("drafts ") && row >> key >> count) {
      for (TokenLogprob each; row >> each.token >> each.logprob;) expected.drafts[count].push_back(each);
    } else if (std::isalpha(line[0]) != 0) {
      row >> key >> heading[key];
    } else if (ScoredToken score; row >> score.token >> score.logprob) {
      for (TokenLogprob each; row >> each.token >> each.logprob;) score.top.push_back(each);
      expected.scores.push_back(score);
    }
  }
  require(heading["format"] == kFormat, "{} has format {:?}, not {}; run generate.py", path,
          heading["format"], kFormat);
  expected.model = heading.at("model");
  expected.revision = heading["revision"];
  if (heading.contains("seed")) expected.seed = std::stoull(heading["seed"]);
  expected.prompt_tokens = std::stoi(heading.at("prompt_tokens"));
  expected.tokens = {std::stoi(heading.at("first_token"))};
  for (const ScoredToken& score : expected.scores) expected.tokens.push_back(score.token);
  return expected;
}

float Errors::largest() const { return std::max(std::ranges::max(tokens), std::ranges::max(alternatives)); }
float Errors::median() const { return std::max(median_of(tokens), median_of(alternatives)); }

Errors Errors::of(Range positions) const {
  const auto part = [&](std::span<const float> all) {
    const size_t each = all.size() / tokens.size();
    all = all.subspan(positions.first * each, positions.count * each);
    return std::vector(all.begin(), all.end());
  };
  return {part(tokens), part(alternatives)};
}

EngineOptions comparison_options(const ModelConfig& config) {
  return {.activations = config.formats.has(DType::kInt8) ? ActivationMode::kAuto : ActivationMode::kBf16,
          .max_model_len = 640,
          .max_num_seqs = 2,
          .max_num_batched_tokens = 256,
          .kv_cache_tokens = 1024};
}

Errors errors_as_prompt(Service& engine, const Expected& expected, size_t length) {
  const Request request{
      .prompt = first_tokens(expected, length), .max_tokens = 0, .prompt_logprobs = kMaxLogprobs};
  const std::vector<ScoredToken> actual = complete(engine, {request}).front().prompt_scores;
  Errors errors;
  for (size_t i = 0; i + 1 < length; ++i) add_position(errors, expected.scores.at(i), actual.at(i));
  return errors;
}

Errors errors_as_generated(Service& engine, const Expected& expected) {
  Errors errors;
  for (size_t next = expected.prompt_tokens; next < expected.tokens.size();) {
    const Request request{.prompt = first_tokens(expected, next),
                          .sampling = {.temperature = 0},
                          .max_tokens = static_cast<int>(expected.tokens.size() - next),
                          .logprobs = kMaxLogprobs};
    const std::vector<ScoredToken> actual = complete(engine, {request}).front().tokens;
    require(std::ssize(actual) == request.max_tokens, "{} tokens came for {}", actual.size(),
            request.max_tokens);
    for (size_t i = 0; i < actual.size(); ++i) {
      if (i > 0) add_position(errors, expected.scores[next - 1], actual[i]);
      if (actual[i].token != expected.tokens[next++]) break;
    }
  }
  return errors;
}

}  // namespace baleen::test
