#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "request/service.h"
#include "server/choice.h"

namespace baleen {

// When things happened to one choice, and where.
struct Timeline {
  using Time = Update::Clock::time_point;

  Time arrived;
  Time submitted;
  std::optional<Time> scheduled;
  std::optional<Time> first_token;
  Time last_token;      // meaningful once there is a first
  int group = 0;        // also for a choice that was cut off before the engine said which
  size_t replayed = 0;  // its first tokens, which another server made
};

// Of one attention group.
struct Load {
  int running = 0;
  int waiting = 0;
  int64_t used_tokens = 0;
  double pool_usage = 0;
  double tokens_per_second = 0;  // generated, over the last few seconds
  double hit_rate = 0;           // of the prefix cache, since start-up

  // Totals since start-up.
  int64_t prompt_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t first_tokens = 0;
  double first_token_seconds = 0;  // that they were waited for
  double later_token_seconds = 0;  // likewise, of all the others
};

// The Prometheus series, under both vLLM's names and SGLang's, for each attention group. Safe to use from any
// thread.
class Metrics {
 public:
  Metrics(const Service& service, const std::string& model_name);
  ~Metrics();

  // `count` tokens were made at `time`. Call it before bringing the timeline up to date.
  void add_tokens(const Choice& choice, const Timeline& timeline, size_t count, Timeline::Time time);
  void add_finished(const Choice& choice, const Timeline& timeline);
  void add_longest_choice(const Choice& choice, const Timeline& timeline);

  // Both ask the engine now.
  std::vector<Load> loads();
  std::string scrape();

 private:
  struct Series;
  const Service& service_;
  std::vector<std::unique_ptr<Series>> groups_;
};

}  // namespace baleen
