#include "scheduler/scheduler.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <numeric>
#include <sstream>

#include "checkpoint/checkpoints.h"
#include "ops/speculation.h"

namespace baleen {
namespace {

constexpr int kVocabulary = 3;  // small, so that prompts often share prefixes and outputs often stop

// Stands for a token's KV: it depends on the token, its role and everything before it.
uint64_t fold(uint64_t before, TokenId token, bool generated) {
  return mix64(before + 2 * token + (generated ? 1 : 0));
}
TokenId choose(uint64_t state) { return static_cast<TokenId>(state % kVocabulary); }

struct Answer {
  std::vector<TokenId> scores;
  std::vector<TokenId> tokens;
  std::vector<Finish> finishes;
  int cached_tokens = 0;
};

Answer answer_alone(const Request& request) {
  Answer answer{.finishes = {Finish::kLength}};
  uint64_t state = 0;
  for (const TokenId token : request.prompt) {
    if (state != 0 && request.prompt_logprobs) answer.scores.push_back(choose(state));
    state = fold(state, token, false);
  }
  while (std::ssize(answer.tokens) < request.max_tokens) {
    answer.tokens.push_back(choose(state));
    if (std::ranges::count(request.stop_tokens, answer.tokens.back()) > 0)
      return {answer.scores, answer.tokens, {Finish::kStop}};
    state = fold(state, answer.tokens.back(), true);
  }
  return answer;
}

// The scheduler over a make-believe device that reads every page a row is given, and throws if one holds
// anything but that row's own history.
class Simulation {
 public:
  explicit Simulation(const Plan& plan)
      : plan_(plan.steps), scheduler_(plan), caches_(plan_.pools()), seats_(plan_.max_running) {}

  Scheduler& scheduler() { return scheduler_; }
  const Answer& answer(RequestId id) { return answers_[id]; }

  RequestId add(const Request& request) {
    const RequestId id{++last_id_};
    scheduler_.add(std::make_shared<Sequence>(id, request));
    return id;
  }

  void cancel(RequestId id) { scheduler_.cancel(id, news_); }

  // Schedules a step, before the last one is committed if `overlap`.
  Step advance(bool overlap = false) {
    if (!overlap) commit();
    Step step = scheduler_.schedule();
    std::vector<ScoredToken> results = run(step);
    commit();
    pending_ = {step, std::move(results)};
    return step;
  }

  void finish() {
    for (int steps = 0; !scheduler_.idle(); ++steps) {
      require(steps < 10000, "the scheduler makes no progress");
      advance(steps % 5 != 0);
    }
    commit();
  }

 private:
  struct Seat {
    TokenId latest = 0;
    int accepted = 0;
  };
  // A work's rows, but for those of rejected drafts, and the KV of every position up to their end.
  struct Written {
    int first = 0;
    std::vector<uint64_t> entries;
  };

  uint64_t& entry_at(const Sequence& s, int pool, int position) {
    const int size = pool == 0 ? plan_.page_size : plan_.windows[pool - 1].page_size;
    const PageId page =
        pool == 0 ? s.pages.pages.at(position / size)
                  : s.pages.windows[pool - 1].pages.at(position / size - s.pages.windows[pool - 1].first);
    return caches_[pool][{page, position % size}];
  }

