// The input is a config.json, and after a form feed each, overrides and a generation_config.json. Whatever is
// accepted must be sound enough to make weights from.

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "checkpoint/stores.h"
#include "checkpoint/tensor_table.h"
#include "core/error.h"

namespace baleen {
namespace {

void insist(bool condition) {
  if (!condition) std::abort();
}

void check(const ModelConfig& config) {
  insist(std::isfinite(config.softmax_scale * config.rotary.magnitude) && config.softmax_scale > 0);
  insist(std::ranges::all_of(config.rotary.frequencies, [](float f) { return f > 0 && f <= 1.001F; }));
  insist(config.moe.has_value() == (config.dense_layers < config.layers));
  if (config.moe) {
    const RoutingRule& rule = config.moe->rule;
    insist(rule.experts % rule.groups == 0 && rule.experts / rule.groups * rule.kept_groups >= rule.picks);
  }
  if (config.layers * (config.moe ? config.moe->rule.experts : 1) > 128) return;  // only slower

  const auto store = make_dummy_weights(config, 0);
  for (const TensorSpec& spec : tensor_table(config)) {
    if (spec.name.find(".experts.") != std::string::npos) continue;
    const WeightSource source = store->open(spec.name);
    insist(source.shape.rows > 0 && (source.shape.cols % 32 == 0 || spec.packing == Packing::kWords));
    if (source.shape.cols > 1024) continue;
    std::vector<std::byte> row(source.shape.row_bytes());
    source.read_rows(source.shape.rows - 1, 1, row.data());
  }
}

std::string_view next_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\f'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

}  // namespace
}  // namespace baleen

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace baleen;
  std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string_view json = next_part(input);
  const std::string_view overrides = next_part(input);
  ModelConfig config;
  try {
    config = parse_config(json, "config.json", overrides);
    if (!input.empty()) merge_generation_config(config, input, "generation_config.json");
  } catch (const Error&) {
    return 0;
  }
  check(config);
  return 0;
}
