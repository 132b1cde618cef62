// Every layout, read from safetensors files and run through the engine, against transformers.

#include <cmath>
#include <cstdlib>
#include <map>

#include "checkpoint/checkpoints.h"
#include "checkpoint/hub.h"
#include "checkpoint/stores.h"
#include "reference/deployment.h"
#include "reference/expected.h"
#include "request/complete.h"
#include "support/backends.h"
#include "support/ranks.h"

namespace baleen::test {
namespace {

// A model's name and a back end's.
class Transformers : public testing::TestWithParam<std::tuple<std::string_view, std::string>> {
 protected:
  void SetUp() override { skip_unless_available(backend_name_); }

  void compare(const Expected& expected, const ModelConfig& config, const WeightStore& weights,
               const Layout& layout = {}) {
    EngineOptions options = comparison_options(config);
    options.layout = layout;
    options.watchdog_seconds = 120;
    compare(expected, config, weights, options, kMedianBf16Error);
    options.fp8_cache = true;
    compare(expected, config, weights, options, kMedianFp8CacheError);
    if (!config.formats.has(DType::kFp8)) return;
    options.activations = ActivationMode::kFp8;
    for (const bool fp8_cache : {false, true}) {
      options.fp8_cache = fp8_cache;
      compare(expected, config, weights, options, kMedianFp8Error);
    }
  }

  const std::string_view model_ = std::get<0>(GetParam());

 private:
  void compare(const Expected& expected, const ModelConfig& config, const WeightStore& weights,
               const EngineOptions& options, float tolerance) {
    std::vector<std::unique_ptr<Backend>> backends;
    if (options.layout.ranks() == 1) {
      backends.push_back(make_backend(backend_name_));
    } else {
      backends = open_ranks(backend_name_, options.layout.ranks());
    }
    const Deployment deployment(std::move(backends), config, weights, options);
    Engine& engine = *deployment.engine;
    const StepPlan& steps = engine.plan().steps;
    const bool exact = steps.activations == DType::kF32 && steps.cache_dtype == DType::kF32;
    EXPECT_EQ(steps.cache_dtype == DType::kFp8, options.fp8_cache);

    const auto check = [&](std::string_view role, const Errors& errors, size_t fewest_positions, float most) {
      ASSERT_GE(errors.tokens.size(), fewest_positions) << role;
      const std::string summary = fmt::format(
          "{} on {} ({}), {} activations, {} cache, {} {} positions: median error {:.2g}, largest {:.2g}",
          expected.model, backend_name_, describe_layout(steps), name_of(steps.activations),
          name_of(steps.cache_dtype), errors.tokens.size(), role, errors.median(), errors.largest());
      fmt::print("{}\n", summary);
      if (exact) {
        EXPECT_LT(errors.largest(), kLargestReferenceError)
            << summary << "\nIf the dummy weights or this config were changed on purpose, run generate.py.";
      } else {
        EXPECT_LE(errors.median(), most) << summary;
      }
    };
    const size_t length = expected.tokens.size();
    const size_t generated = length - expected.prompt_tokens - 1;
    const Errors prompt = errors_as_prompt(engine, expected, length);
    if (const IndexerConfig* indexer = indexer_of(config)) {
      const bool pooled = std::holds_alternative<CompressedConfig>(config.attention);
      const int dense = indexer->kept_keys * (pooled ? CompressedConfig::kIndexedRatio : 1);
      const Range later{dense, static_cast<int>(length) - 1 - dense};
      check("early prompt", prompt.of({0, dense}), dense, std::max(tolerance, kMedianIndexedError));
      // FP8 activations come with the indexer's own rounding. Their error and that of the choices are
      // independent.
      tolerance = options.activations == ActivationMode::kFp8 ? std::hypot(tolerance, kMedianChosenKeysError)
                                                              : kMedianChosenKeysError;
      check("later prompt", prompt.of(later), later.count, tolerance);
    } else {
      check("prompt", prompt, length - 1, tolerance);
    }
    check("generated", errors_as_generated(engine, expected), exact ? generated : generated / 2, tolerance);
  }

