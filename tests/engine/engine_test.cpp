#include "engine/engine.h"

#include <gmock/gmock.h>

#include <future>
#include <semaphore>
#include <set>
#include <thread>

#include "checkpoint/checkpoints.h"
#include "checkpoint/stores.h"
#include "engine/lagging_backend.h"
#include "request/complete.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<TokenId> ids_of(const Update& update) {
  std::vector<TokenId> ids;
  for (const ScoredToken& token : update.tokens) ids.push_back(token.token);
  return ids;
}

class EngineTest : public testing::Test {
 protected:
  Engine& engine() {
    if (!engine_) engine_ = start_engine(*backend_, config_, *weights_, options_);
    return *engine_;
  }
  Update run(const Request& request) { return complete(engine(), {request})[0]; }

  struct Submitted {
    RequestId id;
    std::future<Update> last;
  };
  Submitted submit(const Request& request) {
    const auto last = std::make_shared<std::promise<Update>>();
    const auto listener = [last](Update&& update) {
      if (update.finish) last->set_value(std::move(update));
    };
    return {engine().submit({{request, listener}})[0], last->get_future()};
  }

  Lag lag_;
  std::unique_ptr<Backend> backend_ = make_lagging_backend(make_backend("cpu"), lag_);
  ModelConfig config_ = tiny_config("v2_lite");
  std::unique_ptr<WeightStore> weights_ = make_dummy_weights(config_, 1);
  EngineOptions options_{.max_num_seqs = 4, .kv_cache_tokens = 4096};
  std::unique_ptr<Engine> engine_;

  Request greedy_{.prompt = {4, 8, 15, 16, 23, 42}, .sampling = {.temperature = 0}, .max_tokens = 8};
  Request endless_{.prompt = {4, 8}, .max_tokens = 4000};
};

TEST_F(EngineTest, AStopTokenEndsTheOutputButNotBeforeMinTokens) {
  Request request = greedy_;
  request.sampling.logit_bias = {{9, 100.0F}};
  EXPECT_THAT(ids_of(run(request)), testing::AllOf(testing::SizeIs(8), Each(9)));
  request.stop_tokens = {9};
  EXPECT_THAT(ids_of(run(request)), ElementsAre(9));
  request.min_tokens = 2;
  const Update result = run(request);
  EXPECT_THAT(ids_of(result), ElementsAre(testing::Ne(9), testing::Ne(9), 9));
  EXPECT_EQ(result.finish, Finish::kStop);
}

TEST_F(EngineTest, PenaltiesSeeThePromptAndTheOutputOfTheirOwnRequest) {
  Request request = greedy_;
  request.sampling.logit_bias = {{4, 100.0F}, {100, 80.0F}, {101, 60.0F}, {102, 40.0F}};
  request.sampling.repetition_penalty = 100;
  request.max_tokens = 3;
  EXPECT_THAT(ids_of(run(request)), ElementsAre(100, 101, 102));
  request.prompt = {100};
  EXPECT_THAT(ids_of(run(request)), ElementsAre(4, 101, 102));
}

TEST_F(EngineTest, TheSeedDecidesTheDraws) {
  Request request{.prompt = {4, 8}, .sampling = {.temperature = 5, .seed = 1}};
  const std::vector<TokenId> first = ids_of(run(request));
  EXPECT_GT(std::set(first.begin(), first.end()).size(), 8U) << "each position has its own key";
  EXPECT_EQ(ids_of(run(request)), first);
  request.sampling.seed = 2;
  EXPECT_NE(ids_of(run(request)), first);
}

TEST_F(EngineTest, APromptsScoreIsThatOfTheSameTokenDrawnThere) {
  Request request = greedy_;
  request.prompt.resize(200, 7);  // several slices of logits
  request.logprobs = 2;
  const ScoredToken drawn = run(request).tokens[0];
  EXPECT_EQ(drawn.rank, 1);
  EXPECT_EQ(drawn.top[0], (TokenLogprob{drawn.token, drawn.logprob}));

  request.prompt.push_back(drawn.token);
  request.prompt_logprobs = 2;
  request.max_tokens = 0;
  const Update scored = run(request);
  ASSERT_EQ(scored.prompt_scores.size(), 200U);
  EXPECT_EQ(scored.prompt_scores.back(), drawn);
  EXPECT_TRUE(scored.tokens.empty());
}

TEST_F(EngineTest, TheWholeAdvertisedContextIsServed) {
  options_.kv_cache_tokens = 64;
  Request request{.prompt = std::vector<TokenId>(40, 3), .max_tokens = 24};
  for (const Update& result : complete(engine(), {request, request, request}))
    EXPECT_EQ(result.tokens.size(), 24U);
  request.max_tokens = 25;
  EXPECT_THAT([&] { run(request); }, ThrowsMessage<BadRequest>(HasSubstr("max_tokens can be at most 24")));
}

