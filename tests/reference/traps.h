#pragma once

// Mistakes that implementations of these models make without an error. Each is planted here and must fail the
// comparison with transformers, which shows that the tiny checkpoints are able to expose it. The controls use
// the same means to plant nothing, and must pass.

#include <gtest/gtest.h>

#include "reference/faults.h"

namespace baleen::test {

struct Trap {
  std::string name;
  std::string_view model;
  std::function<void(ModelConfig&)> change_config;
  WeightEdit edit_weight;
  Hooks hooks;
};

class PlantedTrap : public testing::TestWithParam<Trap> {};
class TrapControl : public testing::TestWithParam<Trap> {};
inline std::string name_of_trap(const testing::TestParamInfo<Trap>& test) { return test.param.name; }
inline void PrintTo(const Trap& trap, std::ostream* out) { *out << trap.name; }

// The rotation and softmax scale that the model would have with other settings.
Trap rotary_trap(std::string name, std::string_view model, std::string_view overrides,
                 bool frequencies_only = false);

// Of the weights whose names end in `suffix`.
WeightEdit edit_of(std::string_view suffix, const WeightEdit& edit);
WeightEdit multiply(std::string_view suffix, float factor);

}  // namespace baleen::test
