#include "server/scripted_service.h"

#include <algorithm>
#include <utility>

namespace baleen {

ScoredToken ScriptedService::score(TokenId token, std::optional<int> alternatives) {
  const auto logprob = [](TokenId id) { return -static_cast<float>(id) / 7; };
  ScoredToken scored{.token = token};
  if (!alternatives) return scored;
  scored.logprob = logprob(token);
  scored.rank = token - '0' + 1;
  for (TokenId other = '0'; other < '0' + *alternatives; ++other)
    scored.top.push_back({other, logprob(other)});
  return scored;
}

std::vector<TokenId> ScriptedService::bytes(std::string_view text) {
  std::vector<TokenId> tokens;
  for (const char byte : text) tokens.push_back(static_cast<unsigned char>(byte));
  return tokens;
}

std::vector<Update> ScriptedService::play(const Request& request, const std::vector<TokenId>& tokens,
                                          size_t group) {
  const auto now = Update::Clock::now();
  const Update blank{
      .cached_tokens = static_cast<int>(request.prompt.size() / 2), .scheduled = now, .time = now};
  std::vector<Update> updates = {blank};
  for (size_t i = 1; request.prompt_logprobs && i < request.prompt.size(); ++i) {
    updates.back().prompt_scores.push_back(score(request.prompt[i], request.prompt_logprobs));
  }
  Finish finish = Finish::kLength;
  for (size_t i = 0; std::cmp_less(i, request.max_tokens) && finish == Finish::kLength; ++i) {
    if (updates.back().tokens.size() == group) updates.push_back(blank);
    const TokenId token = tokens[i % tokens.size()];
    updates.back().tokens.push_back(score(token, request.logprobs));
    if (std::ranges::count(request.stop_tokens, token) > 0) finish = Finish::kStop;
  }
  updates.back().finish = finish;
  return updates;
}

void ScriptedService::answer_with(std::vector<TokenId> tokens, size_t group) {
  const std::lock_guard lock(mutex_);
  script_ = std::move(tokens);
  group_ = group;
}

void ScriptedService::emit(size_t request, const std::vector<TokenId>& tokens, std::optional<Finish> finish) {
  const std::lock_guard lock(mutex_);
  const Submission& submission = entries_.at(request).submission;
  Update update{.finish = finish, .time = Update::Clock::now()};
  if (finish == Finish::kError) update.error = "a scripted fault";
  for (const TokenId token : tokens) update.tokens.push_back(score(token, submission.request.logprobs));
  submission.listener(std::move(update));
}

void ScriptedService::set_stats(ServiceStats stats) {
  const std::lock_guard lock(mutex_);
  stats_ = std::move(stats);
}

void ScriptedService::set_full(bool full) {
  const std::lock_guard lock(mutex_);
  full_ = full;
}

size_t ScriptedService::submitted() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

Request ScriptedService::request(size_t number) const {
  const std::lock_guard lock(mutex_);
  return entries_.at(number).submission.request;
}

bool ScriptedService::cancelled(size_t number) const {
  const std::lock_guard lock(mutex_);
  return entries_.at(number).cancelled;
}

int ScriptedService::flushes() const {
  const std::lock_guard lock(mutex_);
  return flushes_;
}

ServiceStats ScriptedService::stats() const {
  const std::lock_guard lock(mutex_);
  ServiceStats stats = stats_;
  if (stats.groups.empty()) stats.groups.push_back(stats_);
  stats.groups.resize(info_.groups);
  return stats;
}

std::vector<RequestId> ScriptedService::submit(std::vector<Submission> submissions) {
  for (const Submission& submission : submissions) validate(submission.request, info_);
  const std::lock_guard lock(mutex_);
  if (full_) throw QueueFull("the queue is full");
  std::vector<RequestId> ids;
  for (Submission& submission : submissions) {
    if (!script_.empty()) {
      for (Update& update : play(submission.request, script_, group_)) {
        update.group = static_cast<int>(entries_.size()) % info_.groups;
        submission.listener(std::move(update));
      }
    }
    ids.push_back(RequestId{entries_.size()});
    entries_.push_back({std::move(submission)});
  }
  return ids;
}

void ScriptedService::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  entries_.at(static_cast<size_t>(id)).cancelled = true;
}

void ScriptedService::flush_prefix_cache() {
  const std::lock_guard lock(mutex_);
  ++flushes_;
}

}  // namespace baleen