TEST_F(EngineTest, ABadRequestTakesItsCompanionsWithItAndNothingElse) {
  Request bad = greedy_;
  bad.prompt.push_back(config_.vocabulary);
  EXPECT_THROW(complete(engine(), {endless_, bad}), BadRequest);
  EXPECT_EQ(engine().stats().waiting + engine().stats().running, 0);
  EXPECT_EQ(run(greedy_).tokens.size(), 8U);
}

TEST_F(EngineTest, CancellingFreesPagesAndSeatsAndAFullQueueRefuses) {
  options_.max_num_seqs = 1;
  options_.max_waiting_requests = 1;
  engine();
  std::counting_semaphore stepping(0);
  std::counting_semaphore resume(0);
  lag_.before_waiting = [&] {
    stepping.release();
    resume.acquire();
  };
  Submitted running = submit(endless_);
  stepping.acquire();
  Submitted waiting = submit(endless_);
  EXPECT_THROW(submit(greedy_), QueueFull);
  EXPECT_GT(engine().stats().used_pages, 0);

  engine().cancel(waiting.id);
  engine().cancel(running.id);
  resume.release(1000);
  EXPECT_EQ(waiting.last.get().finish, Finish::kCancelled);
  EXPECT_EQ(running.last.get().finish, Finish::kCancelled);
  EXPECT_EQ(engine().stats().used_pages, 0);
  EXPECT_EQ(run(greedy_).tokens.size(), 8U);
  engine_.reset();
}

TEST_F(EngineTest, StoppingCancelsWhatIsLeft) {
  Submitted request = submit(endless_);
  engine_.reset();
  EXPECT_EQ(request.last.get().finish, Finish::kCancelled);
}

TEST_F(EngineTest, ADeviceFaultIsAnErrorForEveryoneAndNeverAnAnswer) {
  engine();
  lag_.before_waiting = [] { fail("the card fell out"); };
  EXPECT_THAT([&] { run(greedy_); }, ThrowsMessage<Error>(HasSubstr("the card fell out")));
  EXPECT_EQ(engine().stats().failure, "the card fell out");
  EXPECT_THROW(run(greedy_), Unavailable);
}

TEST_F(EngineTest, TheWatchdogNoticesAStuckStepAndNotAnIdleEngine) {
  options_.watchdog_seconds = 0.001;
  engine();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_EQ(engine().stats().failure, std::nullopt);

  std::promise<void> resume;
  lag_.before_waiting = [resumed = resume.get_future().share()] { resumed.wait(); };
  submit(greedy_);
  while (!engine().stats().failure) std::this_thread::yield();
  EXPECT_THAT(*engine().stats().failure, HasSubstr("--watchdog-timeout"));
  EXPECT_THROW(submit(greedy_), Unavailable);
  resume.set_value();
}

TEST_F(EngineTest, TheWorkspaceDoesNotGrowWithTheContext) {
  options_.max_model_len = 64;
  const Footprint small = make_plan(*backend_, config_, *weights_, options_).footprint;
  options_.max_model_len = 4096;
  EXPECT_EQ(make_plan(*backend_, config_, *weights_, options_).footprint.workspace_bytes,
            small.workspace_bytes);
}

// Token 13's embedding is NaN.
struct DamagedStore : WeightStore {
  explicit DamagedStore(const WeightStore& sound) : inner(sound) {}
  WeightSource open(const std::string& name) const override {
    WeightSource source = inner.open(name);
    if (name != "model.embed_tokens.weight") return source;
    source.read_rows = [sound = source](int first, int rows, void* out) {
      sound.read_rows(first, rows, out);
      if (first <= 13 && 13 < first + rows)
        static_cast<uint16_t*>(out)[(13 - first) * sound.shape.cols] = 0x7FC0;
    };
    return source;
  }
  const WeightStore& inner;
};

class DamagedWeights : public BackendTest {};

TEST_P(DamagedWeights, FailTheRequestThatMeetsThemAndNoOther) {
  const ModelConfig config = tiny_config("v3");
  const auto weights = make_dummy_weights(config, 1);
  const auto engine =
      start_engine(backend(), config, DamagedStore(*weights), {.max_num_seqs = 4, .kv_cache_tokens = 256});
  const Request sound{.prompt = {4, 8, 15}, .sampling = {.logit_bias = {{13, -100.0F}}}, .logprobs = 0};
  const Update alone = complete(*engine, {sound})[0];

  std::promise<Update> damaged;
  engine->submit({{{.prompt = {4, 13, 15}}, [&](Update&& update) { damaged.set_value(std::move(update)); }}});
  EXPECT_EQ(complete(*engine, {sound})[0].tokens, alone.tokens);
  const Update failed = damaged.get_future().get();
  EXPECT_THAT(failed.error, HasSubstr("not finite"));
  EXPECT_TRUE(failed.tokens.empty());
}

BALEEN_ON_TUNED_BACKENDS(DamagedWeights);

}  // namespace
}  // namespace baleen::test