  Written write(const Work& work, std::vector<ScoredToken>& results) {
    const Sequence& s = *work.sequence;
    Seat& seat = seats_.at(static_cast<size_t>(s.seat.value()));
    const int late = work.late ? seat.accepted : 0;
    const int last = work.last_position() + late;
    const int room = std::min(s.last_position() - last, work.drafts);
    const int accepted = room < 0 ? room : static_cast<int>(mix64(++guesses_) % (room + 1));
    Written written{work.first_position + late};
    require(last >= written.first, "a request has no rows");

    uint64_t state = 0;
    for (int p = 0; p <= last + accepted; ++p) {
      const bool generated =
          p < written.first ? p >= s.prompt_length() : p >= written.first + work.prompt_rows;
      state = fold(state,
                   p < std::ssize(s.tokens) ? s.tokens[p]
                   : p == last              ? seat.latest
                                            : choose(state),
                   generated);
      // The draft layer sees the token after.
      const TokenId next = p + 1 < std::ssize(s.tokens) ? s.tokens[p + 1] : choose(state);
      written.entries.push_back(plan_.drafts > 0 ? fold(state, next, false) : state);
      const bool scored =
          p >= std::max(written.first, work.first_scored) && p < work.first_scored + work.scored_rows;
      if (scored || (work.draws && p >= last)) results.push_back({choose(state)});
    }
    // Rejected drafts, and the rows that the next ones come from, leave their marks too.
    const int ahead = work.draws && plan_.drafts > 0 ? std::max(work.drafts, accepted + plan_.drafts - 1) : 0;
    for (int p = written.first; p <= std::min(last + ahead, s.last_position()); ++p) {
      for (int pool = 0; pool < plan_.pools(); ++pool)
        entry_at(s, pool, p) = p < std::ssize(written.entries) ? written.entries[p] : 0;
    }
    if (!work.draws) return written;
    seat = {choose(state), accepted};
    results.resize(results.size() + work.drafts - std::max(accepted, -1), {SampleOutcome::kNotDrawn});
    return written;
  }

  void read(const Sequence& s, const Written& written) {
    for (int pool = 0; pool < plan_.pools() && !plan_.reuse_generated_kv; ++pool) {
      const int first = pool == 0 ? 0 : std::max(0, written.first - plan_.windows[pool - 1].length + 1);
      for (int p = first; p < std::ssize(written.entries); ++p)
        require(entry_at(s, pool, p) == written.entries[p],
                "position {} was read from a page of pool {} that does not hold it", p, pool);
    }
  }

  std::vector<ScoredToken> run(const Step& step) {
    std::vector<ScoredToken> results;
    std::vector<Written> written;
    int rows = 0;
    int generated_rows = 0;
    for (const Work& work : step) {
      written.push_back(write(work, results));
      rows += work.rows();
      generated_rows += work.generated_rows;
    }
    for (size_t i = 0; i < step.size(); ++i) read(*step[i].sequence, written[i]);
    require(rows <= plan_.limits.rows && generated_rows <= plan_.limits.generated_rows &&
                std::ssize(step) <= plan_.max_running,
            "a step is over its limits");
    return results;
  }

  void commit() {
    scheduler_.commit(pending_.first, pending_.second, news_);
    pending_ = {};
    for (const auto& [sequence, update] : std::exchange(news_, {})) {
      Answer& answer = answers_[sequence->id];
      require(answer.finishes.empty(), "an update came after the last");
      for (const ScoredToken& score : update.prompt_scores) answer.scores.push_back(score.token);
      for (const ScoredToken& token : update.tokens) answer.tokens.push_back(token.token);
      if (update.finish) answer.finishes.push_back(*update.finish);
      answer.cached_tokens = update.cached_tokens;
    }
  }

  StepPlan plan_;
  Scheduler scheduler_;
  std::vector<std::map<std::pair<PageId, int>, uint64_t>> caches_;  // for each pool
  std::vector<Seat> seats_;
  uint64_t guesses_ = 0;
  std::pair<Step, std::vector<ScoredToken>> pending_;
  Scheduler::News news_;
  std::map<RequestId, Answer> answers_;
  uint64_t last_id_ = 0;
};

Plan small_plan(int seats, int rows, int page_size, int page_count) {
  return {.steps = {.max_running = seats,
                    .limits = {rows, rows, seats},
                    .page_size = page_size,
                    .prefix_caching = true},
          .page_count = page_count};
}

Request counting(int prompt_length, int max_tokens, TokenId first = 0) {
  Request request{.prompt = std::vector<TokenId>(prompt_length), .max_tokens = max_tokens};
  std::iota(request.prompt.begin(), request.prompt.end(), first);
  return request;
}

// V4's, with no more pages than a real plan would give them.
std::vector<Window> planned_windows(const StepPlan& steps, int length) {
  ModelConfig config =
      tiny_config("v4", fmt::format(R"({{"sliding_window": {}, "compress_ratios": [0, 4, 0]}})", length));
  ask_for_drafts(config, steps.drafts);
  const EngineOptions options{.max_num_seqs = steps.max_running,
                              .max_num_batched_tokens = steps.limits.rows,
                              .page_size = steps.page_size};
  return plan_steps(options, config, {}, {}).windows;
}

int between(int low, int high) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1)); }

