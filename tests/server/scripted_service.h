#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "request/service.h"

namespace baleen {

// An engine that says what a test tells it to, when the test tells it to.
class ScriptedService final : public Service {
 public:
  static constexpr int kVocabulary = 300;  // more than the tiny tokenizer defines
  static constexpr int kContext = 100'000;

  // The score that a token gets wherever it appears. Its alternatives are '0', '1' and so on.
  static ScoredToken score(TokenId token, std::optional<int> alternatives);
  // In the tiny tokenizer, a byte is its own token.
  static std::vector<TokenId> bytes(std::string_view text);
  // The updates that answer `request` with these tokens, repeated as needed, `group` in each.
  static std::vector<Update> play(const Request& request, const std::vector<TokenId>& tokens, size_t group);

  // From now on requests are answered in full as they are submitted.
  void answer_with(std::vector<TokenId> tokens, size_t group = 1);
  // From now on they wait for `emit`.
  void hold() { answer_with({}); }
  void emit(size_t request, const std::vector<TokenId>& tokens, std::optional<Finish> finish = std::nullopt);
  // Without `groups`, the numbers are those of group 0.
  void set_stats(ServiceStats stats);
  // Before the server starts. Requests then go to the groups in turn.
  void set_groups(int groups) { info_.groups = groups; }
  void set_experts(ExpertService* experts) { experts_ = experts; }          // likewise
  void share_prompts() { info_.takes_offers = info_.takes_claims = true; }  // likewise
  void set_full(bool full);

  // Requests are numbered from 0 in order of submission.
  size_t submitted() const;
  Request request(size_t number) const;
  bool cancelled(size_t number) const;
  int flushes() const;

  const ServiceInfo& info() const override { return info_; }
  ServiceStats stats() const override;
  std::vector<RequestId> submit(std::vector<Submission> submissions) override;
  void cancel(RequestId id) override;
  void allow(RequestId /*id*/, TokenMask mask) override { check_mask(mask, info_.vocabulary); }
  void flush_prefix_cache() override;
  ExpertService* experts() override { return experts_; }

 private:
  struct Entry {
    Submission submission;
    bool cancelled = false;
  };

  ServiceInfo info_{.vocabulary = kVocabulary,
                    .max_model_len = kContext,
                    .page_size = 16,
                    .page_count = 8000,
                    .max_running = 100,
                    .max_waiting = 1000,
                    .prefix_caching = true,
                    .numerics = "scripted"};
  ExpertService* experts_ = nullptr;
  mutable std::mutex mutex_;
  std::vector<TokenId> script_ = bytes("abcdefgh");
  size_t group_ = 1;
  std::vector<Entry> entries_;
  ServiceStats stats_;
  bool full_ = false;
  int flushes_ = 0;
};

}  // namespace baleen
