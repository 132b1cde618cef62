#include "reference/traps.h"

#include "checkpoint/checkpoints.h"
#include "checkpoint/stores.h"
#include "reference/expected.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

Errors errors_with(const Trap& trap) {
  const Expected expected = read_expected(trap.model);
  ModelConfig config = tiny_config(trap.model);
  std::unique_ptr<WeightStore> weights = make_dummy_weights(config, expected.seed);
  std::unique_ptr<Backend> backend = make_backend("reference");
  if (trap.change_config) trap.change_config(config);
  if (trap.edit_weight) {
    weights = with_edit(std::move(weights), trap.edit_weight);
    config.formats = stored_formats(*weights, config);
  }
  backend = with_hooks(std::move(backend), trap.hooks);
  const auto engine = start_engine(*backend, config, *weights, comparison_options(config));
  // Most traps show at once, and what fails on a prefix fails on the whole.
  const Errors early = errors_as_prompt(*engine, expected, 32);
  return early.largest() >= kLargestReferenceError
             ? early
             : errors_as_prompt(*engine, expected, expected.tokens.size());
}

}  // namespace

Trap rotary_trap(std::string name, std::string_view model, std::string_view overrides,
                 bool frequencies_only) {
  return {std::move(name), model, [=](ModelConfig& config) {
            const ModelConfig other = tiny_config(model, overrides);
            config.rotary.frequencies = other.rotary.frequencies;
            if (frequencies_only) return;
            config.rotary.magnitude = other.rotary.magnitude;
            config.softmax_scale = other.softmax_scale;
          }};
}

WeightEdit edit_of(std::string_view suffix, const WeightEdit& edit) {
  return [=](OpenWeight& weight) {
    if (weight.name.ends_with(suffix)) edit(weight);
  };
}

WeightEdit multiply(std::string_view suffix, float factor) {
  return edit_of(suffix, [=](OpenWeight& weight) {
    for (float& value : weight.values) value *= factor;
  });
}

TEST_P(PlantedTrap, FailsTheComparison) {
  const Errors errors = errors_with(GetParam());
  fmt::print("{}: median error {:.2g}, largest {:.2g}\n", GetParam().name, errors.median(), errors.largest());
  EXPECT_GE(errors.largest(), kLargestReferenceError);
}

TEST_P(TrapControl, PassesTheComparison) {
  EXPECT_LT(errors_with(GetParam()).largest(), kLargestReferenceError);
}

}  // namespace baleen::test