void any_traffic_gives_the_answers_of_requests_run_alone() {
  const int seats = between(1, 6);
  const int page_size = between(1, 5);
  const int drafts = between(0, 1) * between(1, kMaxDrafts);
  const int fewest_rows = seats * (1 + drafts);
  Plan plan =
      small_plan(seats, fewest_rows + between(0, 12), page_size, ceil_div(between(30, 60), page_size));
  plan.steps.limits.generated_rows = between(fewest_rows, plan.steps.limits.rows);
  plan.steps.drafts = drafts;
  if (between(0, 1) == 0) plan.steps.windows = planned_windows(plan.steps, between(1, 7));
  plan.steps.prefix_caching = between(0, 3) > 0;
  Simulation simulation(plan);

  std::vector<std::pair<RequestId, Request>> asked;
  for (int turn = between(1, 60); turn > 0; --turn) {
    const int action = between(0, 11);
    if (action < 4) {
      Request request{.max_tokens = between(0, 16), .priority = between(0, 2)};
      // Often the continuation of another's conversation, whose generated tokens must not be reused.
      if (!asked.empty() && between(0, 1) == 0) {
        request.prompt = asked.back().second.prompt;
        std::ranges::copy(answer_alone(asked.back().second).tokens, std::back_inserter(request.prompt));
      }
      request.prompt.resize(between(1, 14), between(0, kVocabulary - 1));
      if (between(0, 3) == 0) request.stop_tokens = {0};
      if (between(0, 3) == 0) request.prompt_logprobs = 0;
      asked.emplace_back(simulation.add(request), request);
    } else if (action == 4 && !asked.empty()) {
      simulation.cancel(asked[between(0, static_cast<int>(asked.size()) - 1)].first);
    } else if (action == 5) {
      simulation.scheduler().flush_prefix_cache();
    } else {
      simulation.advance(action > 6);
    }
  }
  simulation.finish();

  RC_ASSERT(simulation.scheduler().stats().used_pages == 0);
  RC_ASSERT(simulation.scheduler().stats().used_window_pages == 0);
  for (const auto& [id, request] : asked) {
    const Answer& got = simulation.answer(id);
    const Answer expected = answer_alone(request);
    RC_ASSERT(got.finishes.size() == 1U);
    RC_ASSERT(std::ranges::mismatch(got.tokens, expected.tokens).in1 == got.tokens.end());
    if (got.finishes[0] == Finish::kCancelled) continue;
    RC_ASSERT(got.finishes[0] == expected.finishes[0]);
    RC_ASSERT(got.tokens == expected.tokens);
    RC_ASSERT(got.scores == expected.scores);
  }
}

TEST(Scheduler, AnyTrafficGivesTheAnswersOfRequestsRunAlone) {
  rc::detail::TestParams params;
  params.seed = 1;
  params.maxSuccess = 2000;
  const auto result = rc::detail::checkTestable(any_traffic_gives_the_answers_of_requests_run_alone,
                                                rc::detail::TestMetadata{}, params);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << report.str();
}

int cached_tokens(Simulation& simulation, const Request& request) {
  const RequestId id = simulation.add(request);
  simulation.finish();
  return simulation.answer(id).cached_tokens;
}

