// No output shows a draft, so the draft layer's logits are taken on their way to the sampler.

#include <algorithm>
#include <cmath>

#include "checkpoint/checkpoints.h"
#include "checkpoint/stores.h"
#include "ops/speculation.h"
#include "reference/expected.h"
#include "reference/traps.h"
#include "request/complete.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

float logprob_of(std::span<const float> logits, TokenId token) {
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - logits[token]);
  return static_cast<float>(-std::log(total));
}

float largest_draft_error(std::string_view model, const WeightEdit& edit = {}) {
  const Expected expected = read_expected(model);
  ModelConfig config = tiny_config(model);
  ask_for_drafts(config, kMaxDrafts);
  const TemporaryFolder folder;
  write_checkpoint(folder.path(), tiny_config_json(model), expected.seed);
  std::unique_ptr<WeightStore> weights = open_safetensors(folder.path(), config);
  if (edit) {
    weights = with_edit(std::move(weights), edit);
    config.formats = stored_formats(*weights, config);
  }
  const EngineOptions options = comparison_options(config);

  // By the key of the token's position, and then by depth.
  std::map<std::pair<uint64_t, int>, std::vector<float>> seen;
  const auto watch = [&](Stream& stream, const SampleArgs& args) {
    for (int row = 0; row < args.logits.rows; ++row) {
      const SampleRow& sample = args.rows[row];
      const float* logits = args.logits.row<float>(row);
      if (sample.kind == SampleRow::Kind::kPadding) continue;
      seen[{sample.key, static_cast<int>(sample.seat) / options.max_num_seqs.value()}].assign(
          logits, logits + args.logits.cols);
    }
    stream.sample(args);
  };
  const auto backend = with_hooks(make_backend("reference"), {.sample = watch});
  const Request request{.prompt = {expected.tokens.begin(), expected.tokens.begin() + expected.prompt_tokens},
                        .sampling = {.temperature = 0, .seed = 1},
                        .max_tokens = 12};
  complete(*start_engine(*backend, config, *weights, options), {request});

  float largest = 0;
  int compared = 0;
  for (const auto& [count, drafts] : expected.drafts) {
    for (int depth = 1; depth <= std::ssize(drafts); ++depth) {
      // An accepted draft skips a step.
      const auto found = seen.find({sampling_key(1, count + depth - 1), depth});
      if (found == seen.end()) continue;
      const auto [token, logprob] = drafts[depth - 1];
      const float error = std::abs(logprob_of(found->second, token) - logprob);
      largest = error <= largest ? largest : std::isnan(error) ? INFINITY : error;
      ++compared;
    }
  }
  EXPECT_GE(compared, 4 * kMaxDrafts);
  fmt::print("{}: {} drafts, largest error {:.2g}\n", model, compared, largest);
  return largest;
}

TEST(DraftLayer, AgreesWithItsReferenceThreeDraftsDeep) {
  for (const char* model : {"v3", "v32", "v4"})
    EXPECT_LT(largest_draft_error(model), kLargestReferenceError) << model;
}

TEST(DraftLayer, DisagreesWithTheStateBeforeTheEmbedding) {
  const auto swap_halves = [](OpenWeight& weight) {
    const int half = weight.shape.cols / 2;
    for (int row = 0; row < weight.shape.rows; ++row)
      std::swap_ranges(&weight.at(row, 0), &weight.at(row, half), &weight.at(row, half));
  };
  EXPECT_GE(largest_draft_error("v3", edit_of("eh_proj.weight", swap_halves)), kLargestReferenceError);
}

}  // namespace
}  // namespace baleen::test