  const std::string backend_name_ = std::get<1>(GetParam());
};

std::string name_of_case(const testing::TestParamInfo<Transformers::ParamType>& test) {
  return fmt::format("{}_{}", std::get<0>(test.param), std::get<1>(test.param));
}

class TinyModel : public Transformers {
 protected:
  void compare_in(const std::vector<Layout>& layouts) {
    const Expected expected = read_expected(model_);
    const TemporaryFolder folder;
    write_checkpoint(folder.path(), tiny_config_json(model_), expected.seed, 3);
    const ModelConfig config = load_config(folder.path());
    for (const Layout& layout : layouts)
      compare(expected, config, *open_safetensors(folder.path(), config), layout);
  }
};

TEST_P(TinyModel, AgreesWithTransformers) { compare_in({Layout{}}); }

// The experts of "v2" and "v3" are too narrow to slice, and the second member has none of the latter's shared
// one. The second head of "v3_fp8" begins inside a block. With four members, KV heads repeat. Experts
// of 96 channels are cut into 64 and 32.
TEST_P(TinyModel, AgreesWithTransformersWhenSliced) {
  const std::map<std::string_view, std::vector<Layout>> layouts = {
      {"v2_lite", {{.group_size = 2, .expert_slices = 2}, {.groups = 2, .expert_slices = 2}}},
      {"v2", {{.groups = 3, .group_size = 2}}},
      {"v3", {{.group_size = 2}}},
      {"v3_fp8", {{.group_size = 2, .expert_slices = 2}}},
      {"v3_int8", {{.group_size = 2, .expert_slices = 2}}},
      {"v3_int4", {{.group_size = 2, .expert_slices = 2}, {.groups = 3, .expert_slices = 3}}},
      {"v3_mxfp4", {{.group_size = 2, .expert_slices = 2}}},
      {"v3_situ", {{.group_size = 2, .expert_slices = 2}}},
      {"v32", {{.group_size = 2}}},
      {"v32_bf16", {{.groups = 2, .expert_slices = 2}}},
      {"v4", {{.group_size = 2}}},
      {"kimi_k2", {{.groups = 3}}},
      {"kimi_k25", {{.group_size = 2, .expert_slices = 2}}},
      {"gpt_oss", {{.group_size = 4, .expert_slices = 2}}},
      {"granite", {{.group_size = 4, .expert_slices = 2}}},
      {"granite_f32", {{.group_size = 2, .expert_slices = 2}}},
      {"llama", {{.group_size = 3}}},
      {"llama_f16", {{.group_size = 4}}},
  };
  compare_in(layouts.at(model_));
}
INSTANTIATE_TEST_SUITE_P(, TinyModel,
                         testing::Combine(testing::ValuesIn(kTinyModels), testing::ValuesIn(all_backends())),
                         name_of_case);

// These can be sliced more ways. One rank of the reference back end stands in for transformers.
class WideModel : public Transformers {
 protected:
  void compare_with_one_rank(const ModelConfig& config, const Layout& layout) {
    const auto weights = make_dummy_weights(config, 11);
    Expected expected{.model = std::string(model_), .prompt_tokens = 21};
    for (int i = 0; i < expected.prompt_tokens; ++i)
      expected.tokens.push_back(static_cast<TokenId>(mix64(i) % config.vocabulary));
    {
      const auto backend = make_backend("reference");
      const Request request{.prompt = expected.tokens,
                            .sampling = {.temperature = 0},
                            .max_tokens = 16,
                            .logprobs = 3,
                            .prompt_logprobs = 3};
      const Update update =
          complete(*start_engine(*backend, config, *weights, comparison_options(config)), {request}).front();
      expected.scores = update.prompt_scores;
      for (const ScoredToken& score : update.tokens) {
        expected.scores.push_back(score);
        expected.tokens.push_back(score.token);
      }
    }
    compare(expected, config, *weights, layout);
  }
};

TEST_P(WideModel, AgreesWithOneRankWhenSliced) {
  const ModelConfig config = tiny_config(model_, R"({"num_hidden_layers": 2})");
  compare_with_one_rank(config, {.group_size = 8, .expert_slices = config.formats.has(DType::kFp8) ? 2 : 8});
}
INSTANTIATE_TEST_SUITE_P(, WideModel,
                         testing::Combine(testing::Values<std::string_view>("v3_wide", "v3_wide_fp8"),
                                          testing::ValuesIn(all_backends())),
                         name_of_case);

// Two ranks get 384 channels, and six get 352.
using ExpertsOf2880 = WideModel;
TEST_P(ExpertsOf2880, AgreeWithOneRankWhenSlicedEightWays) {
  compare_with_one_rank(tiny_config(model_, R"({"moe_intermediate_size": 2880, "n_routed_experts": 8,
                                                "n_shared_experts": 0, "hidden_size": 64})"),
                        {.groups = 8, .expert_slices = 8});
}
INSTANTIATE_TEST_SUITE_P(, ExpertsOf2880,
                         testing::Combine(testing::Values<std::string_view>("v3_int4", "v3_mxfp4", "v3_int8"),
                                          testing::ValuesIn(all_backends())),
                         name_of_case);

class RealModel : public Transformers {};
TEST_P(RealModel, AgreesWithTransformers) {
  const char* full = std::getenv("BALEEN_FULL");
  if (full == nullptr || std::string_view(full) != "1")
    GTEST_SKIP() << "needs real weights: set BALEEN_FULL=1";
  const Expected expected = read_expected(model_);
  const std::filesystem::path folder =
      resolve_model({.model = expected.model, .revision = expected.revision, .tokenizer = false});
  const ModelConfig config = load_config(folder);
  const auto weights = open_safetensors(folder, config);
  compare(expected, config, *weights);
  // SmolLM2 has nine heads.
  compare(expected, config, *weights,
          config.moe ? Layout{.group_size = 2, .expert_slices = 2} : Layout{.group_size = 3});
}
INSTANTIATE_TEST_SUITE_P(, RealModel,
                         testing::Combine(testing::Values<std::string_view>("granite_real", "smollm2_real"),
                                          testing::ValuesIn(all_backends())),
                         name_of_case);

}  // namespace
}  // namespace baleen::test
