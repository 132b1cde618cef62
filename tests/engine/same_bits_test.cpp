// The promise: a request's tokens and log-probabilities do not depend on how it came to be computed.

#include <gtest/gtest.h>

#include "checkpoint/checkpoints.h"
#include "checkpoint/stores.h"
#include "engine/engine.h"
#include "engine/lagging_backend.h"
#include "engine/requests.h"
#include "request/complete.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

constexpr int kCrowd = 33;
constexpr int kFew = kLongRequests;

class SameBits : public BackendTest {
 protected:
  void check(std::string_view model, ActivationMode activations = ActivationMode::kBf16,
             bool fp8_cache = false, int drafts = 0) {
    config_ = tiny_config(model);
    weights_ = make_dummy_weights(config_, 3);
    const EngineOptions plain{.activations = activations,
                              .max_num_seqs = 40,
                              .max_num_batched_tokens = 1024,
                              .fp8_cache = fp8_cache,
                              .kv_cache_tokens = 4096,
                              .prefix_caching = false,
                              .overlap_scheduling = false,
                              .graphs = false};
    requests_ = make_requests(kCrowd, config_.vocabulary);
    if (drafts > 0) make_guessable(requests_);
    {
      const auto engine = start(backend(), plain);
      for (const Request& request : requests_) alone_.push_back(complete(*engine, {request})[0]);
      expect_same("among 32 others", *engine, kCrowd);
    }
    ask_for_drafts(config_, drafts);
    expect_same("on another thread count", *start(twin(), plain), kFew);

    EngineOptions options = plain;
    options.prefix_caching = options.overlap_scheduling = options.graphs = true;
    // The CPU has no graphs and runs each step at once, so it is made to lag.
    Lag lag;
    const auto lagging =
        backend().traits().graphs ? nullptr : make_lagging_backend(make_backend(GetParam()), lag);
    Backend& device = lagging ? *lagging : backend();
    {
      const auto engine = start(device, options);
      expect_same("with graphs and overlap", *engine, kCrowd);
      EXPECT_TRUE(!lagging || (lag.replays > 0 && lag.most_steps_ahead == 2));
      const DraftStats drafted = engine->stats().drafts;
      EXPECT_TRUE(drafts == 0 ||
                  (drafted.accepted > drafted.tokens / 20 && drafted.accepted < drafted.tokens / 2))
          << drafted.accepted << " of " << drafted.tokens;
      EXPECT_EQ(expect_same("after a prefix hit", *engine, kFew)[0].cached_tokens, 256);
    }
    for (const auto& [chunk, page_size] : {std::pair{1, 256}, {7, 1}, {50, 3}, {128, 64}}) {
      options.max_num_batched_tokens = std::max(chunk, 1 + drafts);
      options.page_size = page_size;
      expect_same(fmt::format("in chunks of {} with pages of {}", chunk, page_size), *start(device, options),
                  kFew);
    }
    for (const bool prefix_caching : {false, true}) {
      options.prefix_caching = prefix_caching;
      options.page_size = 2;
      options.kv_cache_tokens = 300;
      const auto engine = start(device, options);
      expect_same("after preemption", *engine, kCrowd);
      EXPECT_GT(engine->stats().preemptions, 3);
    }
  }

 private:
  std::unique_ptr<Engine> start(Backend& device, const EngineOptions& options) {
    return start_engine(device, config_, *weights_, options);
  }

  std::vector<Update> expect_same(const std::string& how, Engine& engine, int count) {
    std::vector<Update> results = complete(engine, {requests_.begin(), requests_.begin() + count});
    EXPECT_EQ(first_difference(results, alone_), "") << how;
    EXPECT_EQ(engine.stats().used_pages + engine.stats().used_window_pages, 0) << how;
    return results;
  }

  ModelConfig config_;
  std::unique_ptr<WeightStore> weights_;
  std::vector<Request> requests_;
  std::vector<Update> alone_;
};

TEST_P(SameBits, DeepseekV2Lite) { check("v2_lite"); }
TEST_P(SameBits, DeepseekV3WithFp8Weights) { check("v3_fp8"); }
TEST_P(SameBits, DeepseekV3WithFp8Activations) { check("v3_fp8", ActivationMode::kFp8); }
TEST_P(SameBits, DeepseekV3WithInt8) { check("v3_int8", ActivationMode::kAuto); }
TEST_P(SameBits, DeepseekV3WithInt4Experts) { check("v3_int4"); }
TEST_P(SameBits, DeepseekV3WithMxfp4Everywhere) { check("v3_situ"); }
TEST_P(SameBits, DeepseekV3WithMxfp4ExpertsAndAllElseInFp8) { check("v3_mxfp4", ActivationMode::kFp8, true); }
TEST_P(SameBits, DeepseekV3WithDrafts) { check("v3", ActivationMode::kBf16, false, 3); }
TEST_P(SameBits, DeepseekV32) { check("v32"); }
TEST_P(SameBits, DeepseekV32InFp8WithADraft) { check("v32", ActivationMode::kFp8, true, 1); }
TEST_P(SameBits, DeepseekV4InFp8) { check("v4", ActivationMode::kFp8, true); }
TEST_P(SameBits, DeepseekV4WithDrafts) { check("v4", ActivationMode::kBf16, false, 2); }
TEST_P(SameBits, GptOss) { check("gpt_oss"); }
TEST_P(SameBits, GraniteMoeWithAnFp8Cache) { check("granite", ActivationMode::kBf16, true); }
TEST_P(SameBits, GraniteMoe) { check("granite"); }
TEST_P(SameBits, Llama) { check("llama_f16"); }

BALEEN_ON_TUNED_BACKENDS(SameBits);

}  // namespace
}  // namespace baleen::test