TEST(Scheduler, ReusesWholePromptPagesButNeverTheLastToken) {
  Simulation simulation(small_plan(2, 64, 4, 32));
  EXPECT_EQ(cached_tokens(simulation, counting(12, 1)), 0);
  EXPECT_EQ(cached_tokens(simulation, counting(12, 1)), 8);
  EXPECT_EQ(cached_tokens(simulation, counting(13, 1)), 12);
  EXPECT_EQ(cached_tokens(simulation, counting(9, 1, 4)), 0) << "the same pages at other positions";

  Request scored = counting(13, 1);
  scored.prompt_logprobs = 0;
  EXPECT_EQ(cached_tokens(simulation, scored), 0);
  simulation.scheduler().flush_prefix_cache();
  EXPECT_EQ(cached_tokens(simulation, counting(13, 1)), 0);
}

TEST(Scheduler, ReusesGeneratedTokensOnlyWhenAskedTo) {
  for (const bool asked : {false, true}) {
    Plan plan = small_plan(2, 64, 4, 32);
    plan.steps.reuse_generated_kv = asked;
    Simulation simulation(plan);
    Request request = counting(6, 12);
    cached_tokens(simulation, request);
    std::ranges::copy(answer_alone(request).tokens, std::back_inserter(request.prompt));
    EXPECT_EQ(cached_tokens(simulation, request), asked ? 16 : 4);
  }
}

TEST(Scheduler, AWindowFreesItsPagesAndStillServesAPrefixHit) {
  Plan plan = small_plan(2, 8, 4, 64);
  plan.steps.windows = planned_windows(plan.steps, 6);
  Simulation simulation(plan);
  EXPECT_EQ(cached_tokens(simulation, counting(201, 4)), 0);
  EXPECT_LT(plan.steps.windows[0].page_count, 201 / 4 / 3);
  EXPECT_EQ(cached_tokens(simulation, counting(203, 4)), 200);
}

TEST(Scheduler, TwinsInOneStepShareTheirPrompt) {
  Simulation simulation(small_plan(2, 64, 4, 32));
  simulation.add(counting(13, 2));
  EXPECT_EQ(cached_tokens(simulation, counting(13, 2)), 12);
}

TEST(Scheduler, EvictsTheEndOfTheLongestUnusedPrefixFirst) {
  Simulation simulation(small_plan(1, 64, 4, 6));
  cached_tokens(simulation, counting(9, 1, 100));
  cached_tokens(simulation, counting(9, 1, 200));
  cached_tokens(simulation, counting(9, 1, 300));
  EXPECT_EQ(cached_tokens(simulation, counting(9, 1, 200)), 8);
  EXPECT_EQ(cached_tokens(simulation, counting(9, 1, 100)), 4);
}

TEST(Scheduler, ALongPromptAheadDoesNotPauseDecoding) {
  Simulation simulation(small_plan(2, 8, 4, 64));
  simulation.add(counting(2, 50));
  simulation.advance();
  Request urgent = counting(100, 1, 7);
  urgent.priority = -1;
  simulation.add(urgent);
  simulation.advance();
  const Step step = simulation.advance();
  ASSERT_EQ(step.size(), 2U);
  EXPECT_EQ(step[0].prompt_rows, 7);
  EXPECT_EQ(step[1].generated_rows, 1);
}

TEST(Scheduler, TheLastInOrderIsPreempted) {
  Simulation simulation(small_plan(2, 8, 4, 2));
  Request patient = counting(4, 4);
  patient.priority = 1;
  simulation.add(patient);
  const RequestId other = simulation.add(counting(4, 4, 9));
  ASSERT_EQ(simulation.advance().size(), 2U);
  const Step step = simulation.advance();
  ASSERT_EQ(step.size(), 1U);
  EXPECT_EQ(step[0].sequence->id, other);
  EXPECT_EQ(simulation.scheduler().stats().preemptions, 1);
}

}  // namespace
}  // namespace baleen
