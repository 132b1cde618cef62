#include "eval/niah.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "eval/progress.h"

namespace baleen::eval {
namespace {

using client::Client;
using client::Reply;

constexpr int kWarmUpSeed = -1;  // which no trial has, so that none finds its prompt in a cache
constexpr int kWarmUpTokens = 8;

client::Call question(const Client& server, const Haystack& haystack, int max_tokens) {
  const Json body = {{"model", server.model()},
                     {"messages", Json::array({{{"role", "system"}, {"content", haystack.system}},
                                               {{"role", "user"}, {"content", haystack.user}}})},
                     {"temperature", 0},
                     {"max_tokens", max_tokens},
                     {"chat_template_kwargs", {{"enable_thinking", false}, {"thinking", false}}}};
  return {"/v1/chat/completions", dump(body)};
}

int prompt_tokens_of(const Json& answer) {
  const Json& count = client::value_at(answer, "/usage/prompt_tokens");
  return count.is_number_integer() ? count.get<int>() : 0;
}

// Two short prompts show what a word costs, and what all the rest does.
std::vector<int> words_for(const Client& server, std::vector<int> lengths) {
  constexpr int kSizes[] = {100, 1100};
  double counts[2] = {};
  for (int i = 0; i < 2; ++i) {
    const Reply reply = server.send(question(server, Haystack(kSizes[i], kWarmUpSeed), 1));
    require(reply.error.empty(), "{}", reply.error);
    counts[i] = prompt_tokens_of(reply.json());
  }
  require(counts[1] > counts[0], "lengths in tokens need a server that reports usage; give them in words");
  for (int& length : lengths) {
    const double words = kSizes[0] + (length - counts[0]) * (kSizes[1] - kSizes[0]) / (counts[1] - counts[0]);
    length = static_cast<int>(std::clamp<double>(words, NiahOptions::kFewestWords, NiahOptions::kMostWords));
  }
  return lengths;
}

void take_answer(const Reply& reply, NiahTrial& trial) {
  const Json answer = reply.json();
  trial.seconds = client::seconds_in(reply.ended - reply.sent);
  trial.error = reply.error;
  trial.timed_out = reply.timed_out;
  if (trial.error.empty() && !client::value_at(answer, "/choices/0/message").is_object())
    trial.error = "the answer is not a chat completion";
  if (client::text_at(answer, "/choices/0/finish_reason") == "abort")
    trial.error = "the server broke off its answer";
  if (!trial.error.empty()) return;
  // Some servers give the reasoning under both names.
  std::string reasoning = client::text_at(answer, "/choices/0/message/reasoning_content");
  if (reasoning.empty()) reasoning = client::text_at(answer, "/choices/0/message/reasoning");
  trial.answer =
      (reasoning.empty() ? "" : reasoning + "\n") + client::text_at(answer, "/choices/0/message/content");
  trial.recall = Recall::of(trial.needles, trial.answer);
  trial.prompt_tokens = prompt_tokens_of(answer);
}

void warm_up(const Setting& setting, const Client& server, std::span<const NiahLength> lengths) {
  const auto count = static_cast<int>(lengths.size());
  Progress progress(setting, "Warming up", count);
  server.run(
      {.count = count,
       .concurrency = setting.concurrency.value_or(1),
       .make =
           [&](int i) { return question(server, Haystack(lengths[i].words, kWarmUpSeed), kWarmUpTokens); },
       .take = [&](int, Reply& reply) { progress.advance(!reply.error.empty()); }});
}

void ask(const Setting& setting, const NiahOptions& options, const Client& server,
         std::span<NiahLength> lengths) {
  const auto seeds = static_cast<int>(options.seeds.size());
  const int count = static_cast<int>(lengths.size()) * seeds;
  const auto trial = [&](int i) -> NiahTrial& { return lengths[i / seeds].trials[i % seeds]; };
  Progress progress(setting, "Haystacks", count);
  server.run({.count = count,
              .concurrency = setting.concurrency.value_or(1),
              .make =
                  [&](int i) {
                    const Haystack haystack(lengths[i / seeds].words, trial(i).seed);
                    trial(i).needles = haystack.needles;
                    return question(server, haystack, options.max_tokens);
                  },
              .take =
                  [&](int i, Reply& reply) {
                    take_answer(reply, trial(i));
                    progress.advance(!trial(i).recall);
                  }});
}

}  // namespace

Report run_niah(const Setting& setting, const NiahOptions& options) {
  setting.check_outputs();
  const std::vector<NiahLength> baseline =
      setting.baseline.empty() ? std::vector<NiahLength>() : read_niah_baseline(setting.baseline);
  std::vector<int> words = options.tokens.empty() ? options.words : options.tokens;
  std::optional<Client> server;
  std::string absence;
  try {
    server = setting.connect(setting.endpoint.timeout_seconds);
    if (!options.tokens.empty()) words = words_for(*server, words);
  } catch (const Error& error) {
    absence = error.what();
    server.reset();
  }

  std::vector<NiahLength> lengths;
  for (const int count : words) {
    lengths.push_back({count});
    for (const int seed : options.seeds) lengths.back().trials.push_back({.seed = seed, .error = absence});
  }
  if (server) {
    if (options.warm_up) warm_up(setting, *server, lengths);
    ask(setting, options, *server, lengths);
  }
  return report_niah(begin_run(kNiahCommand, server ? server->endpoint() : setting.endpoint), lengths,
                     baseline, options.min_score);
}

}  // namespace baleen::eval
