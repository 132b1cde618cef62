// Shares with nothing in them.

#include <gtest/gtest.h>

#include <numeric>

#include "checkpoint/checkpoints.h"
#include "checkpoint/stores.h"
#include "reference/deployment.h"
#include "request/complete.h"
#include "support/backends.h"
#include "support/ranks.h"

namespace baleen::test {
namespace {

using EmptyShare = BackendTest;

// Slices of the vocabulary are whole eights, so the last three of these members have none.
TEST_P(EmptyShare, OfTheVocabularyChangesNoScore) {
  const ModelConfig config = tiny_config("v3_wide", R"({"num_hidden_layers": 1, "vocab_size": 37})");
  Request request{.prompt = std::vector<TokenId>(config.vocabulary), .max_tokens = 0, .prompt_logprobs = 0};
  std::iota(request.prompt.begin(), request.prompt.end(), 0);
  const auto scores = [&](int ranks) {
    const Deployment deployment(open_ranks(GetParam(), ranks), config, *make_dummy_weights(config, 1),
                                {.max_num_seqs = 1,
                                 .max_num_batched_tokens = 16,
                                 .kv_cache_tokens = 64,
                                 .layout = {.group_size = ranks}});
    return complete(*deployment.engine, {request})[0].prompt_scores;
  };
  const std::vector<ScoredToken> whole = scores(1);
  const std::vector<ScoredToken> sliced = scores(8);
  ASSERT_EQ(sliced.size(), whole.size());
  ASSERT_EQ(sliced.size(), 36U);
  for (size_t i = 0; i < whole.size(); ++i)
    EXPECT_NEAR(sliced[i].logprob, whole[i].logprob, GetParam() == "reference" ? 1e-4 : 0.06) << i;
}

BALEEN_ON_ALL_BACKENDS(EmptyShare);

}  // namespace
}  // namespace baleen::test
