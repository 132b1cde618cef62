// Every layout, read from safetensors files and run through the engine, against transformers.

#include <cstdlib>

#include "checkpoint/checkpoints.h"
#include "checkpoint/hub.h"
#include "checkpoint/stores.h"
#include "reference/expected.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

// A model's name and a back end's.
class Transformers : public testing::TestWithParam<std::tuple<std::string_view, std::string>> {
 protected:
  void SetUp() override { skip_unless_available(backend_name_); }

  void compare(const std::filesystem::path& folder) {
    const ModelConfig config = load_config(folder);
    compare(folder, config, ActivationMode::kBf16, kMedianBf16Error);
    if (config.block_fp8) compare(folder, config, ActivationMode::kFp8, kMedianFp8Error);
  }

  const Expected expected_ = read_expected(std::get<0>(GetParam()));

 private:
  void compare(const std::filesystem::path& folder, const ModelConfig& config, ActivationMode mode,
               float tolerance) {
    const bool fp8 = mode == ActivationMode::kFp8;
    const bool exact = backend_name_ == "reference" && !fp8;
    const auto backend = make_backend(backend_name_);
    const auto engine =
        start_engine(*backend, config, *open_safetensors(folder, config), comparison_options(mode));

    const auto check = [&](std::string_view role, const Errors& errors, size_t fewest_positions) {
      ASSERT_GE(errors.tokens.size(), fewest_positions) << role;
      const std::string summary = fmt::format(
          "{} on {}, {} activations, {} {} positions: median error {:.2g}, largest {:.2g}", expected_.model,
          backend_name_, name_of(fp8 ? DType::kFp8 : backend->traits().activation_dtype),
          errors.tokens.size(), role, errors.median(), errors.largest());
      fmt::print("{}\n", summary);
      if (exact) {
        EXPECT_LT(errors.largest(), kLargestReferenceError)
            << summary << "\nIf the dummy weights or this config were changed on purpose, run generate.py.";
      } else {
        EXPECT_LE(errors.median(), tolerance) << summary;
      }
    };
    const size_t length = expected_.tokens.size();
    const size_t generated = length - expected_.prompt_tokens - 1;
    check("prompt", errors_as_prompt(*engine, expected_, length), length - 1);
    check("generated", errors_as_generated(*engine, expected_), exact ? generated : generated / 2);
  }

  const std::string backend_name_ = std::get<1>(GetParam());
};

std::string name_of_case(const testing::TestParamInfo<Transformers::ParamType>& test) {
  return fmt::format("{}_{}", std::get<0>(test.param), std::get<1>(test.param));
}

class TinyModel : public Transformers {};
TEST_P(TinyModel, AgreesWithTransformers) {
  const TemporaryFolder folder;
  write_checkpoint(folder.path(), tiny_config_json(expected_.model), expected_.seed, 3);
  compare(folder.path());
}
INSTANTIATE_TEST_SUITE_P(, TinyModel,
                         testing::Combine(testing::ValuesIn(kTinyModels), testing::ValuesIn(all_backends())),
                         name_of_case);

class RealModel : public Transformers {};
TEST_P(RealModel, AgreesWithTransformers) {
  const char* full = std::getenv("BALEEN_FULL");
  if (full == nullptr || std::string_view(full) != "1")
    GTEST_SKIP() << "needs real weights: set BALEEN_FULL=1";
  compare(resolve_model({.model = expected_.model, .revision = expected_.revision, .tokenizer = false}));
}
INSTANTIATE_TEST_SUITE_P(, RealModel,
                         testing::Combine(testing::Values<std::string_view>("granite_real", "smollm2_real"),
                                          testing::ValuesIn(all_backends())),
                         name_of_case);

}  // namespace
}  // namespace baleen::test
